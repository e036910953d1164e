import pickle
import random

import numpy as np
import pandas as pd
import pytest
import torch

import eigensieve as es
from samples import brier, classifier, graded, mse, regressor, table


def test_trusted_rows_correct_a_regression():
    train, trusted, test = table(400), table(40, seed=1, shift=1), table(1000, seed=2, shift=1)
    model = regressor().fit(*train, *trusted)
    loss, report = mse(model, *test), model.report_
    assert loss < 0.15 < 1.5 < mse(regressor().fit(*train), *test)  # the noise alone costs 0.09
    assert report.expected_loss.low < loss < report.expected_loss.high
    assert (report.scored_on, report.training_rows, report.trusted_rows) == ("trusted", 400, 40)
    assert report.alternatives["training"].loss.value > 1


def test_trusted_rows_correct_a_classifier():
    train, trusted, test = ((X, graded(y)) for X, y in (table(400), table(60, 1, shift=1), table(1000, 2, shift=1)))
    model = classifier().fit(*train, *trusted)
    loss = brier(model, *test)
    assert loss < 0.7 * brier(classifier().fit(*train), *test)
    assert model.report_.expected_loss.low < loss < model.report_.expected_loss.high


def test_trusted_rows_without_a_shift_do_little_harm():
    train, test = table(400), table(1000, seed=2)
    assert mse(regressor().fit(*train, *table(30, seed=1)), *test) < 1.1 * mse(regressor().fit(*train), *test)


def test_without_trusted_rows_the_expected_loss_is_not_the_training_loss():
    def draw(rng, rows):
        X = rng.normal(size=(rows, 40))
        return X, X[:, :20].sum(axis=1) + rng.normal(size=rows)

    expected, actual, seen = [], [], []
    for rng in map(np.random.default_rng, range(5)):
        train = draw(rng, 160)
        model = regressor(width=48, max_steps=120, n_landmarks=160).fit(*train)
        expected.append(model.report_.expected_loss.value)
        actual.append(mse(model, *draw(rng, 1000)))
        seen.append(mse(model, *train))
    assert model.report_.scored_on == "training"
    assert np.mean(seen) < 0.5 * np.mean(actual)
    assert np.mean(expected) == pytest.approx(np.mean(actual), rel=0.25)


@pytest.mark.parametrize("rows", [1, 3, 8])
def test_intervals_on_very_few_trusted_rows(rows):
    (X, y), covered, widths = table(500, seed=20, shift=0.3), [], []
    for seed in range(1, 9):
        model = regressor().fit(*table(200), *table(rows, seed, shift=0.3))
        low, high = model.predict_interval(X).T
        covered.append(np.mean((low < y) & (y < high)))
        widths.append(np.mean(high - low) / mse(model, X, y) ** 0.5)
    assert np.mean(covered) > 0.8
    assert np.mean(widths) < (
        12 if rows == 1 else 8
    )  # a Gaussian interval with known variance is 3.3 wide on this scale
    assert "rests on only" in model.report_.notices[0]


@pytest.mark.parametrize("seed", [None, 3])
def test_the_callers_data_and_random_states_are_untouched(seed):
    def snapshot():
        legacy = np.random.get_state()  # noqa: NPY002 (the global generator is the point)
        return pickle.dumps((legacy, random.getstate(), torch.get_rng_state().numpy(), torch.get_num_threads()))

    data = (*table(60), *table(10, seed=1))
    copies, before = [each.copy(deep=True) for each in data], snapshot()
    regressor(random_state=seed).fit(*data).predict(data[0])
    assert snapshot() == before
    assert all(each.equals(copy) for each, copy in zip(data, copies, strict=True))


def test_one_random_state_gives_one_result():
    data = (*table(60), *table(10, seed=1))
    first, again, other = (regressor(random_state=seed).fit(*data) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first.predict(data[0]), again.predict(data[0]))
    assert first.report_ == again.report_ != other.report_


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_it_fits_where_gradients_are_off(mode):
    data = (*table(60), *table(10, seed=1))
    with mode():
        predictions = regressor().fit(*data).predict(data[0])
    np.testing.assert_array_equal(predictions, regressor().fit(*data).predict(data[0]))


