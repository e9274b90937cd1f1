import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from kmx.errors import KmxError, ValidationErrors
from kmx.study.planning import build_plan
from kmx.system import bundled


def build_test_plan(**config):
    return build_plan({"datasets": ["iris"], "algorithms": ["kmeans"], "seeds": 1} | config)


def test_all_errors_are_reported_together_with_line_numbers(tmp_path):
    path = tmp_path / "bad.yaml"
    path.write_text(
        "seed: 3\n"
        "datasets:\n"
        "  - wien\n"
        "  - {name: b, blobs: {n_sample: 50}, scale: zcore}\n"
        "algorithms:\n"
        "  - kmaens\n"
        "  - use: ap\n"
        "    params: {dampng: 0.5}\n"
        "    grid:\n"
        "      max_iter: [10, -1]\n"
        "metrics: [silhuette]\n"
    )
    with pytest.raises(ValidationErrors) as caught:
        build_plan(path)
    actual = [(int(m.location.removeprefix(f"{path}:")), str(m)) for m in caught.value.errors]
    expected = [
        (1, "'seeds'"),
        (3, "'wine'"),
        (4, "'n_samples'"),
        (4, "'zscore'"),
        (6, "'kmeans'"),
        (8, "'damping'"),
        (10, "max_iter must be an integer ≥ 1"),
        (11, "'silhouette'"),
    ]
    assert len(actual) == len(expected)
    for line, fragment in expected:
        assert any(number == line and fragment in text for number, text in actual), (line, fragment, actual)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"algorithms": ["kmeans", "kmeans"]}, "'kmeans' is already in use"),
        ({"algorithms": []}, "at least 1 item"),
        ({"algorithms": {"kmeans": {"n_clusters": 3}}}, "Unknown key 'kmeans'"),
        ({"algorithms": [{"use": "kmeans", "n_clusters": 3}]}, "under 'params'"),
        ({"algorithms": [{"use": "kmeans", "params": {"random_state": 1}}]}, "under `seeds`"),
        ({"algorithms": [{"use": "ap", "grid": {"damping": 0.5}}]}, "a list"),
        ({"algorithms": [{"use": "ap", "grid": {"damping": [0.5, 0.5]}}]}, "listed twice"),
        ({"algorithms": [{"use": "ap", "select": "ari"}]}, "Add a grid"),
        ({"algorithms": [{"use": "os.system"}]}, "os.system"),
        ({"datasets": [{"name": "wine", "label": "x"}]}, "'label' does not apply"),
        ({"datasets": [{"file": "a.csv", "uci": 3}]}, "exactly one of"),
        ({"datasets": ["nowhere.csv"]}, "nowhere.csv"),
        ({"seeds": [1, 1]}, "listed twice"),
        ({"seeds": 0}, "seeds"),
        ({"Seeds": 2}, "Unknown key 'Seeds'"),
        ({"algorithms": [{"use": "kmeans", "params": {"tol": "0.1"}}]}, "without quotes"),
        ({"tables": [{"name": "Runs"}]}, "is already in use"),
        ({"tables": [{"name": "t", "algorithms": ["kmean"]}]}, "Did you mean 'kmeans'"),
        ({"claims": [{"claim": "c", "metric": "ari", "subject": "kmeans", "is": "lower"}]}, "exactly one of"),
        ({"statistics": ["n_clusters"]}, "deterministic metric with a direction"),
    ],
)
def test_invalid_config_error_names_cause(config, message):
    with pytest.raises(KmxError, match=message):
        build_test_plan(**config)


def test_keys_and_names_are_case_insensitive():
    config = {
        "Seeds": 1,
        "DataSets": [{"Name": "IRIS", "Scale": "ZScore"}],
        "Algorithms": [{"Use": "SA_KMeans"}],
    }
    (run,) = build_plan(config | {"Metrics": "ARI"}).runs
    assert run.code.use == "sa-kmeans"
    assert run.dataset.X.std(axis=0) == pytest.approx(1)


def test_class_count_placeholder_requires_labels(cases):
    with pytest.raises(KmxError, match="needs the number of clusters"):
        build_test_plan(
            datasets=[str(cases / "ap_median.csv")],
            algorithms=[{"use": "kmeans", "params": {"n_clusters": "classes"}}],
        )


def test_oversized_grid_is_rejected_before_expansion():
    grid = {key: list(range(1, 1001)) for key in ("n_clusters", "max_iter", "n_init")}
    with pytest.raises(KmxError, match="1,000,000,000 runs, and the limit is 1,000,000"):
        build_test_plan(algorithms=[{"use": "kmeans", "grid": grid}])


def test_runs_are_product_of_grid_datasets_and_seeds():
    grid = {"n_clusters": [2, "classes"], "init": ["first", "random"]}
    runs = build_test_plan(datasets=["iris", "glass"], algorithms=[{"use": "kmeans", "grid": grid}], seeds=[4, 9]).runs
    actual = {(r.dataset.name, r.params["n_clusters"], r.params["init"], r.seed) for r in runs}
    sizes = [("iris", 2), ("iris", 3), ("glass", 2), ("glass", 6)]
    assert len(runs) == 16
    assert actual == {(*size, init, seed) for size in sizes for init in grid["init"] for seed in (4, 9)}


