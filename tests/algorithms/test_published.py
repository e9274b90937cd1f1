from collections import Counter
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_iris, make_blobs

import kmx
from kmx.algorithms import list_algorithm_names, load_algorithm_class
from kmx.algorithms._kmeans.seeding import initialize_centers
from kmx.fitting import Method, resolve_reference
from kmx.numeric.assignment.points import Points
from kmx.numeric.random_stream import RandomStream

IRIS = load_iris().data
NAMES = [name for name in list_algorithm_names() if load_algorithm_class(name).tags.published_params]


def build_method(use, **params):
    return Method(resolve_reference(use, Path()), params)


@pytest.mark.parametrize("weights", [np.ones(4), np.array([1.0, 3, 2, 1])])
def test_2007_seeding_samples_in_proportion_to_squared_distance(weights):
    values, n_draws = np.array([0.0, 1, 3, 7]), 6000
    points = Points(values[:, None], weights)
    counts = Counter(
        tuple(initialize_centers(points, 3, "k-means++2007", RandomStream(seed))[:, 0]) for seed in range(n_draws)
    )
    for order in permutations(range(4), 3):
        probability = weights[order[0]] / weights.sum()
        for step in (1, 2):
            masses = weights * ((values[:, None] - values[list(order[:step])]) ** 2).min(axis=1)
            probability *= masses[order[step]] / masses.sum()
        expected = n_draws * probability
        assert abs(counts[tuple(values[list(order)])] - expected) < 4 * np.sqrt(expected) + 1


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_published_equals_its_explicit_parameters(name):
    cls = getattr(kmx, load_algorithm_class(name).__name__)
    defaults = cls().get_params()
    shared = {key: value for key, value in {"random_state": 3, "n_clusters": 5}.items() if key in defaults}
    published, explicit = cls(published=True, **shared).fit(IRIS), cls(**cls.tags.published_params, **shared).fit(IRIS)
    np.testing.assert_array_equal(published.labels_, explicit.labels_)
    assert published.diagnostics() == explicit.diagnostics()


@pytest.mark.parametrize("name", NAMES)
def test_defaults_declare_departures_that_published_removes(name):
    required = {"threshold": 1.0} if name == "ant-kmeans" else {}
    assert "set published: true" in build_method(name, **required).describe_departures(name)
    assert build_method(name, published=True, **required).describe_departures(name) == ""


def test_departures_follow_the_parameters():
    assert build_method("svd-sap", published=True, damping=0.7).describe_departures("Mine") == (
        "Mine departs from Wang et al. 2014: it uses a constant damping."
    )
    assert build_method("kmeans", init="random").list_departures() == []
    assert build_method("kmeans", init=[[0], [1]]).list_departures() == []
    assert build_method("adaptive-sa-kmeans", link_distance=1.0).list_departures() == []
    assert build_method("sklearn.cluster.KMeans").list_departures() == []


def test_explicit_default_that_published_would_replace_is_rejected():
    ((name, error),) = build_method("svd-sap", published=True, center=True).validate_params()
    assert (name, error.problem) == ("center", "published replaces center=True with False.")
    assert build_method("sa-kmeans", published=True, cooling=0.9).validate_params() == []


def test_published_svd_sap_does_not_center_glass():
    variants = {"default": {}, "published": {"published": True}}
    algorithms = [{"name": k, "use": "svd-sap", "params": {"n_clusters": 6, **v}} for k, v in variants.items()]
    runs = kmx.run({"seeds": 1, "datasets": ["glass"], "algorithms": algorithms, "metrics": ["accuracy"]}).runs
    assert runs["accuracy"].round(2).tolist() == [0.54, 0.36]


def test_published_ants_recover_separated_blobs():
    X, y = make_blobs(60, centers=[[0, 0], [20, 0], [0, 20]], random_state=0)
    assert kmx.metrics.ari(y, kmx.AntKMeans(published=True, threshold=8.0, random_state=0).fit_predict(X)) > 0.5
