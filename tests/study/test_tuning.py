"""Selection seeds, default grids and variants, from a config to the result files."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist
from sklearn.neighbors import NearestNeighbors

import kmx
from kmx.algorithms import list_algorithm_names
from kmx.config.default_grids import DEFAULT_GRIDS
from kmx.config.ranges import sample_combinations
from kmx.errors import KmxError
from kmx.fitting import SKLEARN_ALIASES
from kmx.study.check import check_directory
from kmx.study.pipeline import compute_outcomes
from kmx.study.planning import build_plan
from kmx.study.planning.data_scales import measure_scales

TUNED = {"name": "A", "use": "kmeans", "grid": {"n_clusters": [2, 3, 4]}, "select": "ari"}
VARIANT = {"name": "B", "variant_of": "A", "params": {"init": "first"}}


def make_config(*algorithms, **keys):
    defaults = {"name": "s", "datasets": ["iris"], "seeds": 2, "metrics": ["ari"], "figures": [], "draw_rows": False}
    return defaults | {"algorithms": list(algorithms)} | keys


def list_selection_seeds(config):
    return sorted({run.seed for run in build_plan(config).runs if run.is_for_selection})


def test_selection_seeds_are_disjoint_from_reported_seeds():
    assert list_selection_seeds(make_config(TUNED)) == [1_000_000, 1_000_001]
    assert list_selection_seeds(make_config(TUNED, seeds=[1_000_000])) == [1_000_001]
    assert list_selection_seeds(make_config(TUNED, selection={"seeds": [7]})) == [7]
    assert list_selection_seeds(make_config(TUNED, selection={"seeds": "reported"})) == []


def test_deterministic_algorithm_has_selection_runs_only_on_redrawn_data():
    ward = TUNED | {"use": "ward"}
    assert list_selection_seeds(make_config(ward)) == []
    runs = build_plan(make_config(ward, datasets=[{"name": "d", "blobs": {}, "redraw": True}])).runs
    reported, held_out = ({r.dataset.digest for r in runs if r.is_for_selection == flag} for flag in (False, True))
    assert len(reported) == len(held_out) == 2 and not reported & held_out


@pytest.mark.parametrize("metrics", [["ari"], ["ari", "seconds"]])
def test_result_files_separate_selection_runs_and_pass_check(metrics):
    config = make_config(TUNED, VARIANT, datasets=["iris", "glass"], metrics=metrics)
    results, directory = kmx.run(config, "out", jobs=1), Path("out/s")
    held_out = pd.read_csv(directory / "runs-selection.csv")
    assert set(results.runs.seed) == {0, 1} and set(held_out.seed) == {1_000_000, 1_000_001}
    for dataset in ("iris", "glass"):
        best = held_out[held_out.dataset == dataset].groupby("params").ari.mean().idxmax()
        selected = results.runs[results.runs.selected & (results.runs.dataset == dataset)]
        assert selected[selected.algorithm == "A"].params.tolist() == [best] * 2
        variant_runs = results.runs[(results.runs.algorithm == "B") & (results.runs.dataset == dataset)]
        assert list(map(json.loads, variant_runs.params)) == [json.loads(best) | {"init": "first"}] * 2
        means = selected.groupby("algorithm").ari.mean()
        ablation = results.tables["ablation"].loc[dataset]
        assert ablation.iloc[:2].tolist() == pytest.approx([means["A"], means["B"] - means["A"]])
        assert len(kmx.load_fit(directory, dataset, "B").labels)
        assert len(kmx.load_fit(directory, dataset, "A", 1_000_000, best).labels)
    assert all(labels is not None for labels in kmx.load(directory).labels)
    plan = build_plan(config)
    outcomes = compute_outcomes(plan, jobs=1)
    assert check_directory(plan, outcomes, directory)[0] == []
    path = directory / "runs-selection.csv"
    path.write_text(path.read_text().replace(",ok,", ",failed,", 1))
    assert [line.partition(":")[0] for line in check_directory(plan, outcomes, directory)[0]] == [path.name]


@pytest.mark.parametrize("fresh", [False, True])
def test_variant_runs_are_reused_unless_fresh(fresh):
    plan, origins = build_plan(make_config(TUNED, VARIANT)), []
    compute_outcomes(plan, Path("store.sqlite"), jobs=1)
    compute_outcomes(plan, Path("store.sqlite"), jobs=1, fresh=fresh, on_outcome=lambda *args: origins.append(args[2]))
    assert origins == [not fresh] * len(plan.runs)


def test_variant_overrides_selected_parameter_and_removes_step():
    full = TUNED | {"steps": ["pca"], "grid": {"n_clusters": [3], "pca.n_components": [2]}}
    no_pca = {"name": "B", "variant_of": "A", "steps": []}
    chained = {"name": "C", "variant_of": "B", "params": {"n_clusters": 5}}
    runs = build_plan(make_config(chained, no_pca, full)).runs
    params = {run.algorithm: (dict(run.params), len(run.steps)) for run in runs}
    assert params == {"A": ({"n_clusters": 3}, 1), "B": ({"n_clusters": 3}, 0), "C": ({"n_clusters": 5}, 0)}


@pytest.mark.parametrize("name", [*list_algorithm_names(), *SKLEARN_ALIASES])
def test_every_builtin_has_valid_documented_default_grid(name):
    plan = build_plan(make_config({"use": name, "grid": "default", "select": "ari"}, seeds=1))
    documented = re.search(
        rf"^\|[^|]*`{name}`[^|]*\|(.*)", (Path(__file__).parents[2] / "docs/tuning.md").read_text(), re.M
    )
    assert list(plan.algorithms[0].grid) == list(DEFAULT_GRIDS[name])
    assert all(f"`{key}`" in documented[1] for key in DEFAULT_GRIDS[name])


@pytest.mark.parametrize("name", ["dbscan", "birch"])
def test_default_grid_is_invariant_to_units(name):
    X = np.random.RandomState(0).normal(size=(90, 2)) + np.repeat(np.arange(3), 30)[:, None] * 4
    datasets = [{"name": str(f), "X": X * f + 7, "y": np.repeat(np.arange(3), 30)} for f in (1e-3, 1e4)]
    runs = kmx.run(
        make_config({"use": name, "grid": "default", "select": "ari"}, datasets=datasets, seeds=1), jobs=1
    ).runs
    small, large = (sorted(group.ari) for _, group in runs.groupby("dataset"))
    assert small == large and small[-1] > 0.85


def test_default_grid_omits_fixed_and_published_parameters():
    entries = [{"use": "dpc", "params": {"published": True}}, {"use": "dbscan", "params": {"eps": 1}}]
    plan = build_plan(make_config(*(entry | {"grid": "default"} for entry in entries)))
    assert [list(spec.grid) for spec in plan.algorithms] == [["neighbor_fraction"], ["min_samples"]]


def test_scales_match_definitions_and_ignore_duplicates():
    X = np.random.RandomState(1).normal(size=(150, 5))
    scales = measure_scales(np.repeat(X, 6, axis=0), "manhattan")
    distances = NearestNeighbors(n_neighbors=4, metric="manhattan").fit(X).kneighbors()[0]
    assert scales["neighbor_distance"] == pytest.approx(np.median(distances[:, -1]))
    assert scales["median_distance"] == pytest.approx(np.median(pdist(X, "cityblock")))


def test_relative_key_is_measured_after_steps():
    entry = {"use": "dbscan", "params": {"eps/median_distance": 0.5}}
    after_step = build_plan(make_config(entry | {"steps": ["minmax"]}, datasets=["wine"])).runs[0]
    on_scaled_data = build_plan(make_config(entry, datasets=[{"use": "wine", "scale": "minmax"}])).runs[0]
    assert after_step.params == on_scaled_data.params and after_step.params["eps"] < 1


def test_default_grid_skips_neighbor_counts_beyond_row_count():
    config = make_config(
        {"use": "hdbscan", "grid": "default", "select": "ari"}, datasets=[{"name": "d", "blobs": {"n_samples": 30}}]
    )
    assert {run.params["min_cluster_size"] for run in build_plan(config).runs if run.skip_reason} == {40, 80}


def test_trial_budget_is_equal_across_algorithms():
    entries = [{"use": use, "grid": "default", "select": "ari"} for use in ("dbscan", "birch", "meanshift")]
    large = TUNED | {"grid": {key: {"from": 1, "to": 1000} for key in ("n_clusters", "n_init", "max_iter")}}
    plan = build_plan(make_config(*entries, large, selection={"trials": 20}))
    assert [len({r.params_text for r in plan.runs if r.algorithm == spec.name}) for spec in plan.algorithms] == [20] * 4


@pytest.mark.parametrize("count", range(1, 25))
def test_sampled_combinations_are_distinct_members_of_grid(count):
    for grid in ({"a": list(range(23))}, {"a": [1, 2, 3, 4], "b": list("uvwxyz")}):
        sampled = [tuple(combination.items()) for combination in sample_combinations(grid, count)]
        population = {tuple(combination.items()) for combination in sample_combinations(grid, None)}
        assert len(set(sampled)) == len(sampled) == min(count, len(population)) and set(sampled) <= population


def test_per_dataset_grid_replaces_values_of_its_keys():
    entry = {"use": "dbscan", "grid": "default", "per_dataset_grid": {"wine": {"eps": [40, 50]}}, "select": "ari"}
    results = kmx.run(make_config(entry, datasets=["iris", "wine"], seeds=1), "out", jobs=1)
    assert results.runs.groupby("dataset").size().to_dict() == {"iris": 13 * 4, "wine": 2 * 4}
    assert results.tables["parameters"].loc["wine", "dbscan: eps"] in (40, 50)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (make_config(TUNED, selection={"seeds": [1, 5]}), "seed 1 is also a reported seed"),
        (make_config(TUNED, selection={"scope": "all"}), "Invalid value 'all' in 'scope'"),
        (make_config(TUNED, selection={"scope": "leave-one-out"}), "two independent data sets"),
        (
            make_config(TUNED | {"per_dataset_grid": {"iris": {"n_init": [1]}}}, selection={"scope": "global"}),
            "same grid",
        ),
        (make_config(TUNED | {"per_dataset_grid": {"iris": {"n_init": [0]}}}), "'per_dataset_grid'.*n_init"),
        (make_config(TUNED | {"per_dataset_grid": {"irs": {"n_init": [1]}}}), "no data set 'irs'"),
        (make_config({"use": "sklearn.cluster.Birch", "grid": "default"}), "requires an algorithm name"),
        (make_config({"use": "dbscan", "grid": {"eps/neighbour_distance": [1]}}), "neighbor_distance"),
        (make_config({"use": "dbscan", "grid": {"eps/median_distance": ["a"]}}), "must be numbers"),
        (make_config({"use": "dbscan", "grid": {"eps/median_distance": [1]}, "params": {"eps": 1}}), "in both"),
        (make_config(TUNED, VARIANT | {"variant_of": "a"}), "no algorithm 'a'"),
        (make_config(TUNED, VARIANT | {"variant_of": "B"}), "variant of itself"),
        (make_config(TUNED, VARIANT | {"params": {"seeding": False}}), "no parameter 'seeding'"),
        (make_config(TUNED, VARIANT | {"grid": "default"}), "cannot be combined"),
        (make_config(TUNED | {"select": None}, VARIANT), "no selected parameters"),
        (make_config(TUNED, VARIANT, reference="B"), "is a variant"),
        (make_config(TUNED, tables=[{"name": "t", "show": "ablation"}]), "is a variant"),
        (make_config(TUNED, tables=[{"name": "t", "metrics": "n_clusters", "cells": "best"}]), "no best or worst"),
        (make_config(TUNED, figures=[{"name": "f", "show": "scaling"}]), "do not differ"),
        (make_config(TUNED, figures=[{"name": "f", "show": "box"}]), "two or more data sets"),
        (make_config(TUNED, figures=[{"name": "f", "show": "curves", "over": "mean"}]), "must be 'seeds'"),
    ],
)
def test_invalid_config_has_specific_error(config, message):
    with pytest.raises(KmxError, match=message):
        build_plan(config)
