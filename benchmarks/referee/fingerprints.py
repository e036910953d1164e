"""Print a hash of each table in a data folder. fingerprints.json holds those behind the published figures.

python benchmarks/referee/fingerprints.py DATA | diff - benchmarks/referee/fingerprints.json
"""

import argparse
import hashlib
import json
from pathlib import Path

import pandas as pd
import recipes
import structured_recipes
from task_folders import PULSARS, Task

PUBLISHED = Path(__file__).with_suffix(".json")


def fingerprint(folder: Path) -> str:
    """Depends on the names, values and order of rows and columns, but not on whether 1 is written as 1.0."""
    if folder.name == PULSARS.parent.name:
        spec, tables = {}, [pd.read_csv(folder / PULSARS.name)]
    else:
        task = Task.read(folder)
        spec, tables = task.spec, list(task.tables.values())
    texts = [table.to_csv(index=False, float_format="%.12g", lineterminator="\n") for table in tables]
    return hashlib.sha256(json.dumps([spec, *texts]).encode()).hexdigest()[:16]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    found = {
        path.as_posix(): fingerprint(data / path)
        for path in recipes.RECIPES | structured_recipes.RECIPES
        if (data / path).exists()
    }
    print(json.dumps(found, indent=2))


if __name__ == "__main__":
    main()
