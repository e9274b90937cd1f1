"""The figures of a study: configured figures and defaults."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from kmx.config.figures import FigureEntry, get_undrawable_reason
from kmx.config.relative_keys import get_parameter_name
from kmx.formatting.escaping import encode_file_stem
from kmx.plan import AlgorithmSpec, Plan
from kmx.report.figures.box_plots import build_dataset_box_chart, build_seed_box_chart
from kmx.report.figures.charts import Chart
from kmx.report.figures.clusters import build_cluster_chart
from kmx.report.figures.context import FigureContext
from kmx.report.figures.curves import build_curve_chart
from kmx.report.figures.ranks import build_rank_chart
from kmx.report.figures.scores import build_heatmap_chart, build_parameter_chart, build_scaling_chart, build_sweep_chart
from kmx.report.records import Study
from kmx.report.summary import Summary

MAX_DATASETS = 20
LARGE_STUDY_DATASET_COUNT = 6

_CHART_BUILDERS: dict[str, Callable[[FigureContext], Chart | None]] = {
    "parameter": build_parameter_chart,
    "heatmap": build_heatmap_chart,
    "sweep": build_sweep_chart,
    "clusters": build_cluster_chart,
    "curves": build_curve_chart,
    "spread": build_seed_box_chart,
    "box": build_dataset_box_chart,
    "scaling": build_scaling_chart,
}


@dataclass(frozen=True, eq=False)
class PlannedFigure:
    """A figure that is rendered if the runs produce data for it."""

    stem: str
    entry: FigureEntry | None = None
    """None for a rank diagram."""
    metric: str = ""
    """The metric of a rank diagram."""
    dataset: str = ""
    """Set for the default figures of one data set."""
    is_configured: bool = False


def plan_figures(plan: Plan) -> list[PlannedFigure]:
    """List the figures of `plan`. A configured figure replaces the default figure of the same name."""
    configured = {entry.name: {"entry": entry, "is_configured": True} for entry in plan.config.figures.values()}
    defaults: dict[str, dict[str, Any]] = {f"ranks-{name}": {"metric": name} for name in plan.metrics}
    defaults |= {entry.name: {"entry": entry} for entry in _plan_grid_and_sweep_figures(plan)}
    for dataset in select_plotted_datasets(plan):
        defaults |= {entry.name: {"entry": entry, "dataset": dataset} for entry in _plan_dataset_figures(plan, dataset)}
    figures = []
    seen: Counter[str] = Counter()
    for name, fields in (configured | {name: defaults[name] for name in defaults if name not in configured}).items():
        stem = encode_file_stem(name)
        # Some file systems are case-insensitive.
        seen[stem.casefold()] += 1
        count = seen[stem.casefold()]
        figures.append(PlannedFigure(stem if count == 1 else f"{stem}~{count}", **fields))
    return figures


def build_study_charts(plan: Plan, study: Study) -> dict[PlannedFigure, Chart | None]:
    summary = Summary(plan, [outcome for _, outcome in study.results])
    comparisons = {comparison.metric.name: comparison for comparison in study.comparisons}
    charts = {}
    for figure in plan_figures(plan):
        if figure.entry:
            context = FigureContext(figure.entry, summary, is_for_screen=bool(figure.dataset))
            charts[figure] = _CHART_BUILDERS[figure.entry.show](context) if context.variants else None
        elif figure.metric in comparisons:
            charts[figure] = build_rank_chart(comparisons[figure.metric])
    return charts


def select_plotted_datasets(plan: Plan) -> list[str]:
    """Return the data sets of `plan` that get default figures. A sweep is represented by its first member."""
    first_members: dict[tuple[str, str], str] = {}
    for name, dataset in plan.datasets.items():
        first_members.setdefault((dataset.sweep_name, "" if dataset.sweep_name else name), name)
    names = list(first_members.values())
    return names if len(names) <= MAX_DATASETS else names[:LARGE_STUDY_DATASET_COUNT]


def _make_entry(name: str, show: str, **keys: Any) -> FigureEntry:
    return FigureEntry.model_construct(name=name, show=show, **keys)


def _plan_dataset_figures(plan: Plan, name: str) -> Iterator[FigureEntry]:
    short_name = plan.datasets[name].sweep_name or name
    if plan.config.header.draw_rows and not get_undrawable_reason(plan.datasets[name]):
        yield _make_entry(f"clusters-{short_name}", "clusters", datasets=[name])
    yield _make_entry(f"convergence-{short_name}", "curves", datasets=[name])
    yield _make_entry(f"k-{short_name}", "curves", datasets=[name], curves=["k"])
    yield _make_entry(f"spread-{short_name}", "spread", datasets=[name])


def _plan_grid_and_sweep_figures(plan: Plan) -> Iterator[FigureEntry]:
    for spec in plan.algorithms:
        yield from _plan_grid_figures(plan, spec)
    sweeps = defaultdict(list)
    for name, dataset in plan.datasets.items():
        if dataset.sweep_values:
            sweeps[dataset.sweep_name].append(name)
    for sweep_name, members in sweeps.items():
        yield _make_entry(f"sweep-{sweep_name}", "sweep", datasets=members)


def _plan_grid_figures(plan: Plan, spec: AlgorithmSpec) -> Iterator[FigureEntry]:
    grid = spec.grid
    # A non-numeric parameter with two values is clearer in a table.
    axes = [key for key, values in grid.items() if len(values) > 2 or _is_numeric_range(values)]
    if not axes:
        return
    datasets = [name for name in plan.datasets if spec.includes_dataset(name)]
    unswept = [name for name in datasets if not plan.datasets[name].sweep_values]
    scope = {"algorithms": [spec.name], "datasets": unswept or datasets}

    def fix_other_parameters(*plotted_keys: str) -> dict[str, Any]:
        """Fix the parameters not in `plotted_keys` at their first values, unless `select` chooses them."""
        return {} if spec.entry.select else {key: grid[key][0] for key in axes if key not in plotted_keys}

    stems = {key: get_parameter_name(key) for key in axes}
    if len(axes) == 2:
        yield _make_entry(f"heatmap-{spec.name}", "heatmap", x=axes[0], y=axes[1], **scope)
    else:
        for key in axes:
            yield _make_entry(
                f"parameter-{spec.name}-{stems[key]}", "parameter", x=key, at=fix_other_parameters(key), **scope
            )


def _is_numeric_range(values: list[Any]) -> bool:
    return len(values) > 1 and all(type(value) in (int, float) for value in values)
