"""The code, files and packages that a study depends on, and their versions for its provenance."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from kmx import fitting
from kmx.execution.dependency_tracker import needs_tracking
from kmx.execution.inputs import Inputs, list_static_inputs
from kmx.execution.keys import CacheKeys
from kmx.execution.source_scan import scan_source
from kmx.execution.store import Store
from kmx.fitting.references import PickledReference, PrecomputedLabels
from kmx.fitting.user_files import FileReference, find_package
from kmx.plan import Plan
from kmx.records import CallableReference

_KNOWN_DISTRIBUTIONS = {"kmx": "kmx", "sklearn": "scikit-learn"}

_map_packages_to_distributions = cache(metadata.packages_distributions)


def list_references(plan: Plan) -> list[CallableReference]:
    """Return the distinct algorithms, steps, custom metrics and loaders of `plan`."""
    loaders = dict.fromkeys(spec.entry.loader for spec in plan.config.datasets if spec.entry.loader)
    references = [
        *(reference for spec in plan.algorithms for reference in (spec.code, *spec.steps)),
        *(metric.function for metric in plan.metrics.values() if isinstance(metric.function, CallableReference)),
        *(fitting.resolve_reference(loader, plan.config.directory) for loader in loaders),
    ]
    return [reference for reference in dict.fromkeys(references) if not isinstance(reference, PrecomputedLabels)]


def load_recorded_inputs(references: Iterable[CallableReference], store_path: Path) -> dict[CallableReference, Inputs]:
    """Return what each of `references` read when it last ran, according to the store at `store_path`."""
    inputs: dict[CallableReference, Inputs] = {reference: {} for reference in references}
    if tracked := [*filter(needs_tracking, inputs)]:
        with closing(Store(store_path, writable=False)) as store:
            keys = CacheKeys(store.load_inputs)
            for reference in tracked:
                code_key, index, _ = keys.get_code_version(reference)
                # Code with untracked inputs never matches a stored state, so its latest state is used.
                states = store.load_inputs(code_key) or [{}]
                inputs[reference] = states[min(index, len(states) - 1)]
    return inputs


def list_packages(recorded_inputs: dict[CallableReference, Inputs]) -> list[str]:
    """Return the top-level third-party packages that the references in `recorded_inputs` import."""
    names: set[str] = set()
    for reference, inputs in recorded_inputs.items():
        input_names = (*list_static_inputs(reference), *inputs)
        names.update(name.removeprefix("package ") for name in input_names if name.startswith("package "))
        names.update(_iterate_named_packages(reference))
    return sorted(name for name in names - {"kmx", *sys.stdlib_module_names} if find_package(name))


def _iterate_named_packages(reference: CallableReference) -> Iterator[str]:
    if isinstance(reference, FileReference):
        local_names = {name for path in reference.imported for name in (path.stem, path.parent.name)}
        yield from scan_source(reference).imported_packages - local_names
    elif isinstance(reference, PickledReference):
        # A pickle stores a module name as a length-prefixed string.
        names = re.findall(rb"\x8c.([A-Za-z]\w*)", reference.source or b"", re.DOTALL)
        yield from (name for name in map(bytes.decode, names) if name in sys.modules)
    elif "." in reference.use:
        yield reference.use.partition(".")[0]


def find_distributions(package: str) -> list[metadata.Distribution]:
    """Return the installed distributions that provide the top-level `package`."""
    name = _KNOWN_DISTRIBUTIONS.get(package, package)
    with suppress(metadata.PackageNotFoundError):
        distribution = metadata.distribution(name)
        # Scanning every installed distribution takes as long as a small study, and most have their package's name.
        if package in _KNOWN_DISTRIBUTIONS or _has_top_level_module(distribution, package):
            return [distribution]
    distributions = []
    for name in dict.fromkeys(_map_packages_to_distributions().get(package, [package])):
        with suppress(metadata.PackageNotFoundError):
            distributions.append(metadata.distribution(name))
    return distributions


def _has_top_level_module(distribution: metadata.Distribution, package: str) -> bool:
    return bool(re.search(rf"(?m)^{re.escape(package)}(?:/__init__)?\.py,", distribution.read_text("RECORD") or ""))


def collect_package_versions(plan: Plan, store_path: Path) -> dict[str, str]:
    """Return the version of each third-party package that `plan` uses, by distribution name."""
    versions: dict[str, str] = {}
    for package in list_packages(load_recorded_inputs(list_references(plan), store_path)):
        # A module on PYTHONPATH has no distribution.
        versions |= {distribution.name: distribution.version for distribution in find_distributions(package)} or {
            package: str(getattr(sys.modules.get(package), "__version__", "unversioned"))
        }
    return versions


def merge_versions(provenance: dict[str, str], versions: dict[str, str]) -> dict[str, str]:
    """Return `provenance` with `versions` inserted after the versions that it already has."""
    items = list(provenance.items())
    index = list(provenance).index("machine")
    return dict([*items[:index], *versions.items(), *items[index:]])
