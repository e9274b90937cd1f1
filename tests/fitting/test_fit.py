"""Fitting and scoring a Method."""

import numpy as np
import pytest
from sklearn import cluster, mixture
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score, fbeta_score
from sklearn.random_projection import GaussianRandomProjection

from kmx.errors import KmxError
from kmx.fitting import (
    Method,
    MissingClusterCountError,
    fit_method,
    load_function,
    metric_requires_labels_true,
    resolve_reference,
    resolve_step,
    score_fit,
    wrap_labels,
)
from kmx.records import Curve, Dataset, Metric, TransformerSpec

IRIS = Dataset("iris", *load_iris(return_X_y=True))
X = IRIS.X


@pytest.fixture
def method(tmp_path):
    def build_method(use, text=None, steps=(), **params):
        if text:
            (tmp_path / "mine.py").write_text(text)
        resolved = tuple(TransformerSpec(resolve_step(name, tmp_path), values) for name, values in steps)
        return Method(resolve_reference(use, tmp_path), params, resolved)

    return build_method


def fit_labels(method, seed=0):
    return fit_method(method, IRIS, seed).outcome.labels


@pytest.mark.parametrize(
    ("use", "params", "added"),
    [
        ("kmeans", {}, {"n_clusters": 3}),
        ("kmeans", {"n_clusters": 5}, {}),
        ("kmeans", {"init": [[0] * 4, [1] * 4]}, {"n_clusters": 2}),
        ("sklearn.cluster.KMeans", {}, {"n_clusters": 3}),
        ("sklearn.cluster.Birch", {"n_clusters": None}, {}),
        ("gmm", {}, {"n_components": 3}),
        ("spectral", {"n_components": 5}, {"n_clusters": 3}),
        ("ward", {"distance_threshold": 9}, {"n_clusters": None}),
        ("ap", {}, {}),
        ("auto", {}, {}),
        ("hdbscan", {}, {}),
    ],
)
def test_class_count_is_bound_only_if_required(method, use, params, added):
    assert method(use, **params).bind_to_dataset(IRIS).params == params | added
    if 3 in added.values():
        with pytest.raises(MissingClusterCountError, match="needs the number of clusters"):
            method(use, **params).bind_to_dataset(Dataset("rows", X))


def test_ambiguous_count_parameter_is_bound_only_if_declared(method):
    text = """\
class Neighbors:
    def __init__(self, k=10): ...
    def fit(self, X): ...
class Declared(Neighbors):
    count_parameter = "k"
class Required(Neighbors):
    def __init__(self, n_clusters): ...
class Finder(Neighbors):
    def __init__(self, n_clusters=None): ...
"""
    expected = {"Neighbors": {}, "Declared": {"k": 3}, "Required": {"n_clusters": 3}, "Finder": {}}
    for name, params in expected.items():
        custom = method(f"mine.py:{name}", text)
        assert (custom.bind_to_dataset(IRIS).params, custom.validate_params()) == (params, [])


@pytest.mark.parametrize(
    ("use", "params", "converged"),
    [
        ("kmeans", {"max_iter": 1}, False),
        ("sklearn.cluster.KMeans", {"max_iter": 1}, False),
        ("sklearn.cluster.KMeans", {}, True),
        ("sklearn.cluster.MeanShift", {"max_iter": 1, "bin_seeding": True}, False),
        ("sklearn.cluster.AffinityPropagation", {"max_iter": 3}, False),
        ("gmm", {"max_iter": 1}, False),
        ("ward", {}, None),
    ],
)
def test_convergence_is_inferred_for_any_clusterer(method, use, params, converged):
    assert fit_method(method(use, **params), IRIS, 0).outcome.converged is converged


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_aliases_match_sklearn_classes(method):
    expected = {
        "birch": cluster.Birch(n_clusters=3),
        "minibatch-kmeans": cluster.MiniBatchKMeans(3, random_state=4),
        "gmm": mixture.GaussianMixture(3, random_state=4),
        "spectral": cluster.SpectralClustering(3, random_state=4),
        "dbscan": cluster.DBSCAN(),
        "hdbscan": cluster.HDBSCAN(),
    }
    for name, model in expected.items():
        assert fit_labels(method(name), 4).tolist() == model.fit_predict(X).tolist()
        assert method(name).uses_seed(100) == (name in ("gmm", "spectral", "minibatch-kmeans"))
    assert method("ward").deviating_params == {}
    assert method("ward", linkage="single").deviating_params == {"linkage": "single"}


