"""Fit on plenty of slightly wrong rows and a few trusted ones, with an honest error estimate."""

from importlib import import_module
from typing import TYPE_CHECKING

from eigensieve.errors import InputError

if TYPE_CHECKING:
    from eigensieve import filters
    from eigensieve.estimators.classifier import SieveClassifier
    from eigensieve.estimators.model_file import load, save
    from eigensieve.estimators.regressor import SieveRegressor
    from eigensieve.gap.choice import generalization_gap
    from eigensieve.kernel.tangent import tangent_kernel
    from eigensieve.modes.collectives import alone
    from eigensieve.tables.reading import read_table
    from eigensieve.training.adaptation import adapt
    from eigensieve.training.closed_form import solve
    from eigensieve.training.linearized import LinearizedModel
    from eigensieve.training.natural_gradient import NaturalGradient

    __version__: str

__all__ = [
    "InputError",
    "LinearizedModel",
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
    "LinearizedModel": "training.linearized",
    "NaturalGradient": "training.natural_gradient",
    "SieveClassifier": "estimators.classifier",
    "SieveRegressor": "estimators.regressor",
    "adapt": "training.adaptation",
    "alone": "modes.collectives",
    "generalization_gap": "gap.choice",
    "load": "estimators.model_file",
    "read_table": "tables.reading",
    "save": "estimators.model_file",
    "solve": "training.closed_form",
    "tangent_kernel": "kernel.tangent",
}


def __dir__() -> list[str]:
    return list(__all__)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return import_module("importlib.metadata").version("eigensieve")
        if name == "filters":
            return import_module("eigensieve.filters")
        if name not in _HOMES:
            raise AttributeError(f"module 'eigensieve' has no attribute {name!r}")
        return getattr(import_module(f"eigensieve.{_HOMES[name]}"), name)
