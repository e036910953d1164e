import numpy as np
import pandas as pd
import pytest

import eigensieve as es
from samples import TINY, mse, regressor, table

X, y = table(60)


def test_a_row_of_weight_zero_leaves_no_trace():
    spoiled = pd.concat([X, X.assign(a=1e6, colour="mauve")]), pd.concat([y, y + 100])
    model = regressor(**TINY).fit(*spoiled, sample_weight=np.repeat([2.0, 0.0], 60))
    np.testing.assert_array_equal(model.predict(X), regressor(**TINY).fit(X, y, sample_weight=[1] * 60).predict(X))
    assert model.report_.notices == ("60 of the training rows had a weight of 0 and were left out.",)


def test_heavy_rows_prevail():
    X, y = table(300)
    raised = np.arange(300) % 2
    model = regressor().fit(X, y + 2 * raised, sample_weight=np.where(raised, 9, 1))
    assert np.mean(model.predict(X) - y) == pytest.approx(1.8, abs=0.2)


def patients(count, visits, seed):
    """Each patient has an offset of their own, and columns that hardly change between visits."""
    X, y = table(count, seed, noise=1.0)
    rng, rows = np.random.default_rng(seed), np.repeat(np.arange(count), visits)
    X = X.iloc[rows].assign(a=lambda X: X["a"] + 0.01 * rng.normal(size=len(rows)))
    return X, y.iloc[rows] + 0.2 * rng.normal(size=len(rows)), [f"patient {row}" for row in rows]


def test_leaving_whole_groups_out_stops_the_flattery():
    train, (*test, _) = table(100), patients(500, 1, seed=9)
    ratios, model = {"by row": [], "by group": []}, regressor(max_steps=20)
    for name, draws in zip(ratios, (5, 20), strict=True):  # by group, one draw's ratio has a deviation of 0.45
        for seed in range(1, draws + 1):
            *trusted, groups = patients(15, 4, seed)
            model.fit(*train, *trusted, trusted_groups=groups if name == "by group" else None)
            ratios[name].append(model.report_.expected_loss.value / mse(model, *test))
    assert np.mean(ratios["by row"]) < 0.2
    assert np.mean(ratios["by group"]) == pytest.approx(1, abs=0.3)
    assert model.report_.trusted_groups == 15


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sample_weight": [1] * 59}, "60 rows but sample_weight has 59"),
        ({"sample_weight": [1] * 59 + [-1]}, "row 60, column 'sample_weight': the weight is negative"),
        ({"sample_weight": [np.nan] + [1] * 59}, "row 1, .* missing"),
        ({"sample_weight": [0] * 60}, "Every weight of X is zero"),
        ({"sample_weight": y.abs()[::-1]}, "sample_weight has the index of X in another order"),
        ({"X_trusted": X, "y_trusted": y.sort_values()}, r"y_trusted.loc\[X_trusted.index\]"),
        ({"trusted_groups": [1] * 60}, "without trusted rows"),
        ({"X_trusted": X, "y_trusted": y, "trusted_groups": [1] * 60}, "all in one group"),
        ({"X_trusted": X, "y_trusted": y, "trusted_groups": ["a", None] * 30}, "row 2, .* the group is missing"),
    ],
)
def test_mistakes_are_explained(arguments, message):
    with pytest.raises(es.InputError, match=message):
        regressor().fit(X, y, **arguments)