@pytest.mark.parametrize("name", ["ward", "gmm", "spectral", "dbscan", "hdbscan", "birch", "minibatch-kmeans"])
def test_aliases_handle_large_offset_and_reject_tiny_scale(method, name):
    y = np.arange(90) % 3
    rows = np.eye(20)[y] + np.random.RandomState(0).normal(0, 0.05, (90, 20))
    alias = method(name, **{"covariance_type": "diag"} if name == "gmm" else {})
    for shifted in (rows + 1.7e9, np.column_stack([rows, np.full(90, 1.7e18)])):
        fit = fit_method(alias, Dataset("shifted", shifted, y), 0)
        outcome = fit.outcome
        if hasattr(fit.model, "predict"):
            assert adjusted_rand_score(y, fit.model.predict(shifted)) == 1
        assert adjusted_rand_score(y, outcome.labels) == 1
        if name == "gmm":
            assert outcome.centers[outcome.labels[0]] == pytest.approx(shifted[y == 0].mean(axis=0), rel=1e-12)
    with pytest.raises(KmxError, match="too little to square"):
        fit_method(alias, Dataset("tiny", rows * 1e-170, y), 0)


@pytest.mark.parametrize(
    "constructor",
    [
        "(self, random_seed=0): self.seed = random_seed",
        "(self, rng=None): self.seed = np.random.default_rng(rng or 0).integers(99)",
        "(self, **options): self.seed = options.get('seed', 0)",
        "(self, **options): self.seed = options.get('random_state', 0)",
        "(self, **options): self.seed = KMeans(**options).random_state",
        "(self, **options): self.seed = (lambda seed=0: seed)(**options)",
    ],
)
def test_seed_is_passed_under_standard_names(method, constructor):
    text = f"""\
import numpy as np
from sklearn.cluster import KMeans
class Mine:
    def __init__{constructor}
    def fit_predict(self, X): return np.random.RandomState(self.seed).randint(3, size=len(X))
"""
    first, second, repeated = (fit_labels(method("mine.py:Mine", text), seed).tolist() for seed in (1, 2, 1))
    assert first == repeated != second


@pytest.mark.parametrize(
    ("constructor", "fit", "seed"),
    [
        ("randomState=0", "", "self.given['randomState']"),
        ("seed_value=None", "", "self.given['seed_value']"),
        ("random_state=None, init_seed=0", "", "self.given['init_seed']"),
        ("", "random_state=0", "random_state"),
    ],
)
def test_seed_is_passed_to_nonstandard_seed_parameters(method, constructor, fit, seed):
    text = f"""\
import numpy as np
class Mine:
    def __init__(self, n_seed=5, seeds=None, fix_seed=True, data_seed=0, {constructor}): self.given = locals()
    def fit_predict(self, X, {fit}):
        assert [*map(self.given.get, ("n_seed", "seeds", "fix_seed", "data_seed"))] == [5, None, True, 9]
        return np.random.RandomState({seed}).randint(3, size=len(X))
"""
    labels = fit_labels(method("mine.py:Mine", text, data_seed=9), 7)
    assert labels.tolist() == np.random.RandomState(7).randint(3, size=len(X)).tolist()


def test_seed_is_omitted_if_forwarded_kwargs_reject_it(method):
    text = """\
from sklearn.cluster import DBSCAN
class Mine:
    def __init__(self, **options): self.options = options
    def fit_predict(self, X): return DBSCAN(**self.options).fit_predict(X)
"""
    assert fit_labels(method("mine.py:Mine", text, eps=1)).tolist() == cluster.DBSCAN(1).fit_predict(X).tolist()


