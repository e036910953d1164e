import os
import pickle

import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch

import eigensieve as es
from eigensieve.serving.container import Part, read_parts, write_parts
from samples import classifier, graded, regressor, table

X, y = table(80)


@pytest.fixture(scope="module")
def model():
    return regressor().fit(X, y, *table(12, seed=1, shift=1))


@pytest.fixture
def path(model, tmp_path):
    es.save(model, tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def test_a_regressor_comes_back_exactly(model, path):
    loaded = es.load(path)
    np.testing.assert_array_equal(loaded.predict_interval(X, 0.8), model.predict_interval(X, 0.8))
    assert (loaded.report_, loaded.get_params()) == (model.report_, model.get_params())


def test_a_classifier_fitted_on_arrays_comes_back_exactly(tmp_path):
    model = classifier().fit(X.to_numpy(), graded(y).to_numpy())
    es.save(model, tmp_path / "model")
    np.testing.assert_array_equal(es.load(tmp_path / "model").predict_proba(X.to_numpy()), model.predict_proba(X))


def test_the_file_holds_no_rows(tmp_path):
    shapes = []
    for rows in (200, 600):
        X, y = table(rows)
        es.save(regressor(n_landmarks=rows).fit(X.assign(name=[f"person {i}" for i in X.index]), y), tmp_path / "model")
        assert b"person" not in (tmp_path / "model").read_bytes()
        coefficients = es.load(tmp_path / "model")._predictor.outputs.coefficients
        shapes.append({key: each.shape for key, each in coefficients.items() if "trees" not in key})
    assert shapes[0] == shapes[1]


def test_an_unknown_part_is_passed_over(model, path):
    write_parts(read_parts(path) | {"later": Part({"note": 1}, {"weights": np.ones(2)})}, path)
    np.testing.assert_array_equal(es.load(path).predict(X), model.predict(X))


def with_header(path, **changes):
    with safetensors.safe_open(path, "pt") as file:
        header = file.metadata()
    return safetensors.torch.save(safetensors.torch.load_file(path), header | changes)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: b"", "cut short"),
        (lambda path: path.read_bytes()[:100], "cut short"),
        (lambda path: path.read_bytes()[:-1], "cut short"),
        (lambda path: pickle.dumps({"weights": [1.0] * 50}), "not a model file"),
        (lambda path: safetensors.torch.save({"weight": torch.ones(2)}), "not an eigensieve model"),
        (lambda path: with_header(path, format_version="4"), "version 4, which is newer"),
        (lambda path: with_header(path, parts="{}"), "damaged"),
        (lambda path: path.read_bytes()[:-4] + b"\x01\x02\x03\x04", "damaged"),
    ],
)
def test_a_bad_file_is_explained(path, spoil, message):
    path.write_bytes(spoil(path))
    with pytest.raises(es.InputError, match=message):
        es.load(path)


def test_a_missing_part_is_explained(path):
    write_parts({"model": Part({"report": read_parts(path)["model"].record["report"]})}, path)
    with pytest.raises(es.InputError, match="whole eigensieve model"):
        es.load(path)


@pytest.mark.parametrize(
    ("failure", "raised"), [(OSError(28, "No space left"), es.InputError), (KeyboardInterrupt(), KeyboardInterrupt)]
)
def test_a_failed_save_leaves_the_old_file_and_no_litter(path, monkeypatch, failure, raised):
    def fail(descriptor):
        raise failure

    before, other = path.read_bytes(), regressor().fit(X, -y)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(raised):
        es.save(other, path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]
