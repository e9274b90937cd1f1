"""What `scale="auto"` does with images, series, counts, missing values and unrelated columns."""

import json

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from sklearn.datasets import load_breast_cancer, load_digits, make_blobs
from sklearn.metrics import adjusted_rand_score

import kmx
from kmx.preprocessing import Pipeline, fit_pipeline, get_transformer_class
from kmx.records import Dataset


def generate_images():
    rng, images = np.random.RandomState(0), np.zeros((90, 16, 20))
    for image, kind in zip(images, np.arange(90) % 2, strict=True):
        (image if kind else image.T)[rng.randint(4, 12)] = rng.uniform(1, 5)
    return gaussian_filter(images, (0, 1, 1)).reshape(90, -1), np.arange(90) % 2


def generate_shifted_series():
    rng, labels = np.random.RandomState(0), np.arange(120) % 2
    phases = np.linspace(0, 1, 100) * np.where(labels, 3, 7)[:, None] + rng.uniform(size=(120, 1))
    return np.sin(2 * np.pi * phases) + 0.1 * rng.normal(size=phases.shape), labels


def generate_counts():
    rng, labels = np.random.RandomState(0), np.arange(150) % 3
    return rng.poisson(rng.gamma(0.5, 2, (3, 300))[labels] * rng.lognormal(0, 0.7, (150, 1))).astype(float), labels


GENERATORS = {"image": generate_images, "series": generate_shifted_series, "counts": generate_counts}


@pytest.mark.parametrize("name", GENERATORS)
def test_representation_is_selected_and_round_trips(name):
    dataset = Dataset("", GENERATORS[name]()[0])
    dataset.X.flags.writeable = False
    pipeline, transformed = fit_pipeline(dataset, "auto")
    documents = json.loads(json.dumps(pipeline.to_documents(), allow_nan=False))
    assert [document["step"] for document in documents] == ["impute", name]
    assert (Pipeline.from_documents(documents).transform(dataset).X == transformed.X).all()


@pytest.mark.parametrize("name", GENERATORS)
def test_representation_recovers_clusters_and_assigns_rows(name):
    X, labels_true = GENERATORS[name]()
    result = kmx.cluster(X, labels_true.max() + 1, quick=True)
    assert adjusted_rand_score(labels_true, result.labels) > 0.95
    assert result.assign(X[:5])["cluster"].tolist() == result.labels[:5].tolist()


def test_image_width_is_found_in_real_digits():
    assert "8 x 8 pixels" in fit_pipeline(Dataset("", load_digits().data), "auto")[0].descriptions[0]


def test_ordinary_wide_tables_keep_their_columns():
    rng = np.random.RandomState(0)
    questionnaire = (rng.normal(size=(200, 6)).repeat(5, axis=1) + rng.normal(size=(200, 30))).round()
    for X in (load_breast_cancer().data, rng.normal(size=(100, 256)), questionnaire, rng.randint(5, size=(100, 150))):
        assert fit_pipeline(Dataset("", X.astype(float)), "auto")[0].to_documents()[-1]["step"] == "auto"


@pytest.mark.parametrize("name", GENERATORS)
def test_step_rejects_unsuitable_columns(name):
    with pytest.raises(kmx.KmxError, match=f"The step '{name}' requires"):
        fit_pipeline(Dataset("", -np.ones((20, 5))), steps=[get_transformer_class(name)()])


def test_missing_values_are_imputed_within_their_cluster():
    X, _ = make_blobs(600, 6, centers=4, center_box=(-40, 40), random_state=0)
    is_missing = np.random.RandomState(0).uniform(size=X.shape) < 0.1
    imputed = fit_pipeline(Dataset("", np.where(is_missing, np.nan, X)), missing="nearest")[1].X
    assert (imputed[~is_missing] == X[~is_missing]).all()
    assert np.quantile(np.abs(imputed - X)[is_missing], 0.97) < 4


def test_imputation_adds_no_level_to_a_rating():
    X = np.random.RandomState(0).randint(1, 6, (300, 4)).astype(float)
    X[::7, 0] = np.nan
    assert set(fit_pipeline(Dataset("", X), missing="nearest")[1].X[:, 0]) == {1, 2, 3, 4, 5}


def test_unrelated_columns_get_little_weight_only_beside_evident_clusters():
    rng = np.random.RandomState(0)
    noise = rng.normal(size=(300, 4)) * [1, 10, 100, 1000]
    clustered = 10 * (np.arange(300) % 3)[:, None] + rng.normal(size=(300, 2))
    deviations = fit_pipeline(Dataset("", np.hstack([clustered, noise])), "auto")[1].X.std(axis=0)
    assert deviations == pytest.approx([1, 1, 0.05, 0.05, 0.05, 0.05], rel=0.05)
    assert fit_pipeline(Dataset("", noise), "auto")[1].X.std(axis=0) == pytest.approx(1, rel=0.05)


def test_copies_of_a_column_share_one_weight():
    X = np.random.RandomState(0).normal(size=(200, 2)) * [1, 100]
    variances = fit_pipeline(Dataset("", np.column_stack([X, 1.8 * X[:, 0] + 32])), "auto")[1].X.var(axis=0)
    assert variances == pytest.approx([0.5, 1, 0.5], rel=0.05)
