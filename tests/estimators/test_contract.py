"""One contract for every source model, every term of the prior and every kind of column. Add a new one to its table."""

import pickle
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import torch

import eigensieve as es
from eigensieve.encoding import encoder
from eigensieve.encoding.columns import Column
from eigensieve.encoding.profiles import Profile
from eigensieve.serving.expansion import Expansion
from eigensieve.shift import table
from eigensieve.shift.terms import Intercept, Kernel, MeanFunction, Noise, Points
from eigensieve.source.learner import Learning
from oracle import assert_close
from samples import QUICK, brier, graded, mse


class LeastSquares:
    """The smallest source model: a straight line, with no modes, trees or outliers."""

    def learn(self, rows):
        sample = rows.sample(10_000)
        targets = sample.y if rows.objective.has_noise else 4 * sample.y
        line = np.linalg.lstsq(np.column_stack([np.ones(len(sample)), sample.x]), targets.numpy(), rcond=1e-6)[0]
        mean = Expansion(rows.maps, {"linear/columns": line.T[:, None]}, np.zeros(line.shape[1]))
        return Learning(mean, unseen=mean)


@dataclass(frozen=True)
class LengthColumn(Column):
    """The smallest kind of column: rows of stars, by their length."""

    outputs = ("length",)

    @classmethod
    def learn(cls, position, cells, where, notices):
        return cls(position) if cells.astype(str).str.fullmatch(r"\*+").all() else None

    def extended(self, cells, where, notices):
        return self

    def read(self, cells, where):
        return cells.astype(str).str.len().to_numpy(float)

    def transform(self, values):
        return (values[:, None] - 20) / 10

    def profile(self, name, values, most):
        return Profile.of_numbers(name, values, most=most)

    def counted(self, profile, cells, where):
        return self.read(cells, where)


SOURCES = {"networks and trees": None, "least squares": LeastSquares}
# Each turns a number from 0 to 1 into a cell that tells it.
COLUMNS = {
    "numbers": lambda u: pd.Series(1000 * u),
    "numbers with gaps and codes": lambda u: pd.Series(u).mask(u < 0.08, -999).mask(u > 0.92),
    "two values": lambda u: pd.Series(u > 0.5),
    "dates": lambda u: pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta((300 * u).round(), "D")),
    "categories": lambda u: pd.Series(np.array(list("pqrst"))[(5 * u).astype(int)]),
    "text": lambda u: pd.Series([f"grade {'pqrst'[int(5 * each)]} of lot {int(1e4 * each) % 89}" for each in u]),
    "stars": lambda u: pd.Series(["*" * (1 + int(40 * each)) for each in u]),
}
LABELS = {"number": (es.SieveRegressor, lambda y: y), "price": (es.SieveRegressor, lambda y: np.exp(y / 2))}
LABELS |= {"classes": (es.SieveClassifier, graded)}
CASES = [(source, "numbers", label) for source in SOURCES for label in LABELS]
CASES += [(source, column, "number") for source in SOURCES for column in list(COLUMNS)[1:]]


def draw(rows, seed, column="numbers", label="number", shift=0.0):
    rng = np.random.default_rng(seed)
    u, a = rng.random(rows), rng.normal(size=rows)
    y = 4 * (u - 0.5) + a / 2 + shift * (1 + u) + 0.3 * rng.normal(size=rows)
    return pd.DataFrame({"it": COLUMNS[column](u), "a": a}), LABELS[label][1](pd.Series(y, name="y"))


def predictions(model, X):
    return model.predict_proba(X) if hasattr(model, "classes_") else model.predict_interval(X)


@pytest.fixture
def estimator(monkeypatch):
    monkeypatch.setattr(encoder, "KINDS", [LengthColumn, *encoder.KINDS])

    def make(source, label):
        if SOURCES[source]:
            monkeypatch.setattr(LABELS[label][0], "_learner", lambda self: SOURCES[source]())
        return LABELS[label][0](**QUICK)

    return make


@pytest.mark.parametrize(("source", "column", "label"), CASES)
def test_the_whole_flow(source, column, label, estimator, tmp_path):
    train, trusted, (X, y) = draw(300, 0, column, label), *(draw(n, n, column, label, shift=1) for n in (60, 500))
    loss = brier if label == "classes" else mse
    es.save(estimator(source, label).fit(*train), tmp_path / "start")
    updated, fitted = es.load(tmp_path / "start"), estimator(source, label).fit(*train, *trusted)
    before = loss(updated, X, y)
    assert len(set(updated.suggest(X, 10))) == 10

    np.testing.assert_array_equal(predictions(updated.update(*trusted), X), predictions(fitted, X))
    assert updated.report_ == fitted.report_
    assert loss(fitted, X, y) < 0.6 * before
    assert 0.5 < fitted.report_.expected_loss.value / loss(fitted, X, y) < 2
    assert fitted.report_.importances["it"].low > 0
    fitted.report_.save_html(tmp_path / "page.html")

    es.save(fitted, tmp_path / "end")
    for copy in (es.load(tmp_path / "end"), pickle.loads(pickle.dumps(fitted))):
        np.testing.assert_array_equal(predictions(copy, X), predictions(fitted, X))
        assert not hasattr(copy, "left_out_predictions_")
    np.testing.assert_allclose(predictions(fitted, X[7:8]), predictions(fitted, X)[7:8], atol=1e-10)
    assert fitted.check(X) == []
    stuck = X["it"].iloc[0] + pd.Timedelta(days=900) if column == "dates" else X["it"].iloc[0]
    assert "'it'" in fitted.check(X.assign(it=stuck))[0]


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("label", LABELS)
def test_every_term_becomes_coefficients_that_predict_what_the_posterior_does(source, label, estimator):
    model = estimator(source, label).fit(*draw(200, 0, label=label), *draw(12, 1, label=label, shift=1))
    for fit, posterior in zip(model._correction.fits, model._correction.posteriors, strict=True):
        trusted, new = Points(fit, posterior.trusted.x), Points(fit, torch.randn(7, 2))
        duals = torch.randn(posterior.trusted.y.shape, dtype=torch.float64)
        for term in posterior.prior.terms:
            assert all(component.name in term.hyperprior for component in posterior.prior.components), term.name
            if isinstance(term, MeanFunction):
                update, expected = term.update, new.under(term.update)
            else:
                assert isinstance(term, Kernel)
                assert torch.linalg.eigvalsh(own := term.kernel(trusted)).min() > -1e-10 * own.trace(), term.name
                update, expected = term.as_update(trusted, duals), term.kernel(new, trusted) @ duals
            served = fit.model.as_expansion(update)(new.x.numpy())
            np.testing.assert_allclose(served, expected, atol=1e-5 * float(expected.abs().max()), err_msg=term.name)
        assert_close(fit.model.as_expansion(posterior.update)(new.x.numpy()), posterior.mean(new.x), 1e-5)


@pytest.mark.parametrize("name", ["open modes", "untrained kernel", "additive kernel", "slopes"])
def test_each_kernel_alone_corrects_a_slope_that_the_intercept_cannot(name, estimator, monkeypatch):
    model, terms = estimator("networks and trees", "number").fit(*draw(300, 0)), table.table_terms

    def loss(*names):
        monkeypatch.setattr(
            table,
            "table_terms",
            lambda fit: [Intercept(), Noise(), *(each for each in terms(fit) if each.name in names)],
        )
        return mse(model.update(*draw(60, 1, shift=4)), *draw(500, 2, shift=4))

    assert loss(name) < 0.3 * loss()
