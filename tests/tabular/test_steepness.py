import numpy as np
import pytest
import torch

from eigensieve.tabular.steepness import steepness


def draw(seed, rows=200, width=20):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(rows, width)), rng.normal(0, 0.3, rows)


def sizes(x, residuals, groups=None):
    return steepness(torch.tensor(x), torch.tensor(residuals), None if groups is None else torch.tensor(groups)).numpy()


@pytest.mark.parametrize("seed", range(5))
def test_steep_columns_get_their_least_squares_slopes_in_standard_errors(seed):
    x, noise = draw(seed)
    residuals = x[:, 3] - 0.4 * x[:, 7] + noise + 5
    slopes, squares, *_ = np.linalg.lstsq(np.c_[x[:, [3, 7]], np.ones(200)], residuals, rcond=None)
    expected = np.ones(20)
    expected[[3, 7]] = np.abs(slopes[:2]) * x[:, [3, 7]].std(0) * np.sqrt(200 * 199 / squares)
    np.testing.assert_allclose(sizes(x, residuals), expected, rtol=0.02)


@pytest.mark.parametrize("width", [1, 20, 500])
def test_noise_alone_is_rarely_steep(width):
    assert sum(sizes(*draw(seed, 64, width)).max() > 1 for seed in range(200)) <= 6


def test_wild_labels_neither_make_a_column_steep_nor_hide_one():
    x, noise = draw(0)
    x[:, 0], noise[:3] = np.arange(200) < 3, 1e9
    assert np.flatnonzero(sizes(x, x[:, 5] + noise) > 1).tolist() == [5]


def test_a_few_groups_do_not_make_a_column_steep():
    (x, noise), groups = draw(0), np.arange(200) // 50
    x[:, 0] = groups
    assert sizes(x, groups + noise)[0] > 1
    assert sizes(x, groups + noise, groups)[0] == 1


def test_exact_labels_and_constant_or_repeated_columns_stay_finite():
    x, _ = draw(0, width=3)
    x[:, 1], x[:, 2] = x[:, 0], 7
    assert np.isfinite(found := sizes(x, x[:, 0])).all()
    assert (found > 1).sum() == 1
    assert sizes(x, np.zeros(200)).tolist() == sizes(x[:1], np.ones(1)).tolist() == [1, 1, 1]
