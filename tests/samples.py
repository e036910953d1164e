"""Small simulated tables, and estimators that fit them quickly."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import eigensieve as es

QUICK = {"width": 16, "max_steps": 60, "n_landmarks": 60, "random_state": 0}
TINY = {"width": 4, "max_steps": 5, "n_landmarks": 20}


def shared_file(name):
    """Public data that is not part of the project, in ../shared or wherever EIGENSIEVE_SHARED says."""
    path = Path(os.environ.get("EIGENSIEVE_SHARED", Path(__file__).parents[2] / "shared")) / name
    if not path.exists():
        pytest.skip(f"{path} is absent; set EIGENSIEVE_SHARED to the folder that holds {name}")
    return path


def table(rows, seed=0, shift=0.0, noise=0.3):
    """Numbers, text and missing cells, with a numeric label that `shift` tilts and raises."""
    rng = np.random.default_rng(seed)
    a, b, colour = rng.normal(size=rows), rng.normal(size=rows), rng.choice(["red", "green", "blue"], rows)
    y = np.sin(a) + b + (colour == "red") + shift * (1 + a) + noise * rng.normal(size=rows)
    X = pd.DataFrame({"a": a, "b": b, "colour": colour, "spare": rng.normal(size=rows)})
    X.loc[rng.random(rows) < 0.1, "spare"] = np.nan
    X.loc[(rng.random(rows) < 0.1) & (colour != "red"), "colour"] = None
    return X, pd.Series(y, name="y")


def graded(y):
    return pd.Series(np.select([y < -0.3, y < 1], ["low", "middle"], "high"), name=y.name)


def regressor(**changes):
    return es.SieveRegressor(**QUICK | changes)


def classifier(**changes):
    return es.SieveClassifier(**QUICK | changes)


def brier(model, X, y):
    return ((model.predict_proba(X) - (np.asarray(y)[:, None] == model.classes_)) ** 2).sum(axis=1).mean()


def mse(model, X, y):
    return ((model.predict(X) - y) ** 2).mean()


def shrink_defaults(monkeypatch, **changes):
    """For tests of the commands' files and messages, where no flag makes a fit quick."""
    for constructor in (es.SieveRegressor.__init__, es.SieveClassifier.__init__):
        monkeypatch.setattr(constructor, "__kwdefaults__", constructor.__kwdefaults__ | QUICK | changes)