def test_columns_are_matched_by_name_and_rows_do_not_affect_each_other():
    X, y = table(60)
    model = regressor().fit(X, y)
    shuffled = X[X.columns[::-1]].assign(extra="ignored")
    assert model.predict(shuffled) == pytest.approx([model.predict(X.iloc[[row]])[0] for row in range(60)], abs=1e-10)


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_units_do_not_matter(unit):
    X, y = table(80)
    scaled = X.assign(a=X["a"] * unit)
    found = regressor().fit(scaled, y * unit).predict(scaled) / unit
    assert found == pytest.approx(regressor().fit(X, y).predict(X), abs=1e-3)


@pytest.mark.parametrize("value", [0.0, 7.5])
def test_a_constant_target_comes_back(value):
    X, y = table(40)
    assert regressor().fit(X, y * 0 + value, X[:5], y[:5] * 0 + value).predict(X) == pytest.approx(value, abs=1e-12)


@pytest.mark.parametrize(
    "pair",
    [
        (-1, 1),
        (False, True),
        ("no", "yes"),
        (0.5, 1.5),
        (3, "many"),
        tuple(pd.to_datetime(["2020-01-01", "2021-01-01"])),
    ],
    ids=str,
)
def test_any_label_type_comes_back_as_it_went_in(pair, tmp_path):
    X, y = table(150)
    labels = [pair[int(value > 0)] for value in y]
    es.save(classifier().fit(X, labels), tmp_path / "model")
    model = es.load(tmp_path / "model")
    assert list(model.classes_) == list(pair)
    assert np.mean([found == label for found, label in zip(model.predict(X), labels, strict=True)]) > 0.85


def test_a_class_seen_only_in_trusted_rows_can_be_predicted():
    (X, y), (X_trusted, y_trusted) = table(200), table(60, seed=1)
    model = classifier().fit(
        X, np.where(y > 0, "up", "down"), X_trusted, graded(y_trusted).where(X_trusted.a < 0, "new")
    )
    assert "new" in model.predict(X_trusted.assign(a=1.5))


def test_rows_without_a_label_are_dropped_and_counted():
    X, y = table(60)
    report = regressor().fit(X, y.mask(y.index < 7)).report_
    assert report.training_rows == 53
    assert "7 of the training rows had no label" in report.notices[0]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda X, y: regressor().fit(X, y[:-1]), "40 rows but 39 labels"),
        (lambda X, y: regressor().fit(X, y, X_trusted=X), "Pass both"),
        (lambda X, y: regressor().fit(X, y, X.rename(columns={"colour": "color"}), y), "Did you mean 'color'"),
        (lambda X, y: regressor().fit(X, graded(y)), "row 1, column 'y': '.*' is not a number"),
        (lambda X, y: regressor().fit(X.assign(b=np.inf), y), "column 'b': 'inf' is infinite"),
        (lambda X, y: regressor().fit(X[:0], y[:0]), "0 rows"),
        (lambda X, y: regressor(width=0).fit(X, y), "width is 0"),
        (lambda X, y: regressor(random_state=-1).fit(X, y), "random_state is -1"),
        (lambda X, y: regressor().fit(X, y).predict_interval(X, coverage=90), "between 0 and 1"),
        (lambda X, y: classifier().fit(X, y), "Use SieveRegressor"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises(es.InputError, match=message):
        mistake(*table(40))


def test_a_column_that_only_leaked_the_training_labels_is_dropped():
    def draw(rows, seed, leaks):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(rows, 30))
        y = X[:, 0] + 0.5 * rng.normal(size=rows)
        X[:, 1] = (y if leaks else rng.normal(size=rows)) + 0.5 * rng.normal(size=rows)
        return X, y

    model, test = regressor(max_steps=200).fit(*draw(800, 0, leaks=True)), draw(1000, 9, leaks=False)
    losses = [mse(model.update(*draw(20, seed, leaks=False), replace=True), *test) for seed in range(1, 6)]
    # The noise alone costs 0.25, and shapes that treat all columns alike leave about 0.8.
    assert np.mean(losses) < 0.5


def test_the_report_is_of_the_rows_as_they_were_at_the_fit():
    def fitted():
        rng = np.random.default_rng(0)
        X, y = rng.normal(size=(140, 3)), rng.normal(size=140)
        given = [X[:100], y[:100], X[100:], y[100:], y[100:] / 2, np.arange(40) // 2]
        model = es.SieveRegressor(width=8, max_steps=20, n_landmarks=30, random_state=0)
        return model.fit(*given[:4], baseline=given[4], trusted_groups=given[5]), given

    expected = fitted()[0].report_.to_dict()
    model, given = fitted()
    for array in given:
        array[:] = 0
    with torch.inference_mode():
        assert model.report_.to_dict() == expected
