"""Copies are found, and rows that agree by chance are left apart."""

import numpy as np
import pytest

from eigensieve.stats.copies import copy_codes


def measured(rows, columns, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns))
    return x, x[:, 0] + rng.normal(size=rows)


CHANGES = {
    "exact": lambda x: x,
    "rounded": lambda x: x.round(2),
    "float32": lambda x: x.astype(np.float32),
    "one column rounded": lambda x: np.column_stack([x[:, :-1], x[:, -1].round(2)]),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("label", [lambda y: y, lambda y: y > 0], ids=["number", "class"])
@pytest.mark.parametrize(("rows", "copied", "columns"), [(30, 30, 6), (60, 3, 6), (2000, 40, 30), (30, 30, 500)])
def test_copies_share_a_code(change, label, rows, copied, columns):
    x, y = measured(rows, columns)
    codes = copy_codes(np.vstack([x, change(x[:copied])]), label(np.r_[y, y[:copied]]))
    assert codes.tolist() == [*range(rows), *range(copied)]


def test_scales_missing_cells_and_rounded_labels_hide_no_copy():
    x, y = measured(40, 6)
    x[::3, 1] = np.nan
    x, y = np.vstack([x, x.round(2), x.round(3), x]), np.r_[y, y.round(2), y, y]
    assert copy_codes(x * [1e-6, 1, 1e6, 1, 1, 1] + [0, 0, 0, 1e9, 0, 0], y).tolist() == [*range(40)] * 4


def test_copies_of_one_column_with_a_measured_label():
    x, y = measured(50, 1)
    assert copy_codes(np.tile(x, (4, 1)), np.tile(y, 4)).tolist() == [*range(50)] * 4


def test_one_row_copied_many_times():
    x, y = measured(40, 6)
    rows = [*range(40), *[0] * 20]
    assert copy_codes(x[rows], y[rows]).tolist() == rows


def test_the_same_cells_with_another_label_are_no_copy():
    x, y = measured(40, 6)
    assert copy_codes(np.vstack([x, x]), np.r_[y > 0, y <= 0]).tolist() == [*range(80)]


def classes(rng, n):
    return rng.integers(2, size=n)


BY_CHANCE = {
    "binary": lambda rng, n: (rng.integers(2, size=(n, 5)), classes(rng, n)),
    "many binary": lambda rng, n: (rng.integers(2, size=(n, 14)), classes(rng, n)),
    "counts": lambda rng, n: (rng.integers(5, size=(n, 3)), rng.poisson(2, n)),
    "one column": lambda rng, n: (rng.normal(size=(n, 1)), classes(rng, n)),
    "two columns": lambda rng, n: (rng.normal(size=(n, 2)), classes(rng, n)),
    "two coarse columns": lambda rng, n: (rng.normal(size=(n, 2)).round(1), classes(rng, n)),
    "mostly zero labels": lambda rng, n: (
        rng.integers(4, size=(n, 3)),
        rng.exponential(size=n) * (rng.random(n) < 0.1),
    ),
    "one-hot": lambda rng, n: (np.hstack([np.eye(k)[rng.integers(k, size=n)] for k in (20, 6)]), classes(rng, n)),
    "words": lambda rng, n: (rng.random((n, 200)) < 0.4 / np.arange(1, 201), classes(rng, n)),
    "label from a category": lambda rng, n: (np.eye(8)[kind := rng.integers(8, size=n)], np.sin(kind)),
    "dependent columns": lambda rng, n: ((kind := classes(rng, n))[:, None] ^ (rng.random((n, 8)) < 0.1), kind),
    "empty rows": lambda rng, n: ((x := rng.normal(size=(n, 6)) * (rng.random((n, 1)) < 0.8)), x[:, 0]),
    "constant": lambda rng, n: (np.ones((n, 3)), np.ones(n)),
    "grid": lambda rng, n: ((x := np.linspace(0, 1, n))[:, None], np.sin(x)),
}


@pytest.mark.parametrize("table", BY_CHANCE.values(), ids=BY_CHANCE)
@pytest.mark.parametrize("rows", [60, 400, 5000])
def test_rows_that_agree_by_chance_stay_apart(table, rows):
    codes = copy_codes(*table(np.random.default_rng(0), rows))
    assert len(set(codes)) >= 0.998 * rows


@pytest.mark.parametrize("rows", [0, 1, 2, 3])
def test_very_few_rows(rows):
    assert copy_codes(*measured(rows, 3)).tolist() == [*range(rows)]


def test_the_arguments_are_left_as_they_were():
    x, y = np.full((4, 2), np.nan), np.full(4, np.inf)
    copy_codes(x, y)
    assert np.isnan(x).all()
    assert np.isinf(y).all()
