"""Fit on plenty of slightly wrong rows and a few trusted ones, with an honest error estimate."""

from importlib import import_module
from typing import TYPE_CHECKING

from eigensieve.errors import InputError as InputError

if TYPE_CHECKING:
    from eigensieve import filters as filters
    from eigensieve.adaptation.adapt import adapt as adapt
    from eigensieve.estimators.corrected import CorrectedClassifier as CorrectedClassifier
    from eigensieve.estimators.corrected import CorrectedRegressor as CorrectedRegressor
    from eigensieve.estimators.sieve import SieveClassifier as SieveClassifier
    from eigensieve.estimators.sieve import SieveRegressor as SieveRegressor
    from eigensieve.gap.choice import generalization_gap as generalization_gap
    from eigensieve.kernel.tangent import tangent_kernel as tangent_kernel
    from eigensieve.linearized import LinearizedModel as LinearizedModel
    from eigensieve.modes.top import top_modes as top_modes
    from eigensieve.optim.closed_form import solve as solve
    from eigensieve.optim.natural_gradient import NaturalGradient as NaturalGradient
    from eigensieve.parallel.group import alone as alone
    from eigensieve.reading.read import read_table as read_table
    from eigensieve.saving import load as load
    from eigensieve.saving import save as save

    __version__: str

# Imported on first use, so that `eigensieve --help` loads neither torch nor scikit-learn.
_HOMES = {
    "CorrectedClassifier": "estimators.corrected",
    "CorrectedRegressor": "estimators.corrected",
    "LinearizedModel": "linearized",
    "NaturalGradient": "optim.natural_gradient",
    "SieveClassifier": "estimators.sieve",
    "SieveRegressor": "estimators.sieve",
    "adapt": "adaptation.adapt",
    "alone": "parallel.group",
    "generalization_gap": "gap.choice",
    "load": "saving",
    "read_table": "reading.read",
    "save": "saving",
    "solve": "optim.closed_form",
    "tangent_kernel": "kernel.tangent",
    "top_modes": "modes.top",
}

if not TYPE_CHECKING:
    __all__ = sorted([*_HOMES, "InputError", "filters"])

    def __dir__() -> list[str]:
        return list(__all__)

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return import_module("importlib.metadata").version("eigensieve")
        if name == "filters":
            return import_module("eigensieve.filters")
        if name not in _HOMES:
            raise AttributeError(f"module 'eigensieve' has no attribute {name!r}")
        return getattr(import_module(f"eigensieve.{_HOMES[name]}"), name)
