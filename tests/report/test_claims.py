"""Verdicts from scores that each test specifies."""

import pytest

from kmx.report.tables.markdown import render_claims_markdown

MEANS = {("iris", "A"): 0.8, ("iris", "B"): 0.7, ("wine", "A"): 0.3, ("wine", "B"): 0.35}


@pytest.mark.parametrize(
    ("claim", "status"),
    [
        ({"is": "higher", "versus": "B"}, "mixed"),
        ({"is": "higher", "versus": "B", "over": "mean"}, "holds"),
        ({"is": "higher", "versus": "B", "datasets": "iris"}, "holds"),
        ({"is": "higher", "versus": "B", "datasets": "iris", "margin": 0.1}, "fails"),
        ({"is": "close", "versus": "B", "margin": 0.1}, "holds"),
        ({"is": "lower", "versus": "B", "factor": 0.5}, "fails"),
        ({"is": "lower", "versus_value": 0.81}, "holds"),
        ({"is": "lower", "datasets": "wine", "versus_datasets": "iris"}, "holds"),
    ],
)
def test_verdict_status_follows_relation(make_scored_study, claim, status):
    claims = [{"claim": "c", "metric": "ari", "subject": "A"} | claim]
    assert (
        make_scored_study(lambda run: MEANS[run.dataset.name, run.algorithm], claims=claims).verdicts[0].status
        == status
    )


def test_claim_must_hold_against_every_baseline(make_scored_study):
    claims = [{"claim": "c", "metric": "ari", "subject": "B", "is": "higher", "versus": ["A", "C"]}]
    verdict = make_scored_study(lambda run: "ABC".index(run.algorithm), "ABC", claims=claims).verdicts[0]
    assert (verdict.status, verdict.summary) == ("fails", "true on neither data set")


def test_claim_on_failed_runs_is_undecided(make_scored_study):
    claims = [{"claim": "c", "metric": "ari", "subject": "A", "is": "higher", "versus": "B"}]
    study = make_scored_study(
        lambda run: {"status": "failed", "message": "boom"} if run.algorithm == "B" else 1.0, claims=claims
    )
    assert study.verdicts[0].status == "undecided"
    assert "B: Failed: boom (2 of 2 runs)" in render_claims_markdown("t", study.verdicts, timed=False)


def test_shared_grid_parameter_is_compared_at_equal_values(make_scored_study):
    entries = [{"name": name, "use": "kmeans", "grid": {"n_clusters": [2, 3]}} for name in "AB"]
    claims = [{"claim": "c", "metric": "ari", "subject": "A", "is": "higher", "versus": "B"}]
    study = make_scored_study(lambda run: run.params["n_clusters"] + (run.algorithm == "A") / 2, entries, claims=claims)
    assert (study.verdicts[0].status, study.verdicts[0].summary) == ("holds", "true under both readings")


GRID = {"name": "A", "use": "kmeans", "grid": {"n_clusters": [2, 3], "init": ["first", "random"]}}
HIGH = {"claim": "c", "metric": "ari", "subject": "A", "is": "higher", "versus_value": 0.5}


def test_claim_fails_if_no_reading_holds_on_all_datasets(make_scored_study):
    study = make_scored_study(
        lambda run: (run.params["n_clusters"] == 2) == (run.dataset.name == "iris"), [GRID], claims=[HIGH]
    )
    (verdict,) = study.verdicts
    assert (verdict.status, verdict.summary) == ("fails", "true under none of the 4 readings")
    assert [(label, cells[0].text) for label, cells in verdict.evidence.rows] == [*verdict.readings.items()]
    assert [*verdict.readings.values()] == ["mixed"] * 4
    assert "No reading makes it hold on all its data sets" in verdict.reason


@pytest.mark.parametrize(
    ("holds", "names"),
    [
        (lambda k, init: init == "first", "readings with init=first"),
        (lambda k, init: init == "first" and k == 3, "reading with n_clusters=3 and init=first"),
        (lambda k, init: init == "first" or k == 3, "readings with init=first or n_clusters=3"),
    ],
)
def test_reason_lists_readings_that_hold(make_scored_study, holds, names):
    study = make_scored_study(lambda run: holds(run.params["n_clusters"], run.params["init"]), [GRID], claims=[HIGH])
    assert (study.verdicts[0].status, study.verdicts[0].reason) == (
        "mixed",
        f"It holds only under the {names}.",
    )


def test_readings_combine_dataset_groups_with_baseline_grid(make_scored_study):
    baseline = {"name": "B", "use": "kmeans", "grid": {"n_clusters": [2, 3]}}
    claim = HIGH | {"versus": "B", "versus_value": None, "readings": {"small": "iris", "large": "wine"}}

    def get_score(run):
        return run.params["n_clusters"] if run.algorithm == "B" else 2.5 * (run.dataset.name == "wine")

    readings = make_scored_study(get_score, ["A", baseline], claims=[claim]).verdicts[0].readings
    assert len(readings) == 4
    assert [name for name, status in readings.items() if status == "holds"] == ["large, n_clusters=2 for B"]


def test_reason_includes_values_of_beside_metric(make_scored_study):
    scores = {
        "A": {"iterations": 142, "total_iterations": 284},
        "B": {"iterations": 86, "total_iterations": 3070},
    }
    claim = {
        "claim": "c",
        "metric": "iterations",
        "subject": "A",
        "is": "lower",
        "versus": "B",
        "factor": 0.1,
    }
    claims = [claim | {"datasets": "wine", "beside": "total_iterations"}]
    (verdict,) = make_scored_study(lambda run: scores[run.algorithm], claims=claims).verdicts
    assert verdict.test == "On wine, the number of iterations of A is below 0.1 times that of B."
    assert verdict.reason == (
        "On wine, A has 142 against 86 for B, and needs less than 8.6. By the total number of iterations it "
        "would hold: A has 284 against 3,070 for B, and needs less than 307."
    )


def test_tolerance_around_zero_is_described_as_upper_bound(make_scored_study):
    claims = [HIGH | {"metric": "k_error", "is": "close", "versus_value": 0, "margin": 1}]
    assert make_scored_study(lambda run: 0, claims=claims).verdicts[0].test == (
        "On iris and wine, the error in the number of clusters is at most 1 for A."
    )
