import subprocess
import sys

import eigensieve as es


def test_the_public_names():
    assert es.__all__ == [
        "InputError",
        "LinearizedModel",
        "NaturalGradient",
        "SieveClassifier",
        "SieveRegressor",
        "adapt",
        "alone",
        "filters",
        "generalization_gap",
        "load",
        "read_table",
        "save",
        "solve",
        "tangent_kernel",
    ]


def test_a_fresh_interpreter_finds_every_name():
    program = "import eigensieve as es; es.filters.Agreement(); [getattr(es, name) for name in es.__all__]"
    subprocess.run([sys.executable, "-c", program], check=True)
