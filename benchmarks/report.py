"""The rank tests are compared with SciPy and scikit-posthocs.

The report has no peer. Its baseline is a plain matplotlib script that draws only the cluster panels, one for
each algorithm and data set, as SVG and PDF. kmx also makes the tables, the rank tests, the other figures and
the page. Both start from finished runs with imports done, and write nothing.
"""

from collections.abc import Iterator
from functools import partial
from io import BytesIO

import numpy as np

from benchmarks.harness import Case, Comparison, Observation, compare_with_peers, measure_job
from kmx.plan import Plan
from kmx.records import Curve, Diagnostics, Metric, Outcome
from kmx.report.assemble import make_study
from kmx.report.pages.study import render_report_files
from kmx.report.records import Comparison as ScoreMatrix
from kmx.report.statistics.rank_tests import run_rank_tests
from kmx.study.contents import render_deterministic_files, render_volatile_files
from kmx.study.planning import build_plan

TITLE = "Tables, statistics and figures"


def list_cases() -> Iterator[Case]:
    yield Case("rank tests, 20 data sets x 10 algorithms", partial(_compare_rank_tests, 20, 10))
    yield Case("tables and report, 3 data sets x 4 algorithms", partial(_compare_small_report, 3, 4))
    yield Case("tables and report, 100 data sets x 10 algorithms", partial(_measure_large_report, 100, 10))


def _compare_rank_tests(n_datasets: int, n_algorithms: int) -> Comparison:
    import scikit_posthocs
    from scipy.stats import friedmanchisquare

    means = np.random.RandomState(0).rand(n_datasets, n_algorithms) + np.arange(n_algorithms) / 20
    names = [list(map(str, range(count))) for count in means.shape]

    def run_kmx():
        # A new comparison each time, since test results are cached per comparison.
        return run_rank_tests(ScoreMatrix(Metric("ari", "higher", "", requires_labels_true=True), *names, means))

    def run_peer():
        holm = scikit_posthocs.posthoc_wilcoxon(means.T, p_adjust="holm")
        return friedmanchisquare(*means.T), holm.to_numpy()

    def results_agree(kmx_result, peer_result):
        holm = [(pair.holm_p, peer_result[1][int(pair.first), int(pair.second)]) for pair in kmx_result.pairs]
        return np.allclose(kmx_result.friedman, peer_result[0], atol=0) and np.allclose(*np.transpose(holm), atol=0)

    name = f"rank tests, {n_datasets} data sets x {n_algorithms} algorithms"
    return compare_with_peers(name, run_kmx, {"scikit-posthocs": run_peer}, results_agree)


def _generate_outcomes(n_datasets: int, n_algorithms: int) -> tuple[Plan, list[Outcome]]:
    """Return a plan of ten seeds on 300 rows, and outcomes with random scores and one curve per fit."""
    blobs = {"n_samples": 300, "n_features": 6}
    config = {
        "datasets": [{"name": f"set {i}", "blobs": blobs | {"seed": i}} for i in range(n_datasets)],
        "algorithms": [{"name": f"method {i}", "use": "kmeans"} for i in range(n_algorithms)],
    }
    plan, rng = build_plan(config), np.random.RandomState(0)
    curve = Curve("iteration", "sum of squares", list(range(50)), (1 / np.arange(1, 51)).tolist())
    fitted = partial(Outcome, "ok", seconds=0.1, diagnostics=Diagnostics(curves={"objective": curve}))
    scores = [{name: rng.rand() for name in plan.metrics} for _ in plan.runs]
    return plan, [fitted(labels=run.dataset.y, scores=s) for run, s in zip(plan.runs, scores, strict=True)]


def _render_result_files(plan: Plan, outcomes: list[Outcome], previous_files: dict) -> dict:
    study = make_study(plan, outcomes)
    return (
        render_deterministic_files(study)
        | render_volatile_files(study)
        | render_report_files(plan, study, previous_files.get)
    )


def _draw_baseline_panels(plan: Plan) -> None:
    from matplotlib.figure import Figure
    from sklearn.decomposition import PCA

    for dataset in plan.datasets.values():
        points, figure = PCA(2).fit_transform(dataset.X), Figure()
        for axes in figure.subplots(1, len(plan.algorithms)):
            axes.scatter(*points.T, c=dataset.y, s=4)
        for suffix in ("svg", "pdf"):
            figure.savefig(BytesIO(), format=suffix)


def _compare_small_report(n_datasets: int, n_algorithms: int) -> Comparison:
    plan, outcomes = _generate_outcomes(n_datasets, n_algorithms)
    return compare_with_peers(
        f"tables and report, {n_datasets} data sets x {n_algorithms} algorithms",
        partial(_render_result_files, plan, outcomes, {}),
        {"plain matplotlib": partial(_draw_baseline_panels, plan)},
        lambda *_: "figures, not compared",
    )


def _measure_large_report(n_datasets: int, n_algorithms: int) -> Observation:
    plan, outcomes = _generate_outcomes(n_datasets, n_algorithms)
    name = f"tables and report, {n_datasets} data sets x {n_algorithms} algorithms"
    first = measure_job(partial(_render_result_files, plan, outcomes, {}), warm_up=False)
    rerun = measure_job(partial(_render_result_files, plan, outcomes, first.result), warm_up=False)
    return Observation(name, f"{first.seconds:.1f} s, or {rerun.seconds:.1f} s if no figure changed")
