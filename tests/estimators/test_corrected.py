import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, clone
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import eigensieve as es
from samples import brier, graded, mse, regressor, table


def numbers(rows, seed, shift=0.0):
    X, y = table(rows, seed, shift)
    return X[["a", "b"]].assign(red=X["colour"] == "red"), y


@pytest.fixture(scope="module")
def base():
    return HistGradientBoostingRegressor(max_iter=60).fit(*numbers(2000, 0))


@pytest.fixture(scope="module")
def logistic():
    X, y = numbers(2000, 0)
    return LogisticRegression().fit(X, graded(y))


def scored(base, rows, seed, shift=1.0):
    X, y = numbers(rows, seed, shift)
    return X.assign(score=base.predict(X)), y


def with_probabilities(logistic, rows, seed):
    X, y = numbers(rows, seed, shift=1)
    return X.join(pd.DataFrame(logistic.predict_proba(X), columns=logistic.classes_)), graded(y)


@pytest.mark.parametrize("with_pool", [False, True])
def test_a_shifted_model_is_mended_and_its_figures_hold(base, with_pool):
    before, (X, y) = pickle.dumps(base), numbers(2000, 2, shift=1)
    model = es.CorrectedRegressor(base).fit(*numbers(60, 1, shift=1), X_pool=X if with_pool else None)
    report, (low, high) = model.report_, model.predict_interval(X).T
    assert mse(model, X, y) < 0.1 * mse(base, X, y)
    assert report.expected_loss.low < mse(model, X, y) < report.expected_loss.high
    assert report.alternatives["baseline"].loss.value == pytest.approx(mse(base, *numbers(60, 1, shift=1)), rel=1e-4)
    assert 0.82 < np.mean((low <= y) & (y <= high)) < 0.97
    assert pickle.dumps(base) == before
    assert list(model.feature_names_in_) == ["a", "b", "red"]


def test_a_model_that_is_right_is_left_nearly_alone(base):
    X, y = numbers(2000, 9)
    losses = [mse(es.CorrectedRegressor(base).fit(*numbers(32, seed), X), X, y) for seed in range(1, 5)]
    assert np.mean(losses) < 1.1 * mse(base, X, y)


def test_a_column_gives_what_the_estimator_does(base):
    (X, y), (new, _) = scored(base, 40, 1), scored(base, 50, 2)
    by_column = es.CorrectedRegressor("score").fit(X, y).predict(new)
    by_estimator = es.CorrectedRegressor(base).fit(X.drop(columns="score"), y).predict(new.drop(columns="score"))
    np.testing.assert_allclose(by_column, by_estimator)


def test_a_prediction_far_beyond_the_known_ones_carries_over():
    X = pd.DataFrame({"score": np.random.default_rng(0).normal(100, 10, 60)})
    model = es.CorrectedRegressor("score").fit(X, X["score"] + np.random.default_rng(1).normal(size=60))
    assert model.predict(pd.DataFrame({"score": [1000.0]}))[0] == pytest.approx(1000, rel=0.25)


def test_a_score_on_another_scale_is_brought_to_the_labels(base):
    (X, y), (new, labels) = (
        (X.assign(score=700 - 80 * X["score"]), y) for X, y in (scored(base, n, n, 0) for n in (40, 900))
    )
    model = es.CorrectedRegressor("score").fit(X, y)
    assert mse(model, new, labels) < 0.2
    assert "another scale" in model.report_.notices[0]


def test_classes_by_estimator_and_by_columns_in_any_order(logistic):
    (X, y), (new, labels) = with_probabilities(logistic, 80, 1), with_probabilities(logistic, 1500, 2)
    model = es.CorrectedClassifier({name: name for name in ("middle", "high", "low")}).fit(X, y, new)
    own = es.CorrectedClassifier(logistic).fit(X.iloc[:, :3], y, new.iloc[:, :3])
    assert list(model.classes_) == ["high", "low", "middle"]
    assert brier(model, new, labels) < 0.75 * brier(logistic, new.iloc[:, :3], labels)
    np.testing.assert_allclose(model.predict_proba(new), own.predict_proba(new.iloc[:, :3]), atol=1e-6)


@pytest.mark.parametrize(("names", "base"), [((0, 1), "p"), (("good", "bad"), "p"), (("good", "bad"), {"bad": "p"})])
def test_one_column_serves_two_classes(names, base):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"p": rng.beta(0.5, 1.5, 100)})
    model = es.CorrectedClassifier(base).fit(X, np.array(names)[(rng.random(100) < X["p"]).astype(int)])
    assert model.predict(pd.DataFrame({"p": [0.01, 0.99]})).tolist() == list(names)


