import numpy as np
import pytest

TUNED = {"name": "A", "use": "kmeans", "grid": {"n_init": [1, 2, 3, 4]}, "select": "ari"}


def get_selected_values(study):
    return [int(text.removeprefix("n_init=")) for (_, algorithm), text in study.selected.items() if algorithm == "A"]


@pytest.mark.parametrize(("seeds", "expected", "phrase"), [(None, 2, "other than"), ("reported", 3, "biases")])
def test_selection_uses_its_own_seeds(make_scored_study, seeds, expected, phrase):
    def get_score(run):
        return 0.9 if run.params["n_init"] == (3 if run.seed < 2 else 2) else 0.1

    study = make_scored_study(get_score, [TUNED], selection={"seeds": seeds})
    assert get_selected_values(study) == [expected] * 2
    assert study.tables[0].rows[0][1][0].value == (0.1 if seeds is None else 0.9)
    assert phrase in study.tables[0].legend


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("scope", ["dataset", "global", "leave-one-out"])
def test_scope_matches_definition(make_scored_study, make_dataset_entries, scope, seed):
    scores = np.random.RandomState(seed).rand(5, 4)
    study = make_scored_study(
        lambda run: scores[int(run.dataset.name), run.params["n_init"] - 1],
        [TUNED],
        datasets=make_dataset_entries(5),
        selection={"scope": scope},
    )
    totals = {
        "dataset": scores,
        "global": scores.sum(axis=0) + 0 * scores,
        "leave-one-out": scores.sum(axis=0) - scores,
    }
    assert get_selected_values(study) == (totals[scope].argmax(axis=1) + 1).tolist()
    phrase = {"dataset": "on each data set", "global": "once for all", "leave-one-out": "on the other data sets"}[scope]
    assert all(phrase in table.legend for table in study.tables)
    assert ("inflates" in study.tables[0].legend) == (scope != "leave-one-out")


def test_leave_one_out_excludes_other_versions_of_data_set(make_scored_study):
    datasets = ["iris", "wine", {"name": "scaled", "use": "wine", "scale": "zscore"}]
    best = {"iris": (1, 0.5), "wine": (2, 0.9), "scaled": (2, 0.9)}

    def get_score(run):
        value, score = best[run.dataset.name]
        return score * (run.params["n_init"] == value)

    study = make_scored_study(get_score, [TUNED], datasets=datasets, selection={"scope": "leave-one-out"})
    assert get_selected_values(study) == [2, 1, 1]


def test_global_selection_ranks_metric_with_units(make_scored_study, make_dataset_entries):
    errors = {"0": [1e6, 2e6, 3e6, 4e6], "1": [4, 1, 2, 3], "2": [4, 1, 2, 3]}
    study = make_scored_study(
        lambda run: errors[run.dataset.name][run.params["n_init"] - 1],
        [TUNED | {"select": "sse"}],
        datasets=make_dataset_entries(3),
        metrics=["sse"],
        selection={"scope": "global"},
    )
    assert get_selected_values(study) == [2, 2, 2]


@pytest.mark.parametrize(
    ("best", "score", "is_marked"), [(1, 0.8, True), (4, 0.8, True), (2, 0.8, False), (4, 1, False)]
)
def test_edge_of_grid_is_marked_unless_score_is_perfect(make_scored_study, best, score, is_marked):
    study = make_scored_study(lambda run: score * (run.params["n_init"] == best), [TUNED])
    assert [any("edge" in text for text in table.footnotes.values()) for table in study.tables] == [is_marked] * 2


def test_variant_changes_no_rank_or_correction(make_scored_study, make_dataset_entries):
    scores = dict(zip("ABCV", np.random.RandomState(0).rand(4, 8), strict=True))

    def build_tables(entries, **table_keys):
        study = make_scored_study(
            lambda run: scores[run.algorithm][int(run.dataset.name)],
            entries,
            datasets=make_dataset_entries(8),
            reference="A",
            tables=[{"name": "ari", **table_keys}],
        )
        return {table.name: dict(table.rows) for table in study.tables}

    algorithms = [TUNED, "B", "C", {"name": "V", "variant_of": "A", "params": {"init": "random"}}]
    expected, tables = build_tables(algorithms[:3]), build_tables(algorithms)
    assert tables.pop("ablation")["Mean"][1].value == pytest.approx((scores["V"] - scores["A"]).mean())
    assert tables == expected
    listed = build_tables(algorithms, algorithms=list("ABCV"))["ari"]
    for row in ("Average rank", "Holm p"):
        assert [cell.text for cell in listed[row]] == [cell.text for cell in expected["ari"][row]] + [""]
