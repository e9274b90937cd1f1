"""Parse the entries under `algorithms`: their grids, and what a variant inherits."""

from collections.abc import Mapping
from typing import Any

from kmx.config.dataset_specs import parse_steps
from kmx.config.default_grids import build_default_grid
from kmx.config.document import KeyPath
from kmx.config.ranges import GridParser, format_params
from kmx.config.relative_keys import get_parameter_name, validate_relative_key
from kmx.config.schema import AlgorithmEntry, SelectionEntry, expand_shorthand
from kmx.config.validation import ErrorCollector
from kmx.errors import suggest_name

_GRID_KEYS = ("grid", "per_dataset_grid", "select")
_RUN_KEYS = ("use", "params", "steps", "per_dataset", "variant_of", *_GRID_KEYS)
_INHERITED_KEYS = ("use", "steps", "datasets")


class ParsedAlgorithm(AlgorithmEntry):
    """An entry in which each step is a CallableEntry and each grid contains lists."""

    default_range_keys: list[str] | None = None
    """With `grid: default`, the keys of `grid` whose values are a range; otherwise None."""

    @property
    def merged_grid(self) -> dict[str, list[Any]]:
        """The distinct values of each parameter in `grid` and `per_dataset_grid`."""
        if not self.per_dataset_grid:
            return self.grid
        values_by_text: dict[str, dict[str, Any]] = {}
        for grid in (self.grid, *self.per_dataset_grid.values()):
            for key, values in grid.items():
                values_by_text.setdefault(key, {}).update({format_params({key: value}): value for value in values})
        return {key: list(values.values()) for key, values in values_by_text.items()}

    def get_grid(self, dataset_name: str) -> dict[str, list[Any]]:
        """Return `grid` with the parameters that `per_dataset_grid` gives for `dataset_name` replaced."""
        overrides = self.per_dataset_grid.get(dataset_name, {})
        replaced = {get_parameter_name(key) for key in overrides if key not in self.grid}
        return {key: values for key, values in self.grid.items() if get_parameter_name(key) not in replaced} | overrides


def parse_algorithm(
    errors: ErrorCollector, grid_parser: GridParser, selection: SelectionEntry, value: Any, key_path: KeyPath
) -> ParsedAlgorithm | None:
    """Parse `value`, an item of `algorithms`. Return None if it is invalid."""
    keys = list(value) if isinstance(value, dict) else []
    external_keys = [key for key in ("labels", "quoted") if key in keys]
    if "name" not in keys and (named_keys := [key for key in (*external_keys, "variant_of") if key in keys]):
        errors.add(key_path, f"An entry with '{named_keys[0]}' needs a 'name'.", "Add its column heading.")
        return None
    fields = expand_shorthand(value)
    if is_default_grid := "grid" in keys and str(value["grid"]).lower() == "default":
        fields = fields | {"grid": {}}
    entry = errors.validate_section(AlgorithmEntry, fields, key_path)
    if entry is None or ("variant_of" in keys and entry.variant_of is None):
        if entry and value["variant_of"] is None:
            errors.add((*key_path, "variant_of"), "'variant_of' is empty.", "Name the full method.")
        return None
    if external_keys:
        source, *conflicts = external_keys
        for key in [*_RUN_KEYS, *conflicts, *(["datasets", "noise_label"] if source == "quoted" else [])]:
            if key in keys:
                errors.add((*key_path, key), f"'{key}' cannot be combined with '{source}'.", "Remove it.")
        if not getattr(entry, source):
            if value[source] in (None, {}, ""):
                errors.add((*key_path, source), f"'{source}' is empty.", "Give it a value.")
            return None
    elif "noise_label" in entry.model_fields_set:
        errors.add((*key_path, "noise_label"), "'noise_label' requires 'labels'.", "Remove it.")
    update: dict[str, Any] = {"steps": list(parse_steps(entry.steps, key_path, errors).values())}
    if entry.variant_of:
        for key in filter(keys.__contains__, _GRID_KEYS):
            remedy = "A variant uses the selected parameters of its full method; to tune it, remove 'variant_of'."
            errors.add((*key_path, key), f"'{key}' cannot be combined with 'variant_of'.", remedy)
        update |= {"grid": {}, "per_dataset_grid": {}, "select": None}
    else:
        update |= _parse_grids(errors, grid_parser, entry, key_path)
        if is_default_grid:
            with errors.capture_error((*key_path, "grid")):
                trial_count = selection.trials if entry.select else None
                update["grid"], update["default_range_keys"] = build_default_grid(entry.use, entry.params, trial_count)
        has_values = update["grid"] or any(update["per_dataset_grid"].values())
        if (is_default_grid or entry.grid or entry.per_dataset_grid) and not has_values:
            # The grid is invalid or has nothing to tune; `select` without a grid would be a cascading error.
            update["select"] = None
    if isinstance(entry.labels, dict) and entry.datasets is None:
        update["datasets"] = list(entry.labels)
    # `expand_shorthand` copies `name` to a missing `use`, which a variant inherits instead.
    given_keys = entry.model_fields_set - ({"use"} if entry.variant_of and "use" not in keys else set())
    parsed = ParsedAlgorithm.model_construct(given_keys, **(dict(entry) | update))
    _validate_relative_keys(errors, parsed, key_path)
    return parsed