def test_the_labelling_loop_starts_before_any_label(base, tmp_path):
    model, (pool, y) = es.CorrectedRegressor("score"), scored(base, 500, 1)
    first = model.suggest(pool, 20)
    es.save(model.fit(pool.iloc[first], y.iloc[first], pool), tmp_path / "model")
    loaded = es.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_interval(pool), model.predict_interval(pool))
    both = np.r_[first, loaded.suggest(pool, 20)]
    assert loaded.update(pool.iloc[both], y.iloc[both]).report_.trusted_rows == 40
    assert loaded.check(pool) == []
    assert "'score'" in loaded.check(pool.assign(score=pool["score"] + 5))[0]
    loaded.report_.save_html(tmp_path / "page")
    assert "Does it beat the current model?" in (tmp_path / "page").read_text()


def test_a_saved_correction_takes_its_base_again(base, tmp_path):
    X, y = numbers(30, 1, shift=1)
    es.save(model := es.CorrectedRegressor(base).fit(X, y), tmp_path / "model")
    np.testing.assert_array_equal(es.load(tmp_path / "model", base=base).predict(X), model.predict(X))
    with pytest.raises(es.InputError, match="base=model"):
        es.load(tmp_path / "model")
    with pytest.raises(es.InputError, match="that very model"):
        es.load(tmp_path / "model", base=LinearRegression().fit(X, y))


def test_classes_that_are_numbers_survive_the_file(tmp_path):
    X = pd.DataFrame({"p": np.linspace(0.1, 0.9, 20)}).assign(q=lambda X: 1 - X["p"])
    es.save(es.CorrectedClassifier({7: "p", 3: "q"}, threshold=0.3).fit(X, [3] * 10 + [7] * 10), tmp_path / "model")
    assert es.load(tmp_path / "model").get_params() | {"site": 0} == {
        "base": {7: "p", 3: "q"},
        "random_state": 0,
        "threshold": 0.3,
        "site": 0,
        "time": "auto",
    }


@pytest.mark.parametrize(
    ("cell", "message"),
    [(np.nan, "row 4.*is missing"), (np.inf, "row 4.*is infinite"), (1.2, "row 4.*not a probability")],
)
def test_a_bad_prediction_is_refused_in_the_fit_and_later(cell, message):
    X, y = pd.DataFrame({"p": np.linspace(0.1, 0.9, 20)}), [0, 1] * 10
    model, bad = es.CorrectedClassifier("p").fit(X, y), X.assign(p=X["p"].mask(X.index == 3, cell))
    for call in (lambda: model.predict(bad), lambda: clone(model).fit(bad, y)):
        with pytest.raises(es.InputError, match=message):
            call()


def test_a_base_that_does_not_match_is_refused(logistic):
    X, y = with_probabilities(logistic, 30, 1)
    for base, labels, message in (
        (logistic, y.replace("low", "tiny"), "does not know: 'tiny'"),
        ({"high": "high", "low": "low"}, y, "sum to"),
        ("high", y, "for two classes"),
        ("hihg", y, "Did you mean 'high'"),
        (LinearSVC().fit(X.iloc[:, :3], y), y, "no predict_proba"),
        (LogisticRegression(), y, "not fitted"),
    ):
        with pytest.raises(es.InputError, match=message):
            es.CorrectedClassifier(base).fit(X.iloc[:, : 3 if hasattr(base, "fit") else 6], labels)


def test_cross_validation_keeps_the_base_fitted(base, logistic):
    X, y = numbers(90, 1, shift=1)
    assert cross_val_score(es.CorrectedRegressor(base), X, y, cv=3).min() > 0.85
    assert cross_val_score(es.CorrectedClassifier(logistic), X, graded(y), cv=3).mean() > 0.7


class Anything(BaseEstimator):
    """A base that takes whatever columns scikit-learn's checks make up."""

    classes_ = np.arange(4)

    def predict(self, X):
        return np.zeros(len(np.asarray(X)))

    def predict_proba(self, X):
        return np.full((len(np.asarray(X)), 4), 0.25)


OWN_CLASSES = "The classes are those of the base, and the check makes up others."


@parametrize_with_checks(
    [es.CorrectedRegressor(Anything()), es.CorrectedClassifier(Anything())],
    expected_failed_checks=lambda model: dict.fromkeys(
        ["check_classifiers_classes", "check_classifiers_train"], OWN_CLASSES
    ),
)
def test_estimator_contract(estimator, check):
    check(estimator)


def test_a_baseline_is_also_compared_after_its_own_correction(base):
    X, y = scored(base, 60, 1)
    model = regressor().fit(*numbers(300, 0), X.drop(columns="score"), y, baseline=X["score"])
    alternatives, alone = model.report_.alternatives, es.CorrectedRegressor("score").fit(X, y).report_
    assert alternatives["corrected"].loss.value == pytest.approx(alone.expected_loss.value, rel=0.15)
    assert alternatives["corrected"].excess.value < 0.1 * alternatives["baseline"].excess.value
