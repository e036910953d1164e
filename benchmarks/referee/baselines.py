"""What a practitioner would try first, given training rows and a few trusted rows.

Every method maps a `Split` to predictions for its test rows: values of shape (rows,)
for regression, probabilities of shape (rows, classes) for classification.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import catboost
import numpy as np
import pandas as pd
from scipy import optimize, special
from sklearn import ensemble, gaussian_process, linear_model, neural_network
from sklearn.gaussian_process import kernels
from tasks import Split

Method = Callable[[Split], np.ndarray]


class Encoded:
    """A split as standardised numeric arrays, scaled on the training and trusted rows."""

    def __init__(self, split: Split) -> None:
        self.split = split
        self.train = slice(0, len(split.X))
        self.trusted = slice(len(split.X), len(split.X) + len(split.X_trusted))
        self.pooled = slice(0, self.trusted.stop)
        self.test = slice(self.trusted.stop, None)

        table = pd.get_dummies(pd.concat([split.X, split.X_trusted, split.X_test])).astype(float)
        table = table.fillna(table.iloc[self.pooled].median()).fillna(0.0)
        known = table.iloc[self.pooled]
        scale = known.std().where(known.nunique() > 2, 1.0)
        self.x = ((table - known.mean()) / scale).clip(-15, 15).to_numpy()
        self.flag = (np.arange(len(table)) >= self.train.stop).astype(float)[:, None]

        labels = np.concatenate([split.y, split.y_trusted])
        if split.classes is None:
            self.mean, self.std = labels.mean(), labels.std()
            self.y = (labels - self.mean) / self.std
        else:
            self.y = np.searchsorted(split.classes, labels)

    def pick(self, regressor: Any, classifier: Any) -> Any:
        return regressor if self.split.classes is None else classifier

    def predict(self, model: Any, x: np.ndarray) -> np.ndarray:
        if self.split.classes is None:
            return model.predict(x) * self.std + self.mean
        probabilities = np.zeros((len(x), len(self.split.classes)))
        probabilities[:, model.classes_] = model.predict_proba(x)[:, : len(model.classes_)]
        return probabilities


def trees(data: Encoded, smallest_leaf: int = 10) -> Any:
    many_classes = data.split.classes is not None and len(data.split.classes) > 2
    return data.pick(ensemble.HistGradientBoostingRegressor, ensemble.HistGradientBoostingClassifier)(
        max_iter=40 if many_classes else 120,
        learning_rate=0.12 if many_classes else 0.05,
        max_leaf_nodes=15,
        min_samples_leaf=smallest_leaf,
        max_features=0.5,
        max_bins=63,
        early_stopping=False,
        random_state=data.split.seed,
    )


def boosted(rows: str, *, flagged: bool = False) -> Method:
    """Boosted trees on `rows`; `flagged` adds an is-trusted column and weights those rows 5x."""

    def method(split: Split) -> np.ndarray:
        data = Encoded(split)
        used = getattr(data, rows)
        x = np.hstack([data.x, data.flag]) if flagged else data.x
        weight = 1 + 4 * data.flag[used, 0] if flagged else None
        model = trees(data, 5 if rows == "trusted" else 10).fit(x[used], data.y[used], sample_weight=weight)
        return data.predict(model, x[data.test])

    return method


def recalibrated(split: Split) -> np.ndarray:
    """Trees on the training rows, then a line, or a temperature and class offsets, on the trusted rows."""
    data = Encoded(split)
    scores = data.predict(trees(data).fit(data.x[data.train], data.y[data.train]), data.x)
    if split.classes is None:
        return np.polyval(np.polyfit(scores[data.trusted], split.y_trusted, 1), scores[data.test])
    logits, y = np.log(scores.clip(1e-4)), data.y[data.trusted]

    def objective(w: np.ndarray) -> float:
        log_p = special.log_softmax(w[0] * logits[data.trusted] + w[1:], axis=1)
        return -log_p[np.arange(len(y)), y].sum() + 2 * (w[0] - 1) ** 2 + w[1:] @ w[1:]

    w = optimize.minimize(objective, np.r_[1.0, np.zeros(len(split.classes))]).x
    return special.softmax(w[0] * logits[data.test] + w[1:], axis=1)


def residual_process(split: Split) -> np.ndarray:
    """Trees on the training rows, then a Gaussian process on their residuals at the trusted rows."""
    data = Encoded(split)
    scores = data.predict(trees(data).fit(data.x[data.train], data.y[data.train]), data.x)
    if split.classes is None:
        scores, labels = (scores[:, None] - data.mean) / data.std, data.y[:, None]
    else:
        labels = np.eye(len(split.classes))[data.y]
    x = np.hstack([data.x / np.sqrt(data.x.shape[1]), scores])
    kernel = 0.1 * kernels.Matern(2.0, (0.3, 30)) + 0.03 * kernels.DotProduct(1.0, "fixed") + kernels.WhiteKernel(0.1)
    process = gaussian_process.GaussianProcessRegressor(kernel)
    process.fit(x[data.trusted], labels[data.trusted] - scores[data.trusted])
    corrected = scores[data.test] + process.predict(x[data.test]).reshape(-1, scores.shape[1])
    if split.classes is None:
        return corrected[:, 0] * data.std + data.mean
    corrected = corrected.clip(1e-6)
    return corrected / corrected.sum(axis=1, keepdims=True)


def forest_flagged(split: Split) -> np.ndarray:
    data = Encoded(split)
    x = np.hstack([data.x, data.flag])
    model = data.pick(ensemble.ExtraTreesRegressor, ensemble.ExtraTreesClassifier)(
        150, min_samples_leaf=2, max_features=0.5, random_state=split.seed
    )
    model.fit(x[data.pooled], data.y[data.pooled], sample_weight=1 + 4 * data.flag[data.pooled, 0])
    return data.predict(model, x[data.test])


def linear_augmented(split: Split) -> np.ndarray:
    """A linear model with shared weights plus weights for the trusted rows alone."""
    data = Encoded(split)
    x = np.hstack([data.x, data.x * data.flag / 2, data.flag * 3])
    model = data.pick(linear_model.RidgeCV(np.logspace(0, 3, 7)), linear_model.LogisticRegression(C=0.3, max_iter=300))
    return data.predict(model.fit(x[data.pooled], data.y[data.pooled]), x[data.test])


def network_fine_tuned(split: Split) -> np.ndarray:
    """Train a network, then fine-tune it for the number of steps that 4-fold CV prefers."""
    data = Encoded(split)
    network = data.pick(neural_network.MLPRegressor, neural_network.MLPClassifier)(
        hidden_layer_sizes=(128, 128), early_stopping=True, random_state=split.seed
    )
    network.fit(data.x[data.train], data.y[data.train])
    network.set_params(early_stopping=False)
    network.best_loss_ = np.inf
    known = np.isin(data.y[data.trusted], getattr(network, "classes_", data.y))  # no output for a new class
    x, y, labels = data.x[data.trusted][known], data.y[data.trusted][known], split.y_trusted.to_numpy()[known]

    def tune(rows: np.ndarray, steps: int, score_on: np.ndarray | None) -> tuple[Any, list[float]]:
        model, losses = copy.deepcopy(network), []
        for _ in range(steps):
            model.partial_fit(x[rows], y[rows])
            if score_on is not None:
                losses.append(split.loss(data.predict(model, x[score_on]), labels[score_on]))
        return model, losses

    fold = np.arange(len(x)) % 4
    curve = np.mean([tune(fold != k, 80, fold == k)[1] for k in range(4)], axis=0)
    model, _ = tune(fold >= 0, int(curve.argmin()) + 1, None)
    return data.predict(model, data.x[data.test])


def catboost_flagged(split: Split) -> np.ndarray:
    """CatBoost on both sets, with an is-trusted column and those rows weighted 5x."""
    data = Encoded(split)
    x = np.hstack([data.x, data.flag])
    many_classes = split.classes is not None and len(split.classes) > 2
    model = data.pick(catboost.CatBoostRegressor, catboost.CatBoostClassifier)(
        iterations=200 if many_classes else 600,
        learning_rate=0.15 if many_classes else 0.04,
        depth=5,
        border_count=63,
        rsm=min(1.0, 24 / x.shape[1]),
        random_seed=split.seed,
        thread_count=1,
        verbose=False,
        allow_writing_files=False,
    )
    model.fit(x[data.pooled], data.y[data.pooled], sample_weight=1 + 4 * data.flag[data.pooled, 0])
    return data.predict(model, x[data.test])


def robust(split: Split) -> np.ndarray:
    """Trees, with a log link where no label is negative, then a correction that a few wild labels cannot move.

    Classes keep their trees' ranking, and get new offsets only.
    """
    data = Encoded(split)
    if split.classes is not None:
        model = trees(data, 20).set_params(max_leaf_nodes=6).fit(data.x[data.train], data.y[data.train])
        logits, y = np.log(data.predict(model, data.x).clip(1e-4)), data.y[data.trusted]

        def objective(w: np.ndarray) -> float:
            return 2 * w @ w - special.log_softmax(logits[data.trusted] + w, axis=1)[np.arange(len(y)), y].sum()

        offsets = optimize.minimize(objective, np.zeros(len(split.classes))).x
        return special.softmax(logits[data.test] + offsets, axis=1)

    y, y_trusted = split.y.to_numpy(float), split.y_trusted.to_numpy(float)
    positive = min(y.min(), y_trusted.min()) >= 0
    model = trees(data, 20).set_params(loss="poisson" if positive else "squared_error")
    scores = model.fit(data.x[data.train], y).predict(data.x)

    def middle(values: np.ndarray) -> float:
        return float(np.clip(values, *np.quantile(values, [0.05, 0.95])).mean())

    if positive and middle(y / scores[data.train]) > 0:
        return scores[data.test] * middle(y_trusted / scores[data.trusted]) / middle(y / scores[data.train])
    return scores[data.test] + middle(y_trusted - scores[data.trusted]) - middle(y - scores[data.train])


BLENDED = ("catboost", "forest", "fine-tuned", "residual-gp", "robust")


def predictions(split: Split) -> dict[str, np.ndarray]:
    """Every baseline's, and as "blend" the mean of the five strongest kinds."""
    each = {name: method(split) for name, method in BASELINES.items()}
    return each | {"blend": np.mean([each[name] for name in BLENDED], axis=0)}


BASELINES: dict[str, Method] = {
    "train-only": boosted("train"),
    "trusted-only": boosted("trusted"),
    "pooled": boosted("pooled"),
    "flagged": boosted("pooled", flagged=True),
    "forest": forest_flagged,
    "linear": linear_augmented,
    "fine-tuned": network_fine_tuned,
    "recalibrated": recalibrated,
    "residual-gp": residual_process,
    "catboost": catboost_flagged,
    "robust": robust,
}
