"""All that a machine for serving does: `python serve.py ROWS MODEL...`. It fails if torch was imported."""

import sys
import tempfile
from pathlib import Path

import eigensieve as es
from eigensieve.cli import main


def serve(file, path):
    if "sites" in path:  # it has more columns
        file = str(Path(path).with_name("rows.csv"))
    model, rows = es.load(path), es.read_table(file)
    more = model.predict_proba if hasattr(model, "classes_") else model.predict_interval
    assert len(model.predict(rows)) == len(more(rows)) == len(rows)
    assert model.report_.to_dict()["expected_loss"]["value"] > 0
    assert "version-1" in path or model.check(rows.assign(flag=50))
    with tempfile.TemporaryDirectory() as folder:
        es.save(model, Path(folder) / "again")
    assert main(["predict", path, file]) == 0


if __name__ == "__main__":
    for each in sys.argv[2:]:
        serve(sys.argv[1], each)
    assert "torch" not in sys.modules
