"""Metrics, the baseline and the columns' importance: against scikit-learn, and against what was planted."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics as reference

import eigensieve as es
from eigensieve.report import metrics, words
from eigensieve.report.checks import Scored
from eigensieve.report.record import ColumnShift
from eigensieve.shift.pairs import WithoutPairs
from eigensieve.shift.prior import Scaled
from eigensieve.shift.terms import Points
from eigensieve.stats.intervals import expected_squared_error
from samples import TINY, classifier, graded, regressor, table

(X, y), (X_trusted, y_trusted) = table(300), table(60, seed=1, shift=0.5)


def values(model):
    return {name: each.value for name, each in model.report_.metrics.items()}


def test_a_numbers_metrics_are_those_of_the_left_out_predictions(tmp_path):
    labels = y_trusted.mask(y_trusted.index == 4)
    model = regressor().fit(X, y, X_trusted, labels)
    assert np.isnan(model.left_out_predictions_).nonzero()[0].tolist() == [4]
    pair = labels.dropna(), np.delete(model.left_out_predictions_, 4)
    scores = {"mae": reference.mean_absolute_error, "rmse": reference.root_mean_squared_error, "r2": reference.r2_score}
    assert values(model) == pytest.approx({name: score(*pair) for name, score in scores.items()})
    es.save(model, tmp_path / "model")
    assert not hasattr(es.load(tmp_path / "model"), "left_out_predictions_")
    assert not hasattr(pickle.loads(pickle.dumps(model)), "left_out_predictions_")


@pytest.mark.parametrize(
    ("label", "positive"),
    [
        (graded, None),
        (lambda y: (y < 1.5) * 1, 1),
        (lambda y: pd.Series(np.where(y > 1.5, "bad", "good")), "bad"),
        (lambda y: pd.Series(np.where(y > 0.3, "cat", "dog")), "dog"),
    ],
)
def test_a_classs_metrics_are_those_of_the_left_out_predictions(label, positive):
    model, truth = classifier().fit(X, label(y), X_trusted, label(y_trusted)), label(y_trusted)
    chances = model.left_out_predictions_
    answers, judged = model.classes_[chances.argmax(1)], [each for each in model.classes_ if positive in (None, each)]
    precision, recall, *_ = reference.precision_recall_fscore_support(truth, answers, labels=judged, average="macro")
    aucs = [reference.roc_auc_score(truth == each, chances[:, model.classes_ == each]) for each in judged]
    expected = {"accuracy": reference.accuracy_score(truth, answers), "log_loss": reference.log_loss(truth, chances)}
    assert values(model) == pytest.approx(
        expected | {"roc_auc": np.mean(aucs), "precision": precision, "recall": recall}
    )
    assert model.report_.positive_class == (positive and str(positive))


@pytest.mark.parametrize("classes", [False, True])
def test_each_interval_covers_the_metric_of_the_population(classes):
    rng, count = np.random.default_rng(0), 50_000
    signal = rng.normal(size=(count, 1))
    if classes:
        chance = 1 / (1 + np.exp(1 - 2 * signal))
        rows = Scored(np.hstack([1 - chance, chance]), np.eye(2)[(rng.random(count) < chance[:, 0]) * 1])
    else:
        rows = Scored(signal, signal + rng.standard_t(8, size=(count, 1)))
    measure = (lambda rows: metrics.class_metrics(rows, 1)) if classes else metrics.number_metrics
    truth, samples = measure(rows), [measure(rows.take(rng.integers(count, size=40))) for _ in range(150)]
    for name, whole in truth.items():
        assert np.mean([each[name].low <= whole.value <= each[name].high for each in samples]) > 0.85, name
        assert np.median([each[name].high - each[name].low for each in samples]) < 0.7, name


@pytest.mark.parametrize("count", [2, 3, 5])
def test_the_loss_of_a_few_groups_is_covered(count):
    rng, groups = np.random.default_rng(0), np.arange(40) % count
    draws = rng.normal(size=(300, count, 1))[:, groups] + rng.normal(size=(300, 40, 1))
    estimates = [expected_squared_error(errors[:, 0] ** 2, groups, None, errors) for errors in draws]
    assert np.mean([each.low <= 2 <= each.high for each in estimates]) > 0.85


def test_a_rare_class_is_not_summed_up_by_accuracy():
    model = classifier().fit(X, y > 2.2, X_trusted, y_trusted > 2.9)
    assert "AUC" in words.headline(model.report_)
    assert "accuracy" not in words.headline(model.report_)
    report = model.update(X_trusted, y_trusted > 99).report_
    assert "nothing shows" in words.headline(report)
    assert words.figure("recall", report.metrics["recall"]) == "cannot be told"
    assert report.accuracy.low < 0.95


def test_a_rare_class_and_a_long_tail_are_not_accused():
    rng = np.random.default_rng(0)
    rare = classifier().fit(X, rng.random(300) < 0.05, X_trusted, X_trusted.index % 15 == 0)
    prices = regressor().fit(
        X, np.exp(y + rng.normal(size=300) / 2), X_trusted, np.exp(y_trusted + rng.normal(size=60) / 2)
    )
    assert rare.report_.suspects == prices.report_.suspects == ()


def test_the_labels_to_halve_the_interval_do_about_halve_it():
    model, (X_more, y_more) = regressor().fit(X, y), table(400, seed=5)
    first = model.update(X_more[:40], y_more[:40]).report_
    second = model.update(X_more[: first.rows_to_halve], y_more[: first.rows_to_halve]).report_
    widths = [(each.high - each.low) / each.value for each in (first.expected_loss, second.expected_loss)]
    assert 0.35 < widths[1] / widths[0] < 0.6


def test_a_baseline_is_compared_in_pairs():
    model, labels = regressor().fit(X, y), y_trusted.mask(y_trusted.index == 0)
    theirs = pd.Series(model.predict(X_trusted) - 1, index=X_trusted.index + 100).mask(labels.isna().to_numpy())
    report = model.update(X_trusted, labels, baseline=theirs).report_
    losses = [np.square(each - labels).dropna() for each in (theirs.to_numpy(), model.left_out_predictions_)]
    assert report.alternatives["baseline"].loss.value == pytest.approx(losses[0].mean())
    assert report.alternatives["baseline"].excess.value == pytest.approx((losses[0] - losses[1]).mean())
    assert report.baseline_metrics["mae"].value == pytest.approx(np.sqrt(losses[0]).mean())
    assert words.against_baseline(report).startswith("Yes.")
    assert words.against_baseline(model.update(X_trusted, y_trusted, baseline=y_trusted).report_).startswith("No,")


def test_a_baseline_of_classes_may_come_in_any_usual_form():
    labels = np.where(y_trusted > 0, "up", "down")
    model, up = classifier(**TINY).fit(X, np.where(y > 0, "up", "down")), 1 / (1 + np.exp(-2 * X_trusted["b"]))
    forms = [up, 1 - up, np.column_stack([1 - up, up]), pd.DataFrame({"up": up, "down": 1 - up})]
    for form in forms:
        loss = model.update(X_trusted, labels, baseline=form).report_.alternatives["baseline"].loss
        assert loss.value == pytest.approx(2 * np.square(up - (labels == "up")).mean())

    answers = model.classes_[model.left_out_predictions_.argmax(1)]
    report = model.update(X_trusted, labels, baseline=list(answers)).report_
    assert report.alternatives["baseline"].excess.value == 0  # our probabilities give us no edge over the same answers
    assert report.baseline_metrics["accuracy"] == report.accuracy


@pytest.mark.parametrize(
    ("classes", "baseline", "message"),
    [
        (False, np.zeros(59), "60 rows but baseline has 59"),
        (False, np.r_[0, np.nan, np.zeros(58)], "row 2: the baseline is missing"),
        (False, np.zeros((60, 2)), "2 columns"),
        (False, regressor(), "Pass its predictions"),
        (True, ["lwo"] * 60, "row 1: the baseline is not a class"),
        (True, np.full((60, 2), 0.5), "2 columns for 3 classes"),
        (True, np.ones((60, 3)), "sum to 1"),
    ],
)
def test_a_bad_baseline_is_explained(classes, baseline, message):
    label, estimator = (graded, classifier) if classes else (np.asarray, regressor)
    with pytest.raises(es.InputError, match=message):
        estimator().fit(X, label(y), X_trusted, label(y_trusted), baseline=baseline)


def test_importance_is_for_the_place_where_the_model_runs():
    model = regressor().fit(X, y)
    assert next(iter(model.report_.importances)) == "b"
    X_here, y_here = table(150, seed=1)
    found = model.update(X_here, y_here - X_here["b"] + X_here["spare"].fillna(0)).report_.importances
    assert next(iter(found)) == "spare"
    assert found["spare"].low < 2 * 0.9 < found["spare"].high  # twice the variance of its effect
    assert found["b"].high < 0.1


def test_a_column_that_only_tells_the_trusted_rows_apart_is_not_important():
    rng, called = np.random.default_rng(0), []
    model = regressor().fit(X.assign(host=rng.integers(60, size=300).astype(str).astype(object) + "h"), y)
    for seed in range(8):
        X_here, y_here = table(40, seed=seed + 1, noise=2.0)
        X_here["host"] = [f"{each}h" for each in rng.permutation(60)[:40]]
        called.append(model.update(X_here, y_here, replace=True).report_.importances["host"])
    assert sum(each.low > 0 for each in called) <= 1
    assert abs(np.median([each.value for each in called])) < 0.1


@pytest.mark.parametrize("groups", [None, np.arange(12) // 3])
def test_leaving_out_a_pair_equals_a_fit_without_it(groups):
    model = regressor(target_scale="linear").fit(X, y, X_trusted[:12], y_trusted[:12], trusted_groups=groups)
    posterior, pairs = model._correction.posteriors[0], torch.tensor([[0, 4, 4, 11], [7, 5, 0, 2]])
    without, scaled = WithoutPairs(posterior, pairs), Scaled(posterior.prior, posterior.trusted)
    points, codes = (
        Points(posterior.prior.learned, torch.randn(4, posterior.trusted.x.shape[1])),
        np.arange(12) if groups is None else groups,
    )
    process = scaled.shift.process(torch.cat([without.factors, without.variances.log()]))
    kernel = torch.tensordot(without.variances, scaled.kernels(points, scaled.trusted), dims=1)
    expected = points.under(points.learned.update) + torch.tensordot(without.factors, scaled.means(points), dims=1)
    for place, (first, second) in enumerate(pairs.T.tolist()):
        rest = [row for row in range(12) if codes[row] != codes[first] and row != second]
        residuals = (posterior.trusted.y - process.mean)[rest]
        expected[place] += kernel[place, rest] @ torch.linalg.solve(process.covariance[rest][:, rest], residuals)
    torch.testing.assert_close(without.outputs(points.x, torch.arange(4)), expected)


@pytest.mark.parametrize(
    ("means", "shown"),
    [((-73.921, -73.975), ["-73.921", "-73.975"]), ((117.3, 196.2), ["117", "196"]), ((0.5, 0.03), ["0.500", "0.030"])],
)
def test_two_means_are_shown_with_the_same_decimals(means, shown):
    shift = ColumnShift("x", 0.5, True, "mean", None, *means)
    assert [words.level(shift, each) for each in means] == shown
