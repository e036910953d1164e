"""A row's prediction does not depend on the rows beside it, whatever the table and however it was saved."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import eigensieve as es
from dialects import CHOICES, Dialect
from samples import TINY, shrink_defaults

TRAINING_ROWS, NEW_ROWS = 60, 6
# Each kind has cells that, alone, would be read in another way than among the training rows.
KINDS = {
    "income": lambda rng: int(rng.integers(200, 9000)),
    "weight": lambda rng: int(rng.integers(200, 9000)) / 1000,
    "sales_to_date": lambda rng: int(rng.integers(100, 120_000)),
    "visited": lambda rng: pd.Timestamp(2020, rng.integers(1, 13), rng.integers(1, 17)),
    "discount": lambda rng: f"{rng.integers(0, 40)}%",
    "wait": lambda rng: f"{rng.integers(0, 30)}:{rng.integers(10, 60)}:00",
    "paid": lambda rng: bool(rng.integers(2)),
    "country": lambda rng: str(rng.choice(["NA", "ZA", "BW"])),
    "branch": lambda rng: str(rng.choice(["01", "1", "2.50", "B", "C7", "east", "west", "north"])),
    "grade": lambda rng: str(rng.choice(["average", "Total", "None", "très bon", "#1", 'the "best"'])),
}


def random_case(rng):
    """Training columns, new columns, and a dialect. No row is blank, as it has a label."""
    choices = CHOICES | {"missing": ["", "?", "n/a", "ND", "-999"], "header": [True, True, False]}
    dialect = Dialect(**{name: options[rng.integers(len(options))] for name, options in choices.items()})
    count, names = TRAINING_ROWS + NEW_ROWS, rng.choice(list(KINDS), rng.integers(2, 7), replace=False).tolist()
    gaps = rng.random(count) < np.repeat([0.1, 0.6], [TRAINING_ROWS, NEW_ROWS])
    columns = {name: [None if gap and rng.random() < 0.6 else KINDS[name](rng) for gap in gaps] for name in names}
    columns["y"] = (rng.integers(1000, 90_000, count) / 100).tolist()
    return rows_of(columns, range(TRAINING_ROWS)), rows_of(columns, range(TRAINING_ROWS, count)), dialect


def rows_of(columns, rows):
    return {name: [cells[row] for row in rows] for name, cells in columns.items()}


def read(path, dialect, names):
    """With whatever `read_table` guesses, and with hints only if it refuses to."""
    try:
        return es.read_table(path, missing=[dialect.missing])
    except es.InputError:
        categorical = ["branch"] if "branch" in names else []  # without the model, a lone word may be a mistake
        return es.read_table(path, missing=[dialect.missing], categorical=categorical, **dialect.hints)


@pytest.mark.parametrize("seed", range(10))
def test_any_subset_of_new_rows_is_predicted_as_within_the_whole_file(run, monkeypatch, seed):
    shrink_defaults(monkeypatch, **TINY)
    train, new, dialect = random_case(rng := np.random.default_rng(seed))
    Path("train").write_bytes(dialect.write(train))
    flags = " ".join(f"--{name} {value}" for name, value in dialect.hints.items())
    flags += f" --missing={dialect.missing}" if dialect.missing else ""
    fitted = run(f"fit train --target -1 --out model {flags}")
    assert fitted.status == 0, fitted.err
    model = es.load("model")

    def as_frame(columns):
        return pd.DataFrame(columns).iloc[:, :-1].set_axis(model.feature_names_in_, axis=1)

    def predictions(columns):
        Path("new").write_bytes(dialect.write(columns))
        result = run("predict model new")
        assert result.status == 0, result.err
        texts = as_frame({name: list(map(dialect.cell, cells)) for name, cells in columns.items()})
        return {
            "read_table": model.predict(read("new", dialect, columns) if dialect.header else texts),
            "command": pd.read_csv(io.StringIO(result.out))["prediction"],
            "text in a frame": model.predict(texts),
            "text in dicts": model.predict(texts.to_dict("records")),
        }

    expected = model.predict(as_frame(new))  # from the values themselves, which need no reading
    assert np.ptp(expected) > 1e-4
    singles = [[row] for row in range(NEW_ROWS)]
    for rows in [list(range(NEW_ROWS)), *singles, *(rng.permutation(NEW_ROWS)[:size] for size in (2, 3, 4))]:
        for way, found in predictions(rows_of(new, rows)).items():
            np.testing.assert_allclose(found, expected[rows], rtol=1e-9, err_msg=f"{way}: {rows} in {dialect}")
