"""The seeds that `select` uses, and the validation of the `selection` section."""

from itertools import count, islice

from kmx.config.loading import Config
from kmx.config.validation import ErrorCollector

# Far above the reported seeds, so that raising `seeds` keeps the stored selection runs.
_FIRST_SELECTION_SEED = 1_000_000


def list_selection_seeds(config: Config, errors: ErrorCollector, reported_seeds: list[int]) -> list[int]:
    """Return the seeds to select on, none of which is in `reported_seeds`; empty if selection uses those."""
    requested, reported = config.selection.seeds, set(reported_seeds)
    if isinstance(requested, str) or not any(entry.select for entry in config.algorithms.values()):
        return []
    if not isinstance(requested, list):
        unused = (seed for seed in count(_FIRST_SELECTION_SEED) if seed not in reported)
        return list(islice(unused, requested or len(reported_seeds)))
    if shared := reported.intersection(requested):
        remedy = "List other seeds, or write 'seeds: reported' to select on the reported ones."
        errors.add(("selection", "seeds"), f"The selection seed {min(shared)} is also a reported seed.", remedy)
    if len(set(requested)) < len(requested):
        errors.add(("selection", "seeds"), "A value of 'seeds' is listed twice.", "List each seed once.")
    return requested


def validate_selection(config: Config, errors: ErrorCollector) -> None:
    """Add to `errors` each algorithm that cannot be selected under the scope, or inherit a selection."""
    if errors:
        return
    scope, entries = config.selection.scope, {entry.label: entry for entry in config.algorithms.values()}
    for key_path, entry in config.algorithms.items():
        names = entry.datasets or list(config.source_indices)
        if entry.variant_of and (covered := entries[config.get_full_method(entry.label)].datasets):
            for name in sorted(set(names).difference(covered))[:1]:
                problem = f"The full method of '{entry.label}' is not run on {name}."
                errors.add((*key_path, "datasets"), problem, "List only data sets of the full method.")
        if entry.per_dataset_grid and scope != "dataset":
            remedy = "Use one grid; a key such as eps/neighbor_distance adapts it to each data set."
            errors.add(
                (*key_path, "per_dataset_grid"), f"'scope: {scope}' needs the same grid on all data sets.", remedy
            )
        if entry.select and scope == "leave-one-out" and len({config.source_indices[name] for name in names}) < 2:
            problem = f"'scope: leave-one-out' needs two independent data sets, and '{entry.label}' has one."
            errors.add((*key_path, "select"), problem, "Add a data set, or use 'scope: dataset'.")
