"""Notes that describe how the values in a table or test were obtained."""

from collections.abc import Iterable, Iterator, Sequence

from kmx.config.ranges import format_params
from kmx.config.relative_keys import SCALE_DESCRIPTIONS, split_key
from kmx.fitting import Method
from kmx.formatting.phrases import join_names
from kmx.metrics.scoring import describe_noise_handling
from kmx.plan import AlgorithmSpec
from kmx.records import OUTLIER, Metric
from kmx.report.protocol import describe_protocol
from kmx.report.summary import Column, QuotedResults, Summary, Variant, filter_variants

_MAX_SETTINGS_LENGTH = 400


def capitalize_first(text: str) -> str:
    return text[:1].upper() + text[1:]


def describe_methodology(
    summary: Summary,
    metrics: Sequence[Metric],
    datasets: Sequence[str],
    columns: Sequence[Column],
    *,
    with_departures: bool = True,
) -> str:
    """Describe the parameter selection, departures, quoted results and noise handling that affect `columns`."""
    sentences = [*describe_protocol(summary, _list_specs(columns))]
    sentences += filter(None, [describe_departures(summary, datasets, columns)] if with_departures else [])
    for variant in filter_variants(columns):
        sentences += _describe_overrides(variant, datasets)
    for column in columns:
        if isinstance(column, QuotedResults):
            source = f" ({column.source.rstrip('.')})" if column.source else ""
            sentences.append(f"The numbers for {column.name} are quoted{source}, not computed here.")
    if any(isinstance(column, QuotedResults) for column in columns):
        sentences.append("A quoted number ties with any value that rounds to it.")
    if get_noise_rule(summary, metrics, datasets, columns):
        sentences.append(describe_noise_handling(metrics))
    return " ".join(sentences)


def get_noise_rule(
    summary: Summary, metrics: Sequence[Metric], datasets: Sequence[str], columns: Sequence[Column]
) -> str:
    """Return the noise rule of `metrics`, listed per metric if they differ, or "" if it affects no score."""
    rules = {metric.name: metric.noise for metric in metrics if metric.noise}
    # An explicitly configured rule is reported even if no run has outliers.
    is_configured = summary.plan.config.header.noise != "group" and any(m.requires_labels_true for m in metrics)
    if not rules or not (is_configured or summary.contains_outliers(datasets, filter_variants(columns))):
        return ""
    if len(set(rules.values())) == 1:
        return next(iter(rules.values()))
    return "; ".join(f"{name}: {rule}" for name, rule in rules.items())


def _list_specs(columns: Iterable[Column]) -> list[AlgorithmSpec]:
    return list({variant.name: variant.spec for variant in filter_variants(columns)}.values())


def describe_departures(summary: Summary, datasets: Sequence[str], columns: Sequence[Column]) -> str:
    """Describe how `columns`, with the parameters run on `datasets`, depart from the papers that name them."""
    groups: dict[tuple[str, str], tuple[Method, dict[str, None]]] = {}
    for variant in filter_variants(columns):
        results = {} if variant.spec.precomputed_labels else {n: summary.get_results(n, variant) for n in datasets}
        first_runs = {name: runs[0][0] for name, runs in results.items() if runs}
        runs_by_params = {run.params_text: run for run in first_runs.values()}
        methods = {params: Method.from_run(run) for params, run in runs_by_params.items()}
        texts = {params: method.describe_departures("") for params, method in methods.items()}
        for text, method in dict(zip(texts.values(), methods.values(), strict=True)).items():
            # Tuning may select the published form on some data sets and another form on the rest.
            affected = [name for name, run in first_runs.items() if texts[run.params_text] == text]
            scope = f"On {join_names(affected)}, " if len(affected) < len(first_runs) else ""
            groups.setdefault((scope, text), (method, {}))[1][variant.label] = None
    sentences = []
    for (scope, _), (method, names) in groups.items():
        quantifier = "" if len(names) == 1 else "each of " if scope else "Each of "
        sentences.append(method.describe_departures(scope + quantifier + join_names([*names])))
    return " ".join(filter(None, sentences))


def _describe_overrides(variant: Variant, datasets: Sequence[str]) -> Iterator[str]:
    """Yield a note for each of `datasets` on which `per_dataset` changes `variant` from what its label says."""
    spec, combination = variant.spec, variant.combination or {}
    for dataset in filter(spec.entry.per_dataset.__contains__, datasets):
        deviations = spec.build_method(combination, dataset).deviating_params
        if deviations and deviations != spec.build_method(combination).deviating_params:
            yield f"On {dataset}, {variant.name} runs with {format_params(deviations)}."


def describe_metrics(summary: Summary, metrics: Sequence[Metric], datasets: Sequence[str]) -> Iterator[str]:
    for metric in metrics:
        direction = f" ({metric.better} is better)" if metric.better else ""
        params = f", with {format_params(metric.params)}" if metric.params else ""
        yield f"{metric.name}{direction}: {metric.description.rstrip('.')}{params}."
    if any(metric.requires_labels_true for metric in metrics):
        classes = {name: summary.plan.datasets[name].y for name in datasets}
        if partly_labeled := [name for name, y in classes.items() if y is not None and y.min() == OUTLIER]:
            yield f"In {join_names(partly_labeled)}, rows without a true class are excluded from the external metrics."


def describe_algorithms(columns: Sequence[Column]) -> Iterator[str]:
    for spec in _list_specs(columns):
        settings = spec.format_settings()
        if len(settings) > _MAX_SETTINGS_LENGTH:
            settings = f"{settings[:_MAX_SETTINGS_LENGTH]}... (see runs.csv)"
        yield f"{spec.name}: {settings}. {spec.entry.note}".strip()
    scale_names = {split_key(key)[2] for spec in _list_specs(columns) for key in (*spec.grid, *spec.entry.params)}
    yield from (f"{name} is {text}." for name, text in SCALE_DESCRIPTIONS.items() if name in scale_names)


def describe_datasets(summary: Summary, datasets: Sequence[str]) -> Iterator[str]:
    datasets_by_note: dict[str, list[str]] = {}
    for name in datasets:
        for note in summary.plan.datasets[name].notes:
            datasets_by_note.setdefault(note, []).append(name)
    for note, names in datasets_by_note.items():
        yield f"{'All data sets' if len(names) == len(datasets) > 2 else ', '.join(names)}: {note}"