def test_kmeans_defaults_to_class_count():
    assert json.loads(build_test_plan(datasets=["ecoli"]).runs[0].params_text) == {"n_clusters": 8}
    assert build_test_plan(datasets=["pima"]).runs[0].params == {"n_clusters": 2}


def test_missing_cluster_count_without_classes_is_rejected(cases):
    with pytest.raises(KmxError, match="needs the number of clusters, and ap_median has no classes"):
        build_test_plan(datasets=["iris", cases / "ap_median.csv"])


def test_redrawn_dataset_differs_by_seed():
    runs = build_test_plan(datasets=[{"blobs": {}, "redraw": True}, {"name": "same", "blobs": {}}], seeds=3).runs
    assert [len({r.dataset.digest for r in runs[i : i + 3]}) for i in (0, 3)] == [3, 1]


def test_scaling_is_off_by_default():
    datasets = build_test_plan(datasets=["wine", {"name": "z", "use": "wine", "scale": "zscore"}]).datasets
    assert datasets["wine"].X[0, 0] == 14.23
    assert datasets["z"].X.std(axis=0) == pytest.approx(1)


@pytest.mark.parametrize("name", bundled.list_config_paths())
def test_bundled_configs_are_found_by_name(name, request, tmp_path, monkeypatch):
    if name == "benchmark":
        monkeypatch.setenv("KMX_DATA_MIRROR", str(request.getfixturevalue("reference_data") / "clustering-data-v1"))
        monkeypatch.setenv("KMX_CACHE_DIR", str(tmp_path))
    plan = build_plan(name)
    assert plan.config.name == name
    assert plan.runs


VOCABULARY = """
name use params grid select datasets algorithms metrics seeds tables claims statistics scale redraw blobs
boxes ranges centers n_samples label matrix holds iris kmeans ap classes n_clusters init damping preference
sweep steps files defaults per_dataset quoted labels from to step log rows pca reference noise x y
ari seconds claim metric subject is lower versus show sizes zscore << . a:b
"""
WORDS = st.sampled_from(VOCABULARY.split())
VALUES = st.recursive(
    WORDS | st.none() | st.booleans() | st.integers(-2, 9) | st.floats() | st.text("a_ é\x00", max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=6,
)


def build_valid_config():
    return {
        "seeds": 2,
        "datasets": [
            {"name": "iris"},
            {
                "name": "b",
                "blobs": {"n_samples": 20, "centers": 2},
                "sweep": {"spread": {"from": 1, "to": 2}},
            },
        ],
        "defaults": {"steps": ["pca"]},
        "algorithms": [
            {"name": "k", "use": "kmeans", "params": {"init": "first"}, "grid": {"n_clusters": [2]}},
            {"use": "kmeans", "steps": [{"use": "pca"}], "per_dataset": {"b": {"tol": 1}}},
            {"name": "q", "quoted": {"ari": {"iris": 0.5}}},
        ],
        "metrics": ["ari"],
        "tables": [{"name": "t", "metrics": ["ari"]}],
        "claims": [{"claim": "c", "metric": "ari", "subject": "k", "is": "lower", "versus_value": 1}],
    }


def assert_plan_or_located_error(path):
    try:
        assert build_plan(path).runs
    except KmxError as error:
        assert str(error).startswith(str(path))


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.data())
def test_fuzzed_value_yields_plan_or_located_error(tmp_path_factory, data):
    container = config = build_valid_config()
    while True:
        key = data.draw(st.sampled_from(list(container) if isinstance(container, dict) else range(len(container))))
        if not isinstance(container[key], dict | list) or data.draw(st.integers(0, 3)) == 0:
            break
        container = container[key]
    container[data.draw(st.just(key) | WORDS) if isinstance(container, dict) else key] = data.draw(VALUES)
    path = tmp_path_factory.getbasetemp() / "values.yaml"
    path.write_text(yaml.safe_dump(config))
    assert_plan_or_located_error(path)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(
    st.integers(0, 600),
    st.integers(0, 5),
    st.text("\n\t -:[]{}&*!|>'\"#%\\U9é", max_size=4) | st.binary(max_size=4),
)
def test_fuzzed_bytes_yield_plan_or_located_error(tmp_path_factory, offset, deleted_count, inserted):
    text = yaml.safe_dump(build_valid_config(), default_flow_style=None).encode()
    path = tmp_path_factory.getbasetemp() / "bytes.yaml"
    path.write_bytes(
        text[:offset]
        + (inserted if isinstance(inserted, bytes) else inserted.encode())
        + text[offset + deleted_count :]
    )
    assert_plan_or_located_error(path)


def test_missing_file_is_a_field_of_the_error(tmp_path):
    path = tmp_path / "absent.py"
    with pytest.raises(ValidationErrors) as caught:
        build_test_plan(algorithms=[f"{path}:Mine"])
    (error,) = caught.value.errors
    assert (error.path, str(error).count(str(path))) == (path, 1)
    assert error.format_message(redact_path=True).startswith("config['algorithms'][0]['use']: absent.py: ")
