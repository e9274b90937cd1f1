import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from kmx import metrics
from kmx.errors import KmxError
from kmx.metrics.registry import METRICS, find_metric
from kmx.metrics.scoring import compute_scores, describe_noise_handling, select_default_metrics
from kmx.records import Dataset

X = np.array([[0.0], [1], [2], [10], [11], [12], [30]])
TRUTH = np.array([0, 0, 0, 1, 1, 1, -1])
PLANTED = Dataset("planted", X, TRUTH)


def score_by_name(dataset, labels, names):
    return compute_scores(dataset, labels, [find_metric(name) for name in names.split()])


def test_every_computed_metric_equals_its_public_function():
    random = np.random.RandomState(0)
    X, truth, labels = random.normal(size=(60, 3)), random.randint(3, size=60), random.randint(5, size=60)
    scores = compute_scores(Dataset("noise", X, truth), labels, pickle.loads(pickle.dumps([*METRICS.values()])))
    sizes = np.bincount(labels)
    assert scores == {
        **{
            name: getattr(metrics, name)(X, labels)
            for name in ("compactness", "sse", "silhouette", "calinski_harabasz", "davies_bouldin", "dunn")
        },
        **{
            name: getattr(metrics, name)(truth, labels)
            for name in (
                "accuracy",
                "nca",
                "psi",
                "purity",
                "ari",
                "nmi",
                "ami",
                "rand",
                "fmi",
                "v_measure",
                "f_measure",
            )
        },
        "centroid_index": metrics.centroid_index(X, truth, labels),
        "recovered": 0,
        "n_clusters": 5,
        "k_error": 2,
        "n_outliers": 0,
        "smallest_cluster": sizes.min(),
        "largest_cluster": sizes.max(),
    }
    assert {type(value) for value in scores.values()} == {float}


def test_study_noise_policy_applies_only_to_external_metrics():
    labels = [4, 4, -1, 9, 9, 9, -1]
    for noise, accuracy in {"group": 5 / 6, "singletons": 5 / 6, "nearest": 1, "exclude": 1}.items():
        requested = [find_metric(name, noise=noise) for name in ("accuracy", "sse")]
        assert compute_scores(PLANTED, labels, requested) == {"accuracy": accuracy, "sse": 274.75}
        assert f"noise: {noise}" in describe_noise_handling(requested)


def test_noise_policy_and_params_change_the_cache_key():
    variants = [
        find_metric("nmi"),
        find_metric("nmi", noise="exclude"),
        find_metric("nmi", {"average_method": "max"}),
    ]
    assert len({metric.cache_key for metric in variants}) == 3
    assert find_metric("nmi", {"noise": "exclude"}) == variants[1]
    with pytest.raises(KmxError, match="Did you mean 'average_method'"):
        find_metric("nmi", {"average": "max"})


def test_default_metrics_depend_on_available_inputs():
    def get_default_names(dataset):
        return {metric.name for metric in select_default_metrics(dataset)}

    internal, external = (
        get_default_names(Dataset("rows", X)),
        get_default_names(Dataset("matrix", X @ X.T, TRUTH, pairwise=True)),
    )
    assert {"silhouette", "sse"} < internal and {"ari", "fmi"} < external and not internal & external
    assert get_default_names(PLANTED) == internal | external


def test_internal_metrics_assign_outliers_to_nearest_cluster():
    names = "sse silhouette compactness centroid_index"
    assert score_by_name(PLANTED, [4, 4, -1, 9, 9, 9, -1], names) == score_by_name(
        PLANTED, [4, 4, 4, 9, 9, 9, 9], names
    )


def test_inlier_metrics_and_sizes_exclude_outliers():
    scores = score_by_name(
        PLANTED, [4, 4, -1, 9, 9, 9, -1], "sse_inliers n_clusters n_outliers largest_cluster k_error"
    )
    assert scores == {
        "sse_inliers": 2.5,
        "n_clusters": 2,
        "n_outliers": 2,
        "largest_cluster": 3,
        "k_error": 0,
    }


def test_external_metrics_exclude_rows_without_a_class():
    assert set(score_by_name(PLANTED, [0, 0, 0, 1, 1, 1, 2], "accuracy ari nmi recovered").values()) == {1}


def test_nearest_policy_is_exact_at_a_large_offset_and_does_not_modify_labels():
    labels = np.array([4, 4, -1, 9, 9, 9, -1])
    assert metrics.recovered([4, 4, 4, 9, 9, 9, 9], labels, noise="nearest", X=X + 1.7e12) == 1
    assert labels[2] == -1


@pytest.mark.parametrize(("column", "reason"), [("one", "only one cluster"), ("each", "cluster of its own")])
def test_undefined_metric_returns_reason_without_affecting_others(cases, column, reason):
    table = pd.read_csv(cases / "sil_undefined.csv")
    scores = score_by_name(Dataset("line", table[["x"]].to_numpy(float)), table[column], "silhouette ari n_clusters")
    assert reason in scores["silhouette"]
    assert "no true labels" in scores["ari"]
    assert scores["n_clusters"] == table[column].nunique()


def test_a_run_with_only_outliers_has_no_clusters_to_score():
    scores = score_by_name(PLANTED, [-1] * 7, "n_clusters sse ari ari_inliers smallest_cluster")
    assert scores.pop("n_clusters") == scores.pop("ari") == 0
    assert set(scores.values()) == {"Every row is an outlier."}


def test_similarity_matrix_supports_only_external_metrics():
    matrix = Dataset("matrix", -np.abs(X - X.T), TRUTH, pairwise=True)
    scores = score_by_name(matrix, [0, 0, 0, 1, 1, 1, 1], "ari silhouette centroid_index")
    assert scores.pop("ari") == 1
    assert set(scores.values()) == {"A similarity matrix has no coordinates."}


@pytest.mark.parametrize(
    ("name", "suggestion"),
    [("silouette", "silhouette"), ("sse_inlier", "sse_inliers"), ("ARI", "ari")],
)
def test_unknown_metric_error_suggests_a_name(name, suggestion):
    with pytest.raises(KmxError, match=f"Did you mean '{suggestion}'"):
        find_metric(name)


def test_import_does_not_load_sklearn_pandas_or_scipy_sparse():
    code = "import sys, kmx.metrics; print({'sklearn', 'pandas', 'scipy.sparse'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
