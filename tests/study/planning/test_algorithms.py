import json
from pathlib import Path

import pytest

from kmx.errors import KmxError
from kmx.study.planning import build_plan


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def build_test_plan(*algorithms, **config):
    config = {"datasets": ["iris", "wine"], "algorithms": list(algorithms), "seeds": 1} | config
    return build_plan(config)


def test_per_dataset_params_override_sweep_and_common_params():
    datasets = ["iris", {"name": "Sw", "use": "wine", "sweep": {"rows": [50, 60]}}]
    per_dataset = {"Sw (rows=60)": {"eps": 3}, "Sw": {"eps": 2, "min_samples": 4}}
    plan = build_test_plan({"use": "dbscan", "params": {"eps": 1}, "per_dataset": per_dataset}, datasets=datasets)
    assert [run.params for run in plan.runs] == [{"eps": 1}, per_dataset["Sw"], {"eps": 3, "min_samples": 4}]
    assert plan.algorithms[0].format_settings().startswith("dbscan, eps=1; on Sw (rows=50): eps=2, min_samples=4; on")


def test_grid_sets_step_parameter():
    steps = ["zscore", {"name": "p", "use": "sklearn.decomposition.PCA", "params": {"whiten": True}}]
    plan = build_test_plan({"use": "kmeans", "steps": steps, "grid": {"p.n_components": [1, 2]}}, datasets="iris")
    run = plan.runs[1]
    assert (run.params, run.steps[1].params) == ({"n_clusters": 3}, {"whiten": True, "n_components": 2})
    expected = {"steps": ["zscore", "p"], "p.whiten": True, "p.n_components": 2, "n_clusters": 3}
    assert (json.loads(run.params_text), run.combination) == (expected, "p.n_components=2")


def test_long_range_is_formatted_by_its_bounds():
    (method,) = build_test_plan({"use": "kmeans", "grid": {"n_clusters": {"from": 2, "to": 50}}}).algorithms
    assert method.format_settings() == "kmeans, n_clusters=2 to 50"


def test_quoted_scores_have_no_runs_and_can_be_referenced():
    quoted = {"name": "Wang", "quoted": {"fmi": {"iris": "0.80 ± 0.02", "wine": 0.5}}, "note": "Table 3"}
    plan = build_test_plan("kmeans", quoted, tables=[{"name": "t", "algorithms": ["Wang"]}])
    assert {run.algorithm for run in plan.runs} == {"kmeans"}
    assert plan.quoted[0].values == {("iris", "fmi"): (0.8, 0.02, 0.005), ("wine", "fmi"): (0.5, None, 0.005)}
    assert "fmi" in plan.metrics


def build_grid_entry(**values):
    return {"use": "kmeans", "grid": values}


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (build_grid_entry(tol={"from": 0.1, "to": 0.5}), "Add 'step' or 'count'"),
        (build_grid_entry(n_clusters={"from": 5, "to": 2}), "Swap them"),
        (build_grid_entry(n_clusters={"from": 0, "to": 2}), "n_clusters must be an integer ≥ 1"),
        (build_grid_entry(n_clusters={"from": 2, "too": 5}), "Did you mean 'to'"),
        (build_grid_entry(tol={"from": 0, "to": 1, "log": True}), "'from' must be > 0; got 0"),
        (build_grid_entry(tol={"from": 0, "to": 1e300, "step": 1e-300}), "over 100,000 values"),
        (build_grid_entry(tol={"from": 1, "to": 60_000}, max_iter={"from": 1, "to": 60_000}), "over 100,000 values"),
        (build_grid_entry(tol=[1]) | {"per_dataset": {"iris": {"tol": 2}}}, "both per_dataset and grid"),
        ({"use": "kmeans", "per_dataset": {"irs": {}}}, "Did you mean 'iris'"),
        ({"use": "kmeans", "per_dataset": {"wine": {"tol": -1}}}, r"\['wine'\]\['tol'\]: tol must be"),
        (
            {"use": "kmeans", "steps": [{"use": "pca", "params": {"n": 1}}]},
            r"\['steps'\]\[0\]\['params'\]\['n'\]",
        ),
        (build_grid_entry(**{"pca.n_components": [0]}) | {"steps": "pca"}, r"\['grid'\]\['pca.n_components'\]"),
        ({"use": "kmeans", "steps": ["pca", "pca"]}, "Two steps are named"),
        ({"name": "T", "labels": "{dataset}.txt"}, "wine.txt: The labels file for wine does not exist"),
        ({"name": "T", "labels": "iris.txt"}, "Put {dataset} into its name"),
        ({"name": "T", "labels": {"wine": "iris.txt"}}, "178"),
        ({"name": "T", "labels": "iris.txt", "use": "ap"}, "'use' cannot be combined with 'labels'"),
        ({"labels": "iris.txt"}, "needs a 'name'"),
        ({"name": "Q", "quoted": {"ari": {"iris": 0.5}}}, "Every algorithm is quoted"),
        ({"name": "Q", "quoted": {"ari": {"iris": 73.5}}}, r"write 0\.735"),
        ({"use": "kmeans", "steps": ["sklearn.nothing.Here"]}, r"\['steps'\]\[0\]"),
        ({"name": "Q", "quoted": {"arj": {"iris": 0.5}}}, "Did you mean 'ari'"),
        ({"name": "Q", "quoted": {"ari": {"iris": "high"}}}, "such as 0.80 ± 0.02"),
    ],
)
def test_invalid_algorithm_entry_error_names_cause(entry, message):
    Path("iris.txt").write_text("1\n2\n" * 75)
    with pytest.raises(KmxError, match=message):
        build_test_plan(entry)
