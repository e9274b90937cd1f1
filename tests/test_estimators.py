import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from sklearn.utils.validation import has_fit_parameter

import kmx
from kmx.algorithms import list_algorithm_names, load_algorithm_class

ESTIMATORS = [getattr(kmx, load_algorithm_class(name).__name__) for name in list_algorithm_names()]


def build_for_checks(cls):
    # The sample_weight checks fit four distinct rows, so scikit-learn also checks its KMeans with n_clusters=2.
    return cls(n_clusters=2) if has_fit_parameter(cls, "sample_weight") else cls()


def get_expected_failures(_):
    return {
        "check_sample_weight_equivalence_on_dense_data": "It shuffles the rows, and so changes the random "
        "initialization. scikit-learn's KMeans fails it too."
    }


@parametrize_with_checks([build_for_checks(cls) for cls in ESTIMATORS], expected_failed_checks=get_expected_failures)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.fixture(params=ESTIMATORS)
def model(request):
    model = kmx.OPTICS(min_cluster_size=0.25, xi=0.3) if request.param is kmx.OPTICS else request.param()
    if "random_state" in model.get_params():
        model.set_params(random_state=0)
    return model.set_params(n_clusters=3) if "n_clusters" in model.get_params() else model


@pytest.fixture(scope="module")
def blobs():
    X, y = make_blobs(150, centers=[[0, 0], [12, 0], [0, 12]], random_state=1)
    return X.astype(np.float32).astype(float), y


def test_pipeline_recovers_separated_blobs(model, blobs):
    X, y = blobs
    pipeline = make_pipeline(StandardScaler(), model).fit(pd.DataFrame(X, columns=["a", "b"]))
    assert adjusted_rand_score(y, pipeline.predict(pd.DataFrame(X, columns=["a", "b"]))) == 1
    assert getattr(model, "converged_", True)
    assert getattr(model, "cluster_centers_", np.empty((3, 2))).shape == (3, 2)


def test_labels_are_independent_of_input_type_and_input_is_not_modified(model, blobs):
    X = blobs[0]
    read_only = X.copy()
    read_only.flags.writeable = False
    expected = clone(model).fit_predict(X.copy())
    for data in (X.copy(), read_only, X.astype(np.float32), np.asfortranarray(X), pd.DataFrame(X), X.tolist()):
        np.testing.assert_array_equal(clone(model).fit_predict(data), expected)
        np.testing.assert_array_equal(data, X)


def test_pickle_round_trip_preserves_predictions(model, blobs):
    X = blobs[0]
    copy = pickle.loads(pickle.dumps(model.fit(X)))
    np.testing.assert_array_equal(copy.predict(X + 0.5), model.predict(X + 0.5))


def test_fit_is_translation_invariant(model, cases):
    near, far = (pd.read_csv(cases / f"{name}.csv")[["x", "y"]] for name in ("three_groups", "large_offset"))
    first, second = clone(model).fit(near), clone(model).fit(far)
    np.testing.assert_array_equal(first.labels_, second.labels_)
    np.testing.assert_array_equal(first.predict(near), second.predict(far))
    if hasattr(first, "cluster_centers_"):
        np.testing.assert_allclose(first.cluster_centers_, second.cluster_centers_ - 1.7e9, atol=1e-5)


def test_invalid_parameter_error_names_expected_and_received_values(model, blobs):
    name = next(name for name in ("random_state", "n_clusters", "max_iter", "min_samples") if hasattr(model, name))
    with pytest.raises(ValueError, match=rf"{name} must be an integer ≥ [0-2].*; got -1\."):
        model.set_params(**{name: -1}).fit(blobs[0])


def test_unconverged_fit_emits_convergence_warning(blobs):
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        assert not kmx.AffinityPropagation(max_iter=2).fit(blobs[0]).converged_


def test_diagnostics_require_a_fit(model):
    with pytest.raises(NotFittedError):
        model.diagnostics()
