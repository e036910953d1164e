import runpy
import sys
from pathlib import Path

import pytest

REFEREE = Path(__file__).parents[2] / "benchmarks" / "referee"
sys.path.append(str(REFEREE))  # the scripts import their neighbours by bare name


@pytest.fixture
def run_script(monkeypatch):
    """Runs one of the referee's scripts, and returns what it exits with."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        try:
            runpy.run_path(str(REFEREE / name), run_name="__main__")
        except SystemExit as stop:
            return stop.code
        return 0

    return run
