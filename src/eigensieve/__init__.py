"""Fit on plenty of slightly wrong rows and a few trusted ones, with an honest error estimate."""

from importlib import import_module
from typing import TYPE_CHECKING

from eigensieve.errors import InputError

if TYPE_CHECKING:
    from eigensieve.estimators.classifier import SieveClassifier
    from eigensieve.estimators.model_file import load, save
    from eigensieve.estimators.regressor import SieveRegressor
    from eigensieve.gap import generalization_gap
    from eigensieve.kernel import tangent_kernel
    from eigensieve.modes import filters
    from eigensieve.modes.collectives import alone
    from eigensieve.tables.reading import read_table
    from eigensieve.training.adaptation import adapt
    from eigensieve.training.closed_form import solve
    from eigensieve.training.natural_gradient import NaturalGradient

__all__ = [
    "InputError",
    "NaturalGradient",
    "SieveClassifier",
    "SieveRegressor",
    "adapt",
    "alone",
    "filters",
    "generalization_gap",
    "load",
    "read_table",
    "save",
    "solve",
    "tangent_kernel",
]

# Imported on first use, so that `eigensieve --help` loads neither torch nor scikit-learn.
_HOMES = {
    "NaturalGradient": "training.natural_gradient",
    "SieveClassifier": "estimators.classifier",
    "SieveRegressor": "estimators.regressor",
    "adapt": "training.adaptation",
    "alone": "modes.collectives",
    "filters": "modes.filters",
    "generalization_gap": "gap",
    "load": "estimators.model_file",
    "read_table": "tables.reading",
    "save": "estimators.model_file",
    "solve": "training.closed_form",
    "tangent_kernel": "kernel",
}


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'eigensieve' has no attribute {name!r}")
        home = import_module(f"eigensieve.{_HOMES[name]}")
        return home if _HOMES[name].endswith(f".{name}") else getattr(home, name)
