import json

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from scipy.stats import skew
from sklearn import decomposition, preprocessing

from kmx.errors import KmxError
from kmx.preprocessing import Pipeline, fit_pipeline, get_transformer_class, list_transformer_names
from kmx.records import Dataset


def make_dataset(X, names=(), **categories):
    X = np.asarray(X, dtype=float)
    names = tuple(names) or tuple(f"v{j}" for j in range(X.shape[1]))
    return Dataset("t", X, feature_names=names, categories={names.index(n): v for n, v in categories.items()})


@pytest.fixture
def mixed():
    random = np.random.RandomState(0)
    kind = random.randint(3, size=400)
    columns = {
        "age": 40 + 10 * kind + 4 * random.normal(size=400),
        "spend": 100 * np.exp(1.3 * random.normal(size=400)),
        "rare": random.uniform(size=400) < 0.02,
        "same": np.full(400, 7),
        "kind": kind,
        "coin": random.randint(2, size=400),
    }
    X = np.column_stack(list(columns.values())).astype(float)
    X[:5, 0] = X[5:8, 4] = np.nan
    return make_dataset(X, columns, kind=("a", "b", "c"), coin=("heads", "tails"))


@pytest.mark.parametrize(
    ("scale", "reference_scaler"),
    [
        ("zscore", preprocessing.scale),
        ("minmax", preprocessing.minmax_scale),
        ("robust", preprocessing.robust_scale),
    ],
)
@pytest.mark.parametrize("unit", [1, 1e-170, 1e170])
def test_scalers_match_scikit_learn_at_any_magnitude(scale, reference_scaler, unit):
    X = np.random.RandomState(0).gamma(2, size=(50, 3))
    pipeline, transformed = fit_pipeline(make_dataset(X * unit), scale)
    assert pytest.approx(reference_scaler(X)) == transformed.X
    assert pipeline.inverse_transform(transformed.X) / unit == pytest.approx(X)


def test_log_scaler_preserves_ratios_and_accepts_nonpositive_values():
    X = [[5, 0, -9], [50, 1, 0], [500, 9, 9]]
    pipeline, transformed = fit_pipeline(make_dataset(X), "log")
    assert pytest.approx(np.log([[1, 1, 0.5], [10, 2, 1], [100, 10, 2]])) == transformed.X
    assert pipeline.inverse_transform(transformed.X) == pytest.approx(np.array(X))


@pytest.mark.parametrize(("missing", "value"), [("median", 2), ("mean", 4)])
def test_missing_values_are_imputed_and_counted(missing, value):
    pipeline, transformed = fit_pipeline(make_dataset([[1], [np.nan], [2], [9]], ["size"]), missing=missing)
    assert transformed.X[:, 0].tolist() == [1, value, 2, 9]
    assert pipeline.descriptions == [f"Imputed 1 missing value in size with the {missing}."]


def test_one_hot_levels_are_equidistant_and_missing_level_is_their_mean():
    transformed = fit_pipeline(make_dataset([[0], [1], [2], [np.nan]], ["kind"], kind=("a", "b", "c")))[1]
    assert pdist(transformed.X[:3]) == pytest.approx(1)
    assert transformed.X[3] == pytest.approx(transformed.X[:3].mean(axis=0))
    assert transformed.feature_names == ("kind: a", "kind: b", "kind: c")


@pytest.mark.parametrize("params", [{"n_components": 2}, {"n_components": 0.9, "whiten": True}])
def test_pca_matches_scikit_learn(params):
    random = np.random.RandomState(0)
    X = random.normal(size=(80, 6)) @ random.normal(size=(6, 6))
    transformed = fit_pipeline(make_dataset(X), steps=[get_transformer_class("pca")(**params)])[1]
    assert pytest.approx(decomposition.PCA(**params).fit_transform(X)) == transformed.X
    with pytest.raises(KmxError, match="at most 6"):
        fit_pipeline(make_dataset(X), steps=[get_transformer_class("pca")(7)])


@pytest.mark.parametrize("name", sorted({*list_transformer_names()} - {"counts", "image", "series"}))
def test_transformer_round_trips_state_and_does_not_modify_input(name, mixed):
    mixed.X.flags.writeable = False
    pipeline, transformed = fit_pipeline(mixed, missing="median", steps=[get_transformer_class(name)()])
    loaded = Pipeline.from_documents(json.loads(json.dumps(pipeline.to_documents(), allow_nan=False)))
    assert (loaded.transform(mixed).X == transformed.X).all()
    assert loaded.descriptions == pipeline.descriptions


def test_auto_standardizes_log_scales_and_weights_discrete_features(mixed):
    pipeline, transformed = fit_pipeline(mixed, "auto")
    deviations = dict(zip(transformed.feature_names, transformed.X.std(axis=0), strict=True))
    assert (deviations["age"], deviations["spend"], deviations["same"]) == pytest.approx((1, 1, 0), abs=0.05)
    assert abs(skew(transformed.X[:, 1])) < 0.6
    assert max(deviations["rare"], deviations["coin: tails"]) < 0.25 < 0.6 < deviations["kind: a"]
    assert "logarithms of spend" in pipeline.descriptions[1]
    assert (
        Pipeline.from_documents(json.loads(json.dumps(pipeline.to_documents()))).transform(mixed).X == transformed.X
    ).all()


def test_auto_is_bitwise_invariant_to_row_order(mixed):
    reversed_rows = Dataset("t", mixed.X[::-1], feature_names=mixed.feature_names, categories=mixed.categories)
    assert (fit_pipeline(reversed_rows, "auto")[1].X[::-1] == fit_pipeline(mixed, "auto")[1].X).all()


def test_auto_leaves_coordinates_and_pixels_unscaled():
    random = np.random.RandomState(0)
    coordinates = make_dataset(random.normal(size=(100, 2)) * [1, 30], ["Latitude", "lon"])
    pixels = make_dataset(random.binomial(16, random.uniform(0.2, 0.8, 64), (100, 64)))
    for dataset in (coordinates, pixels):
        assert (fit_pipeline(dataset, "auto")[1].X == dataset.X).all()


def test_auto_standardizes_one_wide_column_among_ordinal_ones():
    random = np.random.RandomState(0)
    X = np.column_stack([random.randint(1, 7, (300, 25)), random.uniform(18, 80, 300)])
    assert fit_pipeline(make_dataset(X), "auto")[1].X.std(axis=0) == pytest.approx(1, abs=0.05)


def test_auto_scale_is_robust_to_an_extreme_value():
    X = np.random.RandomState(0).normal(size=(400, 4)) * [1, 10, 100, 1000]
    X[0, 0] = 1e9
    transformed = fit_pipeline(make_dataset(X), "auto")[1].X
    assert transformed[1:].std(axis=0) == pytest.approx(1, abs=0.05)
    assert 4 < transformed[0, 0] < 30


def test_auto_rescales_tiny_values_preserving_distance_ratios():
    X = np.random.RandomState(0).normal(size=(30, 3))
    distances = pdist(fit_pipeline(make_dataset(X * 1e-170), "auto")[1].X)
    assert distances / distances[0] == pytest.approx(pdist(X) / pdist(X)[0])
