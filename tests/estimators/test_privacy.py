"""Neither the model file nor the report holds a readable value that fewer than five rows share."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import safetensors

import eigensieve as es
from samples import TINY, mse, regressor, table


def shared(model, tmp_path):
    """The text of both files."""
    es.save(model, tmp_path / "model")
    model.report_.save_html(tmp_path / "page.html")
    with safetensors.safe_open(tmp_path / "model", "np") as file:
        records = json.dumps(json.loads(file.metadata()["parts"]), ensure_ascii=False)
    return records + re.sub(r"base64,[^\"]*", "", (tmp_path / "page.html").read_text(encoding="utf-8"))


def people(rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"pay": rng.lognormal(10, 0.5, rows), "town": rng.choice(["Aville", "Btown"], rows)})
    X["contact"] = [f"{'nN'[row % 4 == 3]}ame{seed}-{row // 4}@example.org" for row in range(rows)]
    X["bonus"] = np.where(np.arange(rows) == 3, 4321.0 + seed, 0)
    X.loc[5, "pay"], X.loc[6:8, "town"] = 87_654_321 + seed, f"Hamlet{seed}"
    return X, pd.Series(X["pay"].clip(upper=1e5) * rng.lognormal(0, 0.3, rows), name="spent")


@pytest.mark.parametrize("trusted_rows", [0, 1, 24])
def test_no_rare_text_is_written(trusted_rows, tmp_path):
    trusted = [part[:trusted_rows] for part in people(24, 1)] if trusted_rows else []
    text = shared(regressor(**TINY).fit(*people(120, 0), *trusted), tmp_path)
    assert "Aville" in text
    assert not re.search("example.org|Hamlet|87,?654,?32", text)


def test_no_saved_number_gives_back_an_extreme_cell_or_label(tmp_path):
    (X, y), (X_trusted, y_trusted) = people(120, 0), people(24, 1)
    X_trusted["pay"], y_trusted = 3 * X_trusted["pay"], 3 * y_trusted
    model = regressor(**TINY).fit(X, y, X_trusted, y_trusted)
    saved = [float(each) for each in re.findall(r"-?\d+\.\d+(?:e[-+]\d+)?", shared(model, tmp_path))]
    for column in model._predictor.encoder.columns[::3]:  # the bounds, less their margin
        saved += column.decode(column.encode(np.array(column.bounds)) + np.array([1, -1]))
    labels = model._predictor.labels
    log = labels.scales.log
    saved += [(np.exp(log.top) + log.zero) * labels.unit + labels.centre]
    saved += [log.zero * labels.unit + 1.1 * labels.centre]
    cells = np.r_[X["pay"], X_trusted["pay"], y, y_trusted, 4321, 4322]
    assert np.abs(np.array(saved)[:, None] / cells - 1).min() > 1e-8


def test_a_hidden_category_still_counts():
    (X, y), effects = table(120), np.random.default_rng(0).normal(0, 3, 30)
    X, y = X.assign(shop=[f"shop {row % 30}" for row in X.index]), y + effects[X.index % 30]
    assert mse(regressor(max_steps=200).fit(X, y), X, y) < 0.2 * effects.var()
