import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris, make_circles
from sklearn.decomposition import PCA
from sklearn.preprocessing import RobustScaler, minmax_scale

from kmx.errors import KmxError, ValidationErrors
from kmx.study.planning import build_plan

IRIS = load_iris()
KMEANS_TWO_CLUSTERS = {"use": "kmeans", "params": {"n_clusters": 2}}


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def build_test_plan(*datasets, **config):
    return build_plan({"datasets": list(datasets), "algorithms": [KMEANS_TWO_CLUSTERS], "seeds": 1} | config)


def load_test_datasets(*datasets, **config):
    return list(build_test_plan(*datasets, **config).datasets.values())


def write_text_file(name, text="a,b\n1.5,2\n3.5,5\n2.5,9\n"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


@pytest.mark.parametrize("entry", [{"files": "sets/*.csv"}, {"files": "sets"}, "sets/*.csv", "sets/"])
def test_pattern_or_directory_yields_one_dataset_per_file_in_natural_order(entry):
    for name in ("s10.csv", "s2.csv", "Aa.csv", ".hidden.csv", "README.txt", "plot.png"):
        write_text_file(f"sets/{name}")
    assert [dataset.name for dataset in load_test_datasets(entry)] == ["Aa", "s2", "s10"]


def test_files_with_equal_stems_get_unique_names():
    for name in ("a/x.csv", "b/x.csv", "a/y.0.1.csv", "a/y.0.2.csv", "b/z.csv"):
        write_text_file(name)
    assert [d.name for d in load_test_datasets({"files": "**/*.csv"})] == ["a/x", "y.0.1", "y.0.2", "b/x", "z"]


def test_label_files_are_paired_with_data_files_and_excluded():
    for name, labels in {"one": [5, -1, 7], "two": [1, 2, 2]}.items():
        np.save(f"{name}.npy", [[1.5, 2], [3, 4.5], [7, 1]])
        np.save(f"{name}_y.npy", labels)
    one, two = load_test_datasets({"files": "*.npy", "labels_file": "{name}_y.npy", "noise_label": -1})
    assert (one.y.tolist(), one.class_names, two.y.tolist()) == ([0, -1, 1], ("5", "7"), [0, 1, 1])


def test_labels_stay_aligned_when_rows_are_dropped():
    write_text_file("x.csv", "a,b,class\n1.5,2,p\n,4,p\n2.5,9,q\n3.5,1,q\n")
    write_text_file("y.txt", "0\n1\n2\n0\n")
    (dataset,) = load_test_datasets({"file": "x.csv", "labels_file": "y.txt", "missing": "drop"})
    assert [dataset.class_names[code] for code in dataset.y] == ["0", "2", "0"]
    assert dataset.feature_names == ("a", "b")


def test_defaults_apply_only_to_unset_applicable_keys(cases):
    matrix = {"matrix": cases / "ap_similarity.csv"}
    defaults = {"scale": "minmax", "missing": "median", "holds": "similarities"}
    write_text_file("missing.csv", "a,b\n1.5,2\n,4\n2.5,9\n9.5,1\n")
    iris, wine, imputed, _ = load_test_datasets(
        "iris", {"use": "wine", "scale": "none"}, "missing.csv", matrix, defaults=defaults
    )
    np.testing.assert_allclose(iris.X, minmax_scale(IRIS.data), atol=1e-12)
    assert (wine.X[0, 0], imputed.X[1, 0]) == (14.23, 1 / 8)


def test_scaling_precedes_steps():
    (dataset,) = load_test_datasets(
        {"use": "iris", "scale": "robust", "steps": [{"use": "pca", "params": {"n_components": 3}}]}
    )
    expected = PCA(3).fit_transform(RobustScaler().fit_transform(IRIS.data))
    np.testing.assert_allclose(abs(dataset.X), abs(expected), atol=1e-9)


def test_auto_scaling_accepts_categories_and_missing_values():
    write_text_file("m.csv", "size,colour\n" + "1.5,red\n2.5,blue\n3.5,red\n" * 5 + ",blue\n")
    (dataset,) = load_test_datasets({"file": "m.csv", "scale": "auto"})
    assert dataset.X.shape[1] > 1
    assert np.isfinite(dataset.X).all()
    with pytest.raises(KmxError, match=r"m\.csv"):
        load_test_datasets({"file": "m.csv", "scale": "auto", "missing": "stop"})


def test_loader_runs_in_config_directory_with_params_and_fixed_seed():
    write_text_file("work/rows.txt", "1 2\n3 4\n5 7\n")
    write_text_file(
        "work/own_rows.py",
        "import numpy as np\ndef load(times):\n"
        "    return np.loadtxt('rows.txt') * times + np.random.rand(), list('abb')\n",
    )
    write_text_file(
        "work/c.yaml", "datasets: [{loader: 'own_rows.py:load', params: {times: 10}}]\nalgorithms: [kmeans]\n"
    )
    first, second = (build_plan("work/c.yaml").datasets["load"] for _ in range(2))
    assert (first.X.astype(int).tolist(), first.y.tolist()) == ([[10, 20], [30, 40], [50, 70]], [0, 1, 1])
    assert first.digest == second.digest


def test_sklearn_loaders_support_sweep_and_redraw():
    circles = {"loader": "sklearn.datasets.make_circles", "sweep": {"noise": [0.1, 0.2]}, "redraw": True}
    plan = build_test_plan({"loader": load_iris}, circles, seeds=[0, 7])
    assert list(plan.datasets) == ["iris", "circles (noise=0.1)", "circles (noise=0.2)"]
    np.testing.assert_array_equal(plan.datasets["iris"].y, IRIS.target)
    np.testing.assert_array_equal(plan.runs[-1].dataset.X, make_circles(noise=0.2, random_state=7)[0])


def test_arrays_keep_all_columns_and_are_copied():
    X = np.column_stack([np.arange(1, 7), [3, 3, 3, 3, 3, 3], [0, 0, 0, 1, 1, 1]]).astype(float)
    y = ["b", "a", None, "a", "b", "b"]
    for rows in (X, X.tolist(), pd.DataFrame(X, columns=["id", "same", "class"])):
        (dataset,) = load_test_datasets({"X": rows, "y": y})
        assert (dataset.X.tolist(), dataset.y.tolist()) == (X.tolist(), [1, 0, -1, 0, 1, 1])
        assert not np.shares_memory(dataset.X, X)


def test_dataframe_label_column_and_array_missing_values():
    frame = pd.DataFrame({"a": [1.5, 2.5, 9.0], "kind": ["x", "y", "y"]})
    assert load_test_datasets({"X": frame, "label": "kind"})[0].y.tolist() == [0, 1, 1]
    (dataset,) = load_test_datasets({"X": [[1, 2], [np.nan, 3], [4, 5]], "y": [0, 1, 2], "missing": "drop"})
    assert (dataset.X.tolist(), dataset.y.tolist()) == ([[1, 2], [4, 5]], [0, 2])


def test_generator_sweep_matches_explicit_entries():
    swept = load_test_datasets({"name": "b", "blobs": {"seed": 3}, "sweep": {"rows": [30, 60], "spread": [1, 2.5]}})
    (plain,) = load_test_datasets({"blobs": {"seed": 3, "n_samples": 60, "spread": 2.5}})
    assert (swept[-1].name, swept[-1].sweep_name) == ("b (rows=60, spread=2.5)", "b")
    assert (swept[-1].sweep_values, swept[-1].digest, len(swept)) == ({"rows": 60, "spread": 2.5}, plain.digest, 4)


def test_subsamples_are_nested_and_stratified():
    small, half, whole = load_test_datasets({"use": "ecoli", "sweep": {"subsample": [0.05, 0.5, 1]}})
    assert [d.n_rows for d in (small, half, whole)] == [17, 168, 336]
    assert len(small.class_sizes) == 8
    assert np.abs(np.array(half.class_sizes) - np.array(whole.class_sizes) / 2).max() <= 1
    rows = [{(*row, label) for row, label in zip(d.X.tolist(), d.y, strict=True)} for d in (small, half, whole)]
    assert rows[0] < rows[1] < rows[2]


def test_noise_scales_with_column_deviation_and_sampled_columns_keep_names():
    clean, noisy = load_test_datasets({"use": "wine", "sweep": {"added_noise": [0, 0.5]}})
    np.testing.assert_allclose((noisy.X - clean.X).std(axis=0) / clean.X.std(axis=0), 0.5, rtol=0.2)
    (sampled,) = load_test_datasets({"use": "wine", "sweep": {"columns": [3]}})
    np.testing.assert_array_equal(sampled.X, clean.X[:, [clean.feature_names.index(n) for n in sampled.feature_names]])


def test_sweep_name_expands_to_members():
    plan = build_test_plan(
        "iris",
        {"name": "s", "moons": {}, "sweep": {"noise": [0.1, 0.2]}},
        algorithms=[KMEANS_TWO_CLUSTERS | {"datasets": "s"}],
        tables=[{"name": "t", "datasets": ["s"]}],
        claims=[
            {
                "claim": "c",
                "metric": "ari",
                "subject": "kmeans",
                "is": "lower",
                "versus_value": 1,
                "readings": {"R": "s"},
            }
        ],
    )
    members = ["s (noise=0.1)", "s (noise=0.2)"]
    assert [run.dataset.name for run in plan.runs] == members == plan.config.tables["tables", 0].datasets
    assert plan.config.claims["claims", 0].readings == {"R": members}


def test_provenance_describes_scaling_and_hashes_every_draw():
    def get_provenance(seeds):
        return (
            build_test_plan({"blobs": {"seed": 4}, "redraw": True, "scale": "zscore"}, seeds=seeds)
            .draws["blobs"]
            .provenance
        )

    assert re.fullmatch(r"Generated blobs, seed 4 plus each run's seed\. Scaled .* all 2 draws .*", get_provenance(2))
    assert get_provenance([0, 1]) != get_provenance([0, 2])


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"files": "none/*.csv"}, "No data file matches"),
        ({"file": "*.csv"}, "use 'files'"),
        ({"use": "iris", "sweep": {"noise": [1]}}, "Did you mean 'added_noise'"),
        ({"use": "iris", "sweep": {"rows": [151]}}, "Sweep up to 150"),
        (
            {"use": "iris", "sweep": {"subsample": [2]}},
            r"\['sweep'\]\['subsample'\].*less than or equal to 1",
        ),
        ({"blobs": {}, "sweep": {"spread": [1, -1]}}, r"\['sweep'\]\['spread'\].*greater than 0"),
        ({"blobs": {}, "sweep": {"seed": {"from": 0, "to": 10_000}}}, "over 10,000 data sets"),
        ({"blobs": {}, "sweep": {"rows": [60_000_000, 70_000_000]}}, "over 200,000,000 values"),
        ({"use": "iris", "redraw": True}, "give it a 'sweep'"),
        ({"use": "iris", "steps": ["pcb"]}, "Did you mean 'pca'"),
        ({"use": "iris", "steps": ["sklearn.decomposition.PCA"]}, "under an algorithm's 'steps'"),
        ({"loader": "sklearn.datasets.load_iris", "params": {"n": 1}}, "loader failed: TypeError"),
        ({"loader": lambda: "rows"}, "returned a str"),
        ({"X": IRIS.data, "y": [0, 1]}, "expected .150,."),
        ({"X": [[1, 2], [3]]}, "differ in length"),
        ({"X": [[1, 2], [3, np.nan]]}, "missing"),
        ({"X": "rows.csv"}, "Name a file with 'file'"),
    ],
)
def test_invalid_dataset_entry_error_names_cause(entry, message):
    with pytest.raises(KmxError, match=message):
        load_test_datasets(entry)


def test_invalid_default_is_reported_once_at_its_line():
    write_text_file("c.yaml", "datasets: [iris, wine]\nalgorithms: [kmeans]\ndefaults:\n  scale: zcore\n  scal: 1\n")
    with pytest.raises(ValidationErrors) as caught:
        build_plan("c.yaml")
    assert [error.location for error in caught.value.errors] == ["c.yaml:4", "c.yaml:5"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_array_dtype_is_recorded_and_changes_digest(dtype):
    X = IRIS.data.astype(np.float32)
    dataset, float64_dataset = load_test_datasets({"X": X.astype(dtype)}, {"name": "copy", "X": X.astype(float)})
    assert dataset.source_dtype is dtype
    assert (dataset.digest == float64_dataset.digest) == (dtype is np.float64)
