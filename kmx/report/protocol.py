"""The sentences that state how a study's parameters were selected."""

from collections.abc import Iterator, Sequence

from kmx.config.relative_keys import get_parameter_name
from kmx.formatting.phrases import format_count, join_names
from kmx.plan import AlgorithmSpec
from kmx.report.summary import Summary

_SCOPE_PHRASES = {
    "dataset": "on each data set by the best mean {}",
    "global": "once for all data sets by the best mean {} over them",
    "leave-one-out": "for each data set by the best mean {} on the other data sets",
}


def describe_protocol(summary: Summary, specs: Sequence[AlgorithmSpec]) -> Iterator[str]:
    """Yield the criterion, scope, seeds and budget of the selection for `specs`; nothing if none is tuned."""
    plan, selection = summary.plan, summary.plan.config.selection
    tuned = list({spec.root.name: spec.root for spec in specs if spec.is_tuned}.values())
    if not tuned:
        return
    for name in dict.fromkeys(spec.entry.select or "" for spec in tuned):
        metric = plan.metrics[name]
        names = [_format_search_space(summary, spec) for spec in tuned if spec.entry.select == name]
        is_by_rank = metric.has_units and selection.scope != "dataset"
        criterion = _SCOPE_PHRASES[selection.scope].format(f"rank by {metric.noun}" if is_by_rank else metric.noun)
        is_biased = metric.requires_labels_true and selection.scope != "leave-one-out"
        bias_note = "; this uses the true labels, which inflates the scores" if is_biased else ""
        yield f"The parameters of {join_names(names, len(names))} are selected {criterion}{bias_note}."
    if selection.trials:
        yield f"Each has a budget of {format_count(selection.trials, 'trial')}."
    if held_out := [spec.name for spec in tuned if spec.name in summary.algorithms_with_selection_runs]:
        scope = "" if len(held_out) == len(tuned) else f" for {join_names(held_out)}"
        seed_count = format_count(len(plan.selection_seeds), "seed")
        yield f"Selection{scope} uses {seed_count} other than those reported and tested."
    elif not plan.selection_seeds and selection.scope != "leave-one-out":
        yield "Selection uses the reported seeds, which biases the means and tests toward a tuned algorithm."
    if untuned := [
        spec.name for spec in specs if not (spec.is_tuned or spec.grid or spec.precomputed_labels or spec.base)
    ]:
        yield f"Not tuned: {join_names(untuned)}."
    for spec in tuned:
        if variants := [variant.name for variant in specs if variant.base and variant.root is spec]:
            verb = "uses" if len(variants) == 1 else "use"
            yield f"{join_names(variants)} {verb} the parameters selected for {spec.name}."


def _format_search_space(summary: Summary, spec: AlgorithmSpec) -> str:
    """Return `spec.name` with its varied parameters and trial count, as in `DBSCAN (eps; 13 trials)`."""
    counts = {len(spec.list_combinations(name)) for name in summary.plan.datasets if spec.includes_dataset(name)}
    trials = f"{min(counts):,} to " * (len(counts) > 1) + format_count(max(counts), "trial")
    keys = [key for key, values in spec.grid.items() if len(values) > 1] or spec.grid
    return f"{spec.name} ({', '.join(dict.fromkeys(map(get_parameter_name, keys)))}; {trials})"