def test_steps_precede_clusterer_and_receive_seed(method):
    ward = cluster.AgglomerativeClustering(3)
    reduced = method("ward", steps=[("pca", {"n_components": 1})])
    assert adjusted_rand_score(fit_labels(reduced), ward.fit_predict(PCA(1).fit_transform(X))) == 1
    projected = method("ward", steps=[(GaussianRandomProjection, {"n_components": 1})])
    for seed in (1, 2):
        rows = GaussianRandomProjection(1, random_state=seed).fit_transform(X)
        assert adjusted_rand_score(fit_labels(projected, seed), ward.fit_predict(rows)) == 1
    assert (reduced.uses_seed(100), projected.uses_seed(100)) == (False, True)
    assert fit_method(method("kmeans", steps=[("zscore", {})]), IRIS, 0).outcome.centers is None


def test_invalid_step_params_and_outputs_are_reported(method):
    steps = [("pca", {"n_component": 2}), ("sklearn.decomposition.PCA", {"whiten": "maybe"})]
    keys = [key for key, _ in method("ward", steps=steps).validate_params()]
    assert keys == ["pca.n_component", "sklearn.decomposition.PCA.whiten"]
    with pytest.raises(KmxError, match="not a transformer"):
        method("ward", steps=[("sklearn.cluster.DBSCAN", {})]).validate_params()
    text = "class Step:\n    def __init__(self, f): self.f = f\n    def fit_transform(self, X): return self.f(X)"
    for function, message in [
        (lambda X: X[:9], "shape"),
        (lambda X: X * np.nan, "not finite"),
        (repr, "a str"),
    ]:
        with pytest.raises(KmxError, match=message):
            fit_labels(method("ward", text, steps=[("mine.py:Step", {"f": function})]))


def test_precomputed_labels_have_no_fit_time():
    outcome = fit_method(Method(wrap_labels(IRIS.y - 1)), IRIS, 0).outcome
    assert (outcome.labels.tolist(), outcome.seconds) == ((IRIS.y - 1).tolist(), None)
    with pytest.raises(KmxError, match="for 150 rows"):
        fit_labels(Method(wrap_labels([0, 1])))


def test_custom_clusterer_curves_are_extracted(method):
    text = """\
class Mine:
    def __init__(self, curves): self.curves_ = curves
    def fit_predict(self, X): return [0] * len(X)
"""
    curves = {"loss": [np.inf, 3, 2], "k": {"x": [2, 3], "y": np.array([0.1, 0.5]), "chosen_x": 3}}
    assert fit_method(method("mine.py:Mine", text, curves=curves), IRIS, 0).outcome.diagnostics.curves == {
        "loss": Curve("iteration", "loss", [2, 3], [3, 2]),
        "k": Curve("clusters", "score", [2, 3], [0.1, 0.5], 3),
    }
    for invalid in ([1], {"a": {"x": [1], "y": [1, 2]}}, {"a": "text"}, {"a": 4}, {"a": {"y": [1], "z": 1}}):
        with pytest.raises(KmxError, match="curve"):
            fit_labels(method("mine.py:Mine", curves=invalid))


def test_custom_metric_receives_unmodified_labels_and_params(tmp_path):
    (tmp_path / "scores.py").write_text("def noise(labels, weight): return weight * (labels == -1).sum()")
    noise, beta = (resolve_reference(use, tmp_path) for use in ("scores.py:noise", fbeta_score))
    settings = {"beta": 2, "average": "micro"}
    metrics = [
        Metric("noise", None, "", function=noise, params={"weight": 2}),
        Metric("beta", None, "", function=beta, params=settings),
    ]
    labels = np.where(np.arange(150) < 7, -1, IRIS.y)
    outcome = fit_method(Method(wrap_labels(labels)), IRIS, 0).outcome
    assert score_fit(IRIS, outcome, metrics) == {"noise": 14, "beta": fbeta_score(IRIS.y, labels, **settings)}
    with pytest.raises(KmxError, match="unexpected keyword argument 'wait'"):
        metric_requires_labels_true(noise, {"weight": 1, "wait": 2})


