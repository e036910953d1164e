"""Correcting a saved model, without the training rows."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch

import eigensieve as es
from eigensieve.kernel.linearization import Linearization
from eigensieve.modes.landmarks import Chunk, landmark_modes, restated
from eigensieve.weights import flatten
from kernel_cases import mlp
from samples import TINY, brier, classifier, graded, mse, regressor, table

TRAIN, TRUSTED, TEST = table(400), table(40, seed=1, shift=1), table(1000, seed=2, shift=1)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("update") / "model"
    es.save(regressor().fit(*TRAIN), path)
    return path


def reloaded(model, tmp_path):
    es.save(model, tmp_path / "again")
    return es.load(tmp_path / "again")


def test_it_predicts_as_a_fit_with_the_same_rows_does(saved):
    model, refitted = es.load(saved), regressor().fit(*TRAIN, *TRUSTED)
    assert mse(model, *TEST) > 5 * mse(refitted, *TEST)
    assert model.update(*TRUSTED) is model
    np.testing.assert_array_equal(model.predict_interval(TEST[0]), refitted.predict_interval(TEST[0]))
    report, (low, high) = model.report_, model.predict_interval(TEST[0]).T
    assert report.expected_loss.low < mse(model, *TEST) < report.expected_loss.high
    assert 0.8 < ((low < TEST[1]) & (TEST[1] < high)).mean() < 0.98
    assert (report.training_rows, report.trusted_rows, report.scored_on) == (400, 40, "trusted")
    assert report.label_shift == refitted.report_.label_shift


def test_a_model_in_memory_a_pickle_and_a_file_are_updated_alike(saved):
    fitted = regressor().fit(*TRAIN)
    models = (pickle.loads(pickle.dumps(fitted)), fitted, es.load(saved))
    first, *others = (model.update(*TRUSTED).predict_interval(TEST[0]) for model in models)
    np.testing.assert_array_equal(others, [first, first])


def test_one_site_leaves_no_trace_in_the_next(saved, tmp_path):
    X, y = table(30, seed=3, shift=-2)
    elsewhere = reloaded(es.load(saved).update(X.assign(colour="violet", a=X["a"] * 9), y), tmp_path)
    direct = es.load(saved).update(*TRUSTED)
    np.testing.assert_array_equal(elsewhere.update(*TRUSTED, replace=True).predict(TEST[0]), direct.predict(TEST[0]))


def test_an_earlier_row_that_turns_out_to_be_a_copy_is_not_missed(saved, monkeypatch):
    X, y = (each.iloc[[0, *range(30)]].reset_index(drop=True) for each in TRUSTED)
    with monkeypatch.context() as few_rows:  # which may be too few to tell a copy from chance
        few_rows.setattr("eigensieve.stats.copies._BY_CHANCE", 0)
        model = es.load(saved).update(X[:10], y[:10])
    assert model.report_.trusted_rows == 10
    assert model.update(X, y).report_.trusted_rows == 30


def test_a_second_round_without_the_first_is_refused(saved, tmp_path):
    X, y = TRUSTED
    model = reloaded(es.load(saved).update(X[:25], y[:25]), tmp_path)
    with pytest.raises(es.InputError, match=r"20 of the 25 trusted rows .* replace=True"):
        model.update(X[20:], y[20:])
    assert model.report_.trusted_rows == 25


def test_a_second_round_without_the_first_s_groups_is_refused(saved):
    model = es.load(saved).update(*TRUSTED, trusted_groups=np.arange(40) // 4)
    with pytest.raises(es.InputError, match="came in groups"):
        model.update(*TRUSTED)


def test_notices_about_the_training_rows_outlast_an_update_and_others_do_not():
    (X, y), (X_trusted, y_trusted) = TRAIN, TRUSTED
    model = regressor(**TINY).fit(X.assign(trusted_baseline=np.nan), y, X_trusted, y_trusted.mask(X_trusted.index < 2))
    of_training, of_trusted = model.report_.notices
    assert "'trusted_baseline'" in of_training
    assert "had no label" in of_trusted
    assert model.update(*TRUSTED).report_.notices == (of_training,)


def test_the_report_is_of_the_rows_as_they_were_given():
    X, y = (part.copy() for part in TRUSTED)
    model, mean = regressor(**TINY).fit(*TRAIN, X, y), X["a"].mean()
    X.loc[:, "a"] += 100
    assert next(each.trusted for each in model.report_.column_shifts if each.name == "a") == pytest.approx(mean)


def test_a_second_round_with_the_first_gets_no_notice(saved, tmp_path):
    X, y = TRUSTED
    assert reloaded(es.load(saved).update(X[:25], y[:25]), tmp_path).update(X, y).report_.notices == ()


def with_a_new_category(X, y):
    return X.assign(colour=X["colour"].mask(new := X.index % 3 == 0, "violet")), y + 3 * new


def with_new_gaps(X, y):
    return X.assign(a=X["a"].mask(gaps := X["a"].abs() < 0.4)), y + 3 * gaps


def with_a_column_that_now_varies(X, y):
    return X.assign(level=X.index % 2), y + 3 * (X.index % 2)


def far_outside_training(X, y):
    return X.assign(spare=40 + 20 * (X.index % 2) + X["a"]), y + 3 * (X.index % 2)


@pytest.mark.parametrize(
    "change", [with_a_new_category, with_new_gaps, with_a_column_that_now_varies, far_outside_training]
)
def test_it_learns_from_cells_that_training_lacked(change, tmp_path):
    (X, y), trusted, test = ((X.assign(level=0), y) for X, y in (TRAIN, table(60, seed=1), table(500, seed=2)))
    model = reloaded(regressor().fit(X, y).update(*change(*trusted)), tmp_path)
    assert mse(model, *change(*test)) < 0.9  # the change has a variance of 2


@pytest.mark.parametrize("new", ["extreme", "medium", "top"])
def test_a_class_that_training_lacked(new, tmp_path):
    def labelled(X, y):
        return X, graded(y).mask(X["a"] > 0.7, new)

    X, y = TRAIN[0][TRAIN[0]["a"] < 0.7], TRAIN[1][TRAIN[0]["a"] < 0.7]
    model = reloaded(classifier().fit(X, graded(y)), tmp_path)
    model, test = reloaded(model.update(*labelled(*table(80, seed=1))), tmp_path), labelled(*table(500, seed=2))
    assert list(model.classes_) == sorted(["high", "low", "middle", new])
    assert (model.predict(test[0]) == new)[test[1] == new].mean() > 0.6
    assert brier(model, *test) < 0.45
    assert any(f"only the trusted rows have (check their spelling): '{new}'" in each for each in model.report_.notices)
    assert list(model.update(X[:20], graded(-y)[:20], replace=True).classes_) == ["high", "low", "middle"]


@pytest.mark.parametrize("change", [lambda y: y - 6, lambda y: (y - 2).clip(0), lambda y: y / 100, lambda y: y * 100])
def test_labels_beyond_those_of_training(change, tmp_path):
    def priced(X, y):
        return X, 1 + np.exp(y / 2)

    (X, y), (X_test, y_test) = priced(*table(60, seed=1)), priced(*table(500, seed=2))
    model = reloaded(regressor().fit(*priced(*TRAIN)).update(X, change(y)), tmp_path)
    assert mse(model, X_test, change(y_test)) < 0.4 * change(y_test).var()


@pytest.mark.parametrize("constant", [0.0, 7.0])
def test_training_labels_that_never_varied(constant):
    model = regressor().fit(TRAIN[0], np.full(400, constant)).update(*TRUSTED)
    assert mse(model, *TEST) < 0.5 * TEST[1].var()


@pytest.mark.parametrize(("training", "trusted"), [(2, 1), (4, 3), (12, 1), (30, 12)])
@pytest.mark.parametrize("classes", [False, True])
def test_tiny_tables(training, trusted, classes, tmp_path):
    (X, y), (X_trusted, y_trusted) = ((X, graded(y) if classes else y) for X, y in (table(training), table(trusted, 1)))
    model = reloaded((classifier if classes else regressor)(**TINY).fit(X, y), tmp_path)
    assert len(model.suggest(X_trusted, 1)) == 1
    model = reloaded(model.update(X_trusted, y_trusted), tmp_path)
    assert np.isfinite(model.predict_proba(X) if classes else model.predict_interval(X)).all()


def test_a_filter_applies_to_an_update_too(saved):
    plain, filtered = es.load(saved), es.load(saved).set_params(filter=es.filters.Agreement())
    assert mse(filtered.update(*TRUSTED), *TEST) > 1.2 * mse(plain.update(*TRUSTED), *TEST)


def test_a_failed_update_leaves_the_model_as_it_was(saved):
    model = es.load(saved)
    with pytest.raises(es.InputError, match="no column 'b'"):
        model.update(TRUSTED[0].drop(columns="b"), TRUSTED[1])
    assert model.report_ == es.load(saved).report_


def test_no_row_is_in_the_file(tmp_path):
    rng = np.random.default_rng(0)
    X, y = pd.DataFrame(rng.normal(50, 5, size=(260, 3)), columns=list("abc")), rng.normal(50, 5, size=260)
    model = regressor(n_landmarks=200).fit(X[:200], y[:200]).update(X[200:], y[200:])
    es.save(model, tmp_path / "model")
    content, predictor = (tmp_path / "model").read_bytes(), model._predictor
    assert not any(f"{cell:.12f}"[:11].encode() in content for cell in [*X.to_numpy().ravel(), *y])
    rows = torch.from_numpy(predictor.encoder.encode(X, "X")).double()
    labels = torch.tensor((y - predictor.labels.centre) / predictor.labels.unit)
    tensors = safetensors.torch.load(content)
    for tensor in (each for each in tensors.values() if each.dim() > 1 and each.shape[-1] == 3):
        assert torch.cdist(tensor.double().flatten(0, -2), rows).min() > 1e-3
    assert (torch.tensor(model._source.held_out.labels).flatten()[:, None] - labels).abs().min() > 1e-7


@pytest.mark.parametrize(
    "call", [lambda m, X: m.update(X, X["size"]), lambda m, X: m.suggest(X, 2), lambda m, X: m.check(X)]
)
def test_a_version_1_file_says_to_fit_again(call):
    folder = Path(__file__).parents[1] / "fixtures" / "version-1"
    with pytest.raises(es.InputError, match=r"format version 1.* Fit again"):
        call(es.load(folder / "regressor.safetensors"), pd.read_csv(folder / "rows.csv"))


def test_restated_modes_are_the_fisher_matrix_in_the_new_span():
    probe, x = Linearization(mlp(outputs=1)), torch.randn(32, 4)
    rows, others = probe.jacobian(x[:25]), probe.jacobian(x[25:])
    weights, ones = dict.fromkeys(rows.shapes, 1.0), torch.ones(25, 1, dtype=torch.float64)
    modes = restated(landmark_modes(rows, weights, [Chunk(rows, ones, ones[..., None])]), others)
    dense, span = (
        flatten(each.rmatvec(torch.eye(len(each)).double()[..., None]), each.shapes) for each in (rows, others)
    )
    torch.testing.assert_close(modes.eigenvalues, torch.linalg.svdvals(dense @ torch.linalg.qr(span.T).Q).square())