def _parse_grids(
    errors: ErrorCollector, grid_parser: GridParser, entry: AlgorithmEntry, key_path: KeyPath
) -> dict[str, Any]:
    if entry.per_dataset_grid and not entry.select:
        errors.add((*key_path, "per_dataset_grid"), "'per_dataset_grid' requires 'select'.", "Name a metric there.")
    return {
        "grid": grid_parser.parse_grid(entry.grid, (*key_path, "grid")),
        "per_dataset_grid": {
            name: grid_parser.parse_grid(grid, (*key_path, "per_dataset_grid", name))
            for name, grid in entry.per_dataset_grid.items()
        },
    }


def _validate_relative_keys(errors: ErrorCollector, entry: ParsedAlgorithm, key_path: KeyPath) -> None:
    sections: list[tuple[KeyPath, dict[str, Any]]] = [(("params",), entry.params), (("grid",), entry.grid)]
    for section_name in ("per_dataset", "per_dataset_grid"):
        sections += [((section_name, name), mapping) for name, mapping in getattr(entry, section_name).items()]
    for section, mapping in sections:
        names = list(map(get_parameter_name, mapping))
        for index, (key, value) in enumerate(mapping.items()):
            with errors.capture_error((*key_path, *section, key)):
                validate_relative_key(key, value if section[0] in ("grid", "per_dataset_grid") else [value])
            if key != names[index] and names.count(names[index]) > 1:
                errors.add((*key_path, *section, key), f"'{names[index]}' is given twice.", "Keep one.")


def resolve_variants(
    errors: ErrorCollector, entries: Mapping[KeyPath, ParsedAlgorithm], *, is_complete: bool
) -> dict[KeyPath, ParsedAlgorithm]:
    """Return `entries` with each variant's `use`, `steps` and `datasets` inherited, and invalid variants omitted.

    Unless `is_complete`, an unknown `variant_of` may name an invalid entry, and is not reported.
    """
    by_name = {entry.label: entry for entry in entries.values()}

    def inherit_keys(entry: ParsedAlgorithm, key_path: KeyPath) -> ParsedAlgorithm | None:
        path, chain = (*key_path, "variant_of"), [entry]
        while name := chain[-1].variant_of:
            if name not in by_name:
                if is_complete and len(chain) == 1:
                    errors.add(path, f"The study has no algorithm '{name}'.", suggest_name(name, by_name))
                return None
            if any(name == ancestor.label for ancestor in chain):
                errors.add(path, f"'{name}' is a variant of itself.", "Name the full method.")
                return None
            chain.append(by_name[name])
        root = chain[-1]
        if root.quoted or root.labels is not None:
            errors.add(path, f"'{root.label}' is not run by kmx, so it has no variants.", "Name an entry with 'use'.")
            return None
        if root.grid and not root.select:
            errors.add(path, f"'{root.label}' has a grid but no selected parameters.", "Give it 'select'.")
            return None
        sources = {key: next((a for a in chain if key in a.model_fields_set), root) for key in _INHERITED_KEYS}
        return entry.model_copy(update={key: getattr(source, key) for key, source in sources.items()})

    resolved = {path: inherit_keys(entry, path) if entry.variant_of else entry for path, entry in entries.items()}
    return {path: entry for path, entry in resolved.items() if entry}
