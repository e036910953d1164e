import numpy as np
import pandas as pd
import pytest
import scipy

import eigensieve as es
from eigensieve.stats.components import Groups
from samples import brier, classifier, mse, regressor


def plots(farms, each, seed, level=5.0):
    """A farm has the same level and slope whatever the seed."""
    levels, slopes = np.random.default_rng(77).normal([[0], [3]], [[level], [level / 5]], (2, 2000))
    farm, rng = np.repeat(farms, each), np.random.default_rng(seed)
    rain = rng.normal(size=len(farm))
    X = pd.DataFrame({"farm": [f"farm {k}" for k in farm], "rain": rain})
    return X, levels[farm] + slopes[farm] * rain + rng.normal(size=len(farm))


def covered(model, X, y):
    low, high = model.predict_interval(X).T
    return np.mean((low <= y) & (y <= high))


def holds(estimate, value):
    return estimate.low < value < estimate.high


OLD, NEW = np.arange(40), np.arange(40, 80)


def test_one_model_serves_old_new_and_labelled_sites(tmp_path):
    es.save(regressor(site="farm").fit(*plots(OLD, 25, 0)), tmp_path / "model")
    model, old, new, others = es.load(tmp_path / "model"), plots(OLD, 20, 1), plots(NEW, 20, 1), plots(NEW + 40, 20, 1)
    assert mse(model, *old) < 1.4
    assert model.report_.expected_loss.value < 1.6
    assert holds(model.estimate_loss(new[0]), mse(model, *new))
    assert holds(model.estimate_mean(new[0]), new[1].mean())
    assert 0.8 < covered(model, *new) < 0.98

    model.update(*plots(NEW, 3, 2))
    assert mse(model, *new) < 2.5
    assert mse(model, *old) < 1.6
    assert holds(model.estimate_loss(others[0]), mse(model, *others))
    assert model.estimate_loss(new[0]).high < model.estimate_loss(others[0]).low
    losses = [each.loss.value for each in model.report_.new_site]
    assert losses == sorted(losses, reverse=True)
    model.report_.save_html(tmp_path / "page")
    assert "How well will it do at each site?" in (tmp_path / "page").read_text()


def test_two_labels_do_little_harm_where_sites_hardly_differ():
    model, new = regressor(site="farm").fit(*plots(OLD, 25, 0, level=0.1)), plots(NEW[:10], 100, 1, level=0.1)
    before = mse(model, *new)
    assert (
        np.mean([mse(model.update(*plots(NEW[:10], 2, seed, 0.1), replace=True), *new) for seed in range(2, 10)])
        < 1.06 * before
    )


def test_classes_at_numbered_sites():
    def cases(*given):
        X, y = plots(*given)
        return X.assign(farm=X["farm"].str[5:].astype(int)), y > 0

    model, new = classifier(site="farm").fit(*cases(OLD, 25, 0)), cases(NEW, 20, 1)
    assert brier(model, *cases(OLD, 20, 1)) < 0.5 * (before := brier(model, *new))
    assert holds(model.estimate_loss(new[0]), before)
    assert brier(model.update(*cases(NEW, 4, 2)), *new) < 0.6 * before


def test_a_new_category_widens_the_intervals_without_a_site():
    model, new = regressor(max_steps=300).fit(*plots(OLD, 25, 0)), plots(NEW, 20, 1)
    assert covered(model, *new) > 0.8
    assert holds(model.estimate_loss(new[0]), mse(model, *new))
    assert vars(model.estimate_loss(plots(OLD, 5, 1)[0])) == pytest.approx(vars(model.report_.expected_loss))


@pytest.mark.parametrize("farms", [1, 3])
def test_few_sites_get_a_wide_prior_and_a_notice(farms):
    model = regressor(site="farm").fit(*plots(OLD[:farms], 100, 0, level=0.1))
    assert "too few training sites" in model.report_.notices[-1]
    assert model.estimate_loss(plots(NEW, 5, 1)[0]).value > 1.8 * model.report_.expected_loss.value


def test_a_corrected_model_takes_sites():
    (X, y), new = plots(NEW[:15], 4, 0), plots(NEW[:15], 30, 1)
    model = es.CorrectedRegressor("score", site="farm").fit(X.assign(score=3 * X["rain"]), y)
    assert mse(model, new[0].assign(score=3 * new[0]["rain"]), new[1]) < 5


def test_suggestions_are_spread_over_the_sites():
    pool = plots(NEW[:10], 60, 1)[0]
    chosen = regressor(site="farm").fit(*plots(OLD, 10, 0)).suggest(pool, 30)
    assert pool["farm"].iloc[chosen].value_counts().tolist() == [3] * 10


