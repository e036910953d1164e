"""scikit-learn's wrappers transform the training rows, and pass the trusted rows on as they are.

Nothing in the arguments shows that, and no hook tells an estimator what it is inside. So this looks at the callers.
"""

import inspect
from collections.abc import Iterator
from typing import Any

from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline

from eigensieve.errors import InputError


def check_wrappers(X_trusted: Any, y_trusted: Any) -> bool:
    """Refuses trusted rows that a wrapper left untransformed. Returns whether a Pipeline transformed the columns."""
    is_transformed = False
    for wrapper, passed_on in _wrappers():
        if isinstance(wrapper, TransformedTargetRegressor):
            if id(y_trusted) in passed_on and (wrapper.transformer is not None or wrapper.func is not None):
                raise InputError(
                    "TransformedTargetRegressor transforms the training labels and not y_trusted, so the two would "
                    "not match. Fit the regressor on its own: its target_scale already tries the logarithm."
                )
        elif any(step not in (None, "passthrough") for _, step in wrapper.steps[:-1]):
            is_transformed = True
            if id(X_trusted) in passed_on and "X_trusted" not in (wrapper.transform_input or ()):
                raise InputError(
                    "The Pipeline transforms the training rows and not X_trusted, so the two would not match. Turn on "
                    "metadata routing, call set_fit_request(X_trusted=True, y_trusted=True) on this estimator, and "
                    "give the Pipeline transform_input=['X_trusted']."
                )
    return is_transformed


def _wrappers() -> Iterator[tuple[Any, set[int]]]:
    """Each wrapper that is being fitted, with the identities of the keyword arguments that it was given."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name in ("fit", "fit_predict"):
            call = inspect.getargvalues(frame)
            if isinstance(wrapper := call.locals.get("self"), Pipeline | TransformedTargetRegressor) and call.keywords:
                yield wrapper, {id(value) for value in call.locals[call.keywords].values() if value is not None}
        frame = frame.f_back
