import joblib
import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import eigensieve as es
from samples import classifier, graded, regressor, table

SMALL = {"width": 8, "max_steps": 10, "n_landmarks": 40}
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": "The warm-up is stochastic, so a weight of 2 and a repeated row "
    "agree only on average."
}


@parametrize_with_checks(
    [regressor(**SMALL), classifier(**SMALL)], expected_failed_checks=lambda estimator: EXPECTED_FAILURES
)
def test_estimator_contract(estimator, check):
    check(estimator)


def test_a_pipeline_transforms_the_trusted_rows_when_asked_to():
    (X, y), (X_trusted, y_trusted) = table(150), table(20, seed=1, shift=1)
    X, X_trusted = 100 + 10 * X[["a", "b"]], 100 + 10 * X_trusted[["a", "b"]]
    with sklearn.config_context(enable_metadata_routing=True):
        sieve = regressor().set_fit_request(X_trusted=True, y_trusted=True)
        pipeline = Pipeline([("scale", StandardScaler()), ("sieve", sieve)], transform_input=["X_trusted"])
        predictions = pipeline.fit(X, y, X_trusted=X_trusted, y_trusted=y_trusted).predict(X_trusted)
    scale = StandardScaler().fit(X).transform
    direct = regressor().fit(scale(X), y, scale(X_trusted), y_trusted)
    np.testing.assert_array_equal(predictions, direct.predict(scale(X_trusted)))


@pytest.mark.parametrize("step", [StandardScaler(), FunctionTransformer(np.tanh)], ids=["to arrays", "to frames"])
@pytest.mark.parametrize("routed", [False, True])
def test_a_pipeline_that_would_leave_the_trusted_rows_untransformed_is_refused(step, routed):
    (X, y), (X_trusted, y_trusted) = ((X[["a", "b"]], y) for X, y in (table(50), table(20, seed=1)))
    with sklearn.config_context(enable_metadata_routing=routed):
        sieve = regressor().set_fit_request(X_trusted=True, y_trusted=True) if routed else regressor()
        prefix = "" if routed else "sieve__"
        trusted = {f"{prefix}X_trusted": X_trusted, f"{prefix}y_trusted": y_trusted}
        with pytest.raises(es.InputError, match="transform_input"):
            Pipeline([("step", step), ("sieve", sieve)]).fit(X, y, **trusted)


def test_a_pipeline_s_last_step_is_updated_only_with_transformed_rows():
    (X, y), (X_trusted, y_trusted) = ((X[["a", "b"]], y) for X, y in (table(50), table(20, seed=1)))
    pipeline = Pipeline([("scale", StandardScaler()), ("sieve", regressor(**SMALL))]).fit(X, y)
    with pytest.raises(es.InputError, match=r"pipeline\[:-1\].transform"):
        pipeline[-1].update(X_trusted, y_trusted)
    assert pipeline[-1].update(pipeline[:-1].transform(X_trusted), y_trusted).report_.trusted_rows == 20


def test_a_wrapper_that_would_leave_the_trusted_labels_untransformed_is_refused():
    wrapped, (X_trusted, y_trusted) = TransformedTargetRegressor(regressor(), transformer=StandardScaler()), table(9, 1)
    with pytest.raises(es.InputError, match="not y_trusted"):
        wrapped.fit(*table(50), X_trusted=X_trusted, y_trusted=y_trusted)


def test_grid_search_hands_every_fit_all_the_trusted_rows():
    (X, y), (X_trusted, y_trusted) = table(120), table(20, seed=1)
    search = GridSearchCV(
        classifier(**SMALL),
        {"width": [4, 8]},
        cv=2,
        scoring=lambda model, X, y: model.report_.trusted_rows,
        error_score="raise",
    )
    search.fit(X, graded(y), X_trusted=X_trusted, y_trusted=graded(y_trusted))
    assert list(search.cv_results_["mean_test_score"]) == [20, 20]


def test_clone_forgets_the_fit_and_joblib_keeps_it(tmp_path):
    X, y = table(80)
    model = regressor().fit(X, y)
    assert not hasattr(clone(model), "report_")
    joblib.dump(model, tmp_path / "model.joblib")
    restored = joblib.load(tmp_path / "model.joblib", mmap_mode="r")
    np.testing.assert_array_equal(restored.predict_interval(X), model.predict_interval(X))


def test_threads_can_share_one_model():
    X, y = table(80)
    model = regressor().fit(X, y)
    results = joblib.Parallel(4, prefer="threads")(joblib.delayed(model.predict)(X) for _ in range(12))
    assert all(result == pytest.approx(model.predict(X), abs=1e-12) for result in results)