@pytest.mark.parametrize("site", [None, "farm"])
def test_naming_the_groups_does_not_worsen_their_predictions(site):
    model, trusted, new = regressor(site=site).fit(*plots(OLD, 10, 0)), plots(NEW[:8], 8, 1), plots(NEW[:8], 50, 2)
    before, flattering = mse(model.update(*trusted), *new), model.report_.expected_loss.value
    assert mse(model.update(*trusted, trusted_groups=trusted[0]["farm"]), *new) == pytest.approx(before)
    assert model.report_.expected_loss.value > 3 * flattering


def days(seed, wander=0.0, trend=0.0, season=0.0):
    rng = np.random.default_rng(seed)
    day, a = np.sort(rng.integers(0, 1100, 1800)), rng.normal(size=1800)
    level = rng.normal(0, wander, 1100).cumsum()[day] + trend * day + season * np.sin(2 * np.pi * day / 365.25)
    X = pd.DataFrame({"day": pd.Timestamp("2022-01-01") + pd.to_timedelta(day, "D"), "a": a})
    y = level + 3 * a + rng.normal(size=1800)
    return lambda first, last: (X[(rows := (first <= day) & (day < last))], y[rows])


def test_the_figures_hold_months_after_the_last_label():
    found = []
    for seed in range(8):
        rows = days(seed, wander=0.5)
        model, later = regressor().fit(*rows(0, 850), *rows(850, 880)), rows(940, 1100)
        found.append((covered(model, *later), mse(model, *later) < model.estimate_loss(later[0]).high))
        ahead = [each.loss.value for each in model.report_.ahead]
        assert ahead == sorted(ahead)
        assert ahead[-1] > 3 * ahead[0]
    assert (np.mean(found, axis=0) >= 0.75).all()  # all rows share one error, so each fit is about one draw


def test_nothing_is_added_where_time_changes_nothing():
    rows = days(0)
    model, later = regressor().fit(*rows(0, 850), *rows(850, 880)), rows(940, 1100)
    assert mse(model, *later) < 1.3
    assert model.estimate_loss(later[0]).value < 1.3 * model.report_.expected_loss.value


@pytest.mark.parametrize("change", [{"trend": 0.03}, {"season": 5.0}])
def test_a_trend_carries_on_and_seasons_recur(change):
    rows = days(0, **change)
    assert mse(regressor(max_steps=200).fit(*rows(0, 900)), *rows(900, 1100)) < 2  # a flat prediction has over 10


def test_a_named_time_may_be_a_number():
    (X, y), (later, labels) = (
        (X.assign(day=X["day"].dt.year + X["day"].dt.dayofyear / 366), y)
        for X, y in map(days(0, trend=0.03), (0, 900), (900, 1100))
    )
    model = regressor(time="day", max_steps=200).fit(X, y)
    assert mse(model, later, labels) < 2
    assert model.report_.time_unit == "units of 'day'"


def test_all_the_batches_do_about_as_well_as_the_latest():
    losses = []
    for seed in range(3):
        rows = days(seed, wander=0.5)
        model = regressor().fit(*rows(0, 800))
        losses.append([mse(model.update(*rows(first, 1000), replace=True), *rows(1000, 1030)) for first in (800, 970)])
    together, latest = np.mean(losses, axis=0)
    assert together < 1.1 * latest


@pytest.mark.parametrize(
    ("named", "message"),
    [
        ({"site": "frm"}, "Did you mean"),
        ({"time": "farm"}, "no dates or numbers"),
        ({"site": "farm", "time": "farm"}, "both"),
    ],
)
def test_a_wrong_name_is_refused(named, message):
    with pytest.raises(es.InputError, match=message):
        regressor(**named).fit(*plots(OLD, 2, 0))


def test_variance_components_agree_with_the_analysis_of_variance():
    rng = np.random.default_rng(0)
    values = rng.normal(0, 2, (300, 1)) + rng.normal(0, 0.5, (300, 8))
    found = Groups([{"level": np.ones((8, 1))}] * 300, list(values[..., None])).most_probable(slice(None))
    within = values.var(1, ddof=1).mean()
    assert found == pytest.approx({"level": np.square(values.mean(1)).mean() - within / 8, "noise": within}, rel=0.03)


def test_groups_of_unequal_size_have_the_covariance_of_each_alone():
    features = [np.random.default_rng(rows).normal(size=(rows, 2)) for rows in (3, 5)]
    covariance = Groups([{"f": each} for each in features], [each[:, :1] for each in features]).covariance(
        {"f": 2, "noise": 3}
    )
    np.testing.assert_allclose(
        covariance[0], scipy.linalg.block_diag(2 * features[0] @ features[0].T + 3 * np.eye(3), np.eye(2))
    )