def test_loader_imports_sibling_modules_when_called(tmp_path):
    (tmp_path / "loader.py").write_text("def load(n):\n    import sizes\n    return n * sizes.SIZE")
    (tmp_path / "sizes.py").write_text("SIZE = 3")
    assert load_function(resolve_reference("loader.py:load", tmp_path))(2) == 6


@pytest.mark.parametrize(
    ("source_dtype", "n_features", "scale", "expected"),
    [
        (np.float32, 96, 1, np.float32),
        (np.float64, 96, 1, np.float64),
        (np.float32, 95, 1, np.float64),
        (np.float32, 96, 1 / 3, np.float64),
    ],
)
def test_kmeans_receives_source_dtype_if_wide_and_lossless(
    method, monkeypatch, source_dtype, n_features, scale, expected
):
    kmeans, dtypes = method("kmeans", n_clusters=2), []
    fit_validated = kmeans.clusterer.fit_validated
    monkeypatch.setattr(
        kmeans.clusterer, "fit_validated", lambda self, X: (dtypes.append(X.dtype), fit_validated(self, X))
    )
    values = np.random.default_rng(0).random((20, n_features), dtype=np.float32).astype(float) * scale
    fit_method(kmeans, Dataset("embeddings", values, source_dtype=source_dtype), 0)
    assert dtypes == [expected]


@pytest.mark.parametrize(
    "text",
    [
        "class Base(pydantic.BaseModel):\n    n_clusters: int = 5\n    random_state: int = 0",
        "class Base(pydantic.BaseModel, extra='allow'):\n    n_clusters: int\n    random_state: int = 0",
        "@pydantic.dataclasses.dataclass\nclass Base:\n    n_clusters: int = 5\n    random_state: int = 0",
        "class Base(typing.NamedTuple):\n    n_clusters: int = 5\n    random_state: int = 0",
        "class Base:\n    n_clusters: int = 5\n    def __init__(self, **options): vars(self).update(options)",
        "class Meta(type):\n    def __call__(cls, n_clusters=5, random_state=0):\n        model = super().__call__()\n"
        "        model.n_clusters, model.random_state = n_clusters, random_state\n        return model\n"
        "class Base(metaclass=Meta): ...",
    ],
)
def test_parameters_outside_init_signature_receive_class_count_and_seed(method, text):
    text = f"import typing, numpy as np, pydantic.dataclasses\n{text}\nclass Mine(Base):\n"
    text += "    def fit_predict(self, X): return np.arange(len(X)) % self.n_clusters + self.random_state"
    custom = method("mine.py:Mine", text)
    assert custom.validate_params() == []
    assert set(fit_labels(custom, seed=7).tolist()) == {7, 8, 9}


def test_misspelled_pydantic_field_is_rejected(method):
    text = "import pydantic\nclass Mine(pydantic.BaseModel):\n    radius: float = 1\n    def fit(self, X): ..."
    ((name, error),) = method("mine.py:Mine", text, radios=2).validate_params()
    assert name == "radios" and "radius" in error.remedy


def test_custom_metric_receives_fitted_centers(method, tmp_path):
    (tmp_path / "scores.py").write_text(
        "def inertia(X, labels, centers): return ((X - centers[labels]) ** 2).sum()\n"
        "def count(labels, centers=()): return len(centers)"
    )
    names = ("inertia", "count")
    metrics = [Metric(name, None, "", function=resolve_reference(f"scores.py:{name}", tmp_path)) for name in names]
    fit = fit_method(method("kmeans"), IRIS, 0)
    assert score_fit(IRIS, fit.outcome, metrics) == {"inertia": pytest.approx(fit.model.inertia_), "count": 3}
    scores = score_fit(IRIS, fit_method(method("dbscan"), IRIS, 0).outcome, metrics)
    assert "no centers" in scores["inertia"] and scores["count"] == 0
