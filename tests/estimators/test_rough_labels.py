"""Prices, counts and typos, and error bars on them."""

import numpy as np
import pytest

import eigensieve as es
from samples import mse, regressor, table


def prices(rows, seed, rise=1.0, noise=0.5):
    """Rows, labels whose errors multiply, and their true means."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 3))
    means = 100 * rise * np.exp(0.7 * X[:, 0] + 0.4 * X[:, 1])
    return X, means * rng.lognormal(-(noise**2) / 2, noise, rows), means


def fitted(train, trusted=None, **changes):
    return regressor(max_steps=150, **changes).fit(*train[:2], *(trusted or ())[:2])


@pytest.fixture(scope="module")
def on_prices():
    return fitted(prices(1000, 0), prices(100, 1, rise=1.5)), prices(4000, 2, rise=1.5)


@pytest.mark.parametrize("scale", ["auto", "linear", "log"])
@pytest.mark.parametrize("trusted", [None, prices(500, 1, noise=0.8)], ids=["alone", "with trusted rows"])
def test_the_prediction_is_the_mean_on_any_scale(scale, trusted):
    X, _, means = prices(4000, 2)
    predicted = fitted(prices(2000, 0, noise=0.8), trusted, target_scale=scale).predict(X)
    assert predicted.mean() == pytest.approx(means.mean(), rel=0.1)  # the median would be 27% lower


def test_the_rows_choose_the_scale():
    def errors(draw):
        X, _, means = draw(3000, 2)
        fits = (fitted(draw(600, 0), draw(60, 1), target_scale=scale) for scale in ("auto", "linear", "log"))
        return [mse(model, X, means) for model in fits]

    def sums(rows, seed):
        X = np.random.default_rng(seed).uniform(size=(rows, 3))
        means = 100 * X[:, 0] + 50 * X[:, 1] * (seed > 0) + 30
        return X, means + np.random.default_rng(seed + 9).uniform(-8, 8, rows), means

    auto, linear, log = errors(lambda rows, seed: prices(rows, seed, rise=2 if seed else 1))
    assert max(auto, log) < linear
    auto, linear, log = errors(sums)
    assert max(auto, linear) < 0.7 * log


def test_intervals_follow_the_price_and_are_never_negative(on_prices):
    model, (X, y, means) = on_prices
    others = [fitted(prices(1000, seed), prices(100, seed + 1, rise=1.5)) for seed in (10, 20, 30)]
    low, high = np.stack([each.predict_interval(X) for each in (model, *others)]).transpose(2, 0, 1)
    for fifth in np.array_split(means.argsort(), 5):
        assert 0.82 < ((low <= y) & (y <= high))[:, fifth].mean() < 0.97
    far = 30 * np.random.default_rng(0).normal(size=(200, 3))
    assert min(model.predict(far).min(), model.predict_interval(far, 0.999).min()) >= 0


def test_more_coverage_is_never_narrower(on_prices):
    bounds = np.stack([on_prices[0].predict_interval(on_prices[1][0][:5], p) for p in (0.1, 0.5, 0.9, 0.99, 0.9999)])
    assert (np.diff(bounds[..., 0], axis=0) <= 0).all()
    assert (np.diff(bounds[..., 1], axis=0) > 0).all()


def test_intervals_widen_away_from_the_trusted_rows():
    model, rows, widths = regressor().fit(*table(400)), table(50, 9)[0], []
    for seed in range(1, 6):
        X_trusted, y_trusted = table(200, seed, shift=2)
        near = X_trusted["a"].abs() < 0.4
        model.update(X_trusted[near], y_trusted[near], replace=True)
        widths.append([np.diff(model.predict_interval(rows.assign(a=a))).mean() for a in (0, 2)])
    among, away = np.mean(widths, axis=0)
    assert away > 1.3 * among


@pytest.mark.parametrize("factor", [10, 1e12])
def test_a_trusted_typo_is_discounted_and_named(factor):
    train, (X, y, _), test = prices(800, 0, noise=0.2), prices(40, 1, 1.5, 0.2), prices(2000, 2, 1.5, 0.2)
    clean = fitted(train, (X, y))
    y[row := np.argsort(y)[30]] *= factor
    model = fitted(train, (X, y))
    assert mse(model, *test[:2]) < 1.15 * mse(clean, *test[:2])
    report = model.report_
    assert report.suspects[0].row == row + 1
    assert f"discounted trusted row {row + 1}," in " ".join(report.notices)
    assert report.expected_loss.value == pytest.approx(clean.report_.expected_loss.value, rel=0.3)
    assert report.expected_loss.high > 0.5 * y[row] ** 2 / 40
    assert not clean.report_.notices


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_several_trusted_typos_do_not_hide_each_other(seed):
    train, (X, y, _), test = prices(800, 0, noise=0.2), prices(32, seed, 1.5, 0.2), prices(2000, 9, 1.5, 0.2)
    clean = fitted(train, (X, y))
    y[np.argsort(y)[[16, 20, 24, 28]]] *= 10
    assert mse(fitted(train, (X, y)), *test[:2]) < 1.5 * mse(clean, *test[:2])


@pytest.mark.parametrize(("wrong", "by"), [(1, 1e15), (24, 40)])
def test_training_typos_are_discounted_and_named(wrong, by):
    (X, y), test = table(800), table(1000, 2)
    clean = mse(regressor(max_steps=150).fit(X, y), *test)
    model = regressor(max_steps=150).fit(X, y + by * (np.arange(800) < wrong))
    assert mse(model, *test) < 1.1 * clean
    assert any("discounted training row" in notice and " 1," in notice for notice in model.report_.notices)


def test_rare_claims_among_zeros_are_no_typos():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 3))
    y = (rng.random(3000) < 0.06) * rng.gamma(2, 500, 3000)
    model = regressor().fit(X[:2900], y[:2900], X[2900:], y[2900:])
    assert model.predict(X).mean() == pytest.approx(60, rel=0.3)
    assert not any("discounted" in notice for notice in model.report_.notices)


def test_trusted_rows_that_are_far_off_together_stay_in():
    (X_trusted, y_trusted), (X, y) = table(60, 1), table(500, 2)
    model = regressor().fit(*table(400), X_trusted, y_trusted + 8 * (X_trusted["colour"] == "red"))
    assert mse(model, X, y + 8 * (X["colour"] == "red")) < 1
    assert not model.report_.notices


def test_a_tail_without_end_gets_a_notice():
    X, y = table(600)
    model = regressor().fit(X, y + np.random.default_rng(0).standard_cauchy(600))
    assert any("no interval for the expected loss" in notice for notice in model.report_.notices)


def test_trusted_labels_on_another_scale_get_a_notice():
    (X, y, _), (X_trusted, y_trusted, _) = prices(200, 0), prices(30, 1)
    assert any("another scale" in each for each in regressor().fit(X, np.log(y), X_trusted, y_trusted).report_.notices)


def with_large_bills(rows, seed):
    X, y = table(rows, seed)
    return X, y + 20 + (X.index % 25 == 7) * np.random.default_rng(seed).uniform(100, 400, rows)


@pytest.mark.parametrize("later", [False, True], ids=["fit", "update"])
def test_large_labels_that_both_tables_have_count_in_the_mean(later):
    train, trusted, (X, y) = with_large_bills(500, 0), with_large_bills(75, 1), with_large_bills(5000, 2)
    model = regressor().fit(*train).update(*trusted) if later else regressor().fit(*train, *trusted)
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=0.1)  # without them it is a third too low
    assert model.report_.expected_loss.low < mse(model, X, y) < model.report_.expected_loss.high
    assert np.corrcoef(model.predict(X), table(5000, 2)[1])[0, 1] > 0.9
    assert any("taken as real" in notice for notice in model.report_.notices)


def test_large_labels_that_only_training_has_stay_out_beside_a_trusted_typo():
    (X_trusted, y_trusted), (X, y) = table(75, 1), table(500, 2)
    y_trusted[3] = 1e6
    assert mse(regressor().fit(*with_large_bills(500, 0), X_trusted, y_trusted + 20), X, y + 20) < 0.3


@pytest.mark.parametrize(("scale", "message"), [("log", "labels are negative"), ("sqrt", "target_scale is 'sqrt'")])
def test_a_scale_that_cannot_be_used_is_explained(scale, message):
    with pytest.raises(es.InputError, match=message):
        regressor(target_scale=scale).fit(*table(40))


def test_a_saved_model_keeps_its_scale_and_its_intervals(on_prices, tmp_path):
    model, (X, *_) = on_prices
    es.save(model, tmp_path / "model")
    np.testing.assert_array_equal(es.load(tmp_path / "model").predict_interval(X[:50]), model.predict_interval(X[:50]))
