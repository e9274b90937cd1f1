"""The citations of the methods and data sets that a study uses."""

from kmx.citations import Citation, find_method_citations
from kmx.config.loading import Config
from kmx.datasets.description import DatasetDescription
from kmx.datasets.named import describe_named_dataset, describe_repository_dataset
from kmx.fitting import SKLEARN_ALIASES
from kmx.metrics.registry import get_builtin_name
from kmx.plan import Plan
from kmx.records import CallableReference
from kmx.report.records import Study
from kmx.study.dependencies import list_references


def describe_public_datasets(config: Config) -> list[DatasetDescription]:
    """Describe each distinct named, UCI or OpenML data set of `config`."""
    specs = [spec for spec in config.datasets if spec.source in ("use", "uci", "openml")]
    sources = dict.fromkeys((spec.source, getattr(spec.entry, spec.source), spec.entry.version) for spec in specs)
    descriptions = [
        describe_named_dataset(name) if source == "use" else describe_repository_dataset(source, name, version)
        for source, name, version in sources
    ]
    return list({description.name: description for description in descriptions}.values())


def collect_method_citations(plan: Plan, study: Study) -> list[Citation]:
    """Return the citations of the built-in and scikit-learn algorithms of `plan`, and of the metrics and tests."""
    references = [reference for reference in list_references(plan) if type(reference) is CallableReference]
    names = {reference.use for reference in references}
    if any(name.startswith("sklearn.") or name in SKLEARN_ALIASES for name in names):
        names.add("sklearn")
    names.update(filter(None, map(get_builtin_name, plan.metrics.values())))
    return find_method_citations([*names, *(["rank tests"] if study.comparisons else [])])
