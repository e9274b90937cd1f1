"""Resolve a config's `use` value to a picklable CallableReference, without executing user code."""

import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kmx.algorithms import list_algorithm_names, load_algorithm_class
from kmx.errors import KmxError, suggest_name
from kmx.fitting.sklearn_aliases import SKLEARN_ALIASES
from kmx.fitting.user_files import (
    ALIAS_MODULE,
    ANY_TEXT_PATTERN,
    IMPORT_STATEMENT_PATTERN,
    RESERVED_MODULES,
    FileReference,
    collect_source_files,
    find_package,
)
from kmx.preprocessing import list_transformer_names
from kmx.records import CallableReference


@dataclass(frozen=True)
class PickledReference(CallableReference):
    """A class or function that a worker cannot import, such as one defined in a notebook. `source` is its pickle."""


@dataclass(frozen=True)
class PrecomputedLabels(CallableReference):
    """Precomputed labels that replace a clusterer. `source` contains them as little-endian int64."""


LIVE_OBJECTS: dict[CallableReference, Any] = {}
"""The objects that this process pickled. Unpickling a class in the same process would overwrite the original."""


def is_builtin(code: CallableReference) -> bool:
    """Return whether `code` refers to a built-in algorithm."""
    return type(code) is CallableReference and code.use in list_algorithm_names()


def is_builtin_step(code: CallableReference) -> bool:
    return type(code) is CallableReference and code.use.isidentifier()


def wrap_labels(labels: ArrayLike) -> CallableReference:
    """Return a reference whose fit yields `labels`."""
    return PrecomputedLabels("labels", np.asarray(labels, dtype="<i8").tobytes())


def list_source_files(code: CallableReference) -> list[Path]:
    """Return the user source files that `code` may import."""
    return [path for path, _ in code.files] if isinstance(code, FileReference) else []


def resolve_reference(use: Any, directory: Path) -> CallableReference:
    """Resolve `use`, an algorithm or function given by name or as an object. Paths are relative to `directory`."""
    usage_hint = "Other code is named as sklearn.cluster.Birch or mine.py:MyClusterer."
    return _resolve_name(use, directory.resolve(), "algorithm", [*list_algorithm_names(), *SKLEARN_ALIASES], usage_hint)


def resolve_step(use: Any, directory: Path) -> CallableReference:
    """Resolve `use`, a built-in or third-party transformer. Paths are relative to `directory`."""
    usage_hint = "Other code is named as sklearn.manifold.TSNE or mine.py:MyTransformer."
    return _resolve_name(use, directory.resolve(), "step", list_transformer_names(), usage_hint)


def _resolve_name(use: Any, directory: Path, kind: str, short_names: list[str], usage_hint: str) -> CallableReference:
    if not isinstance(use, str):
        if not (path := _find_import_path(use)):
            return _pickle_callable(use)
        use = path
    use = use.strip()
    file, colon, name = use.rpartition(":")
    if colon and file.endswith(".py"):
        return _resolve_file_name(use, (directory / Path(file).expanduser()).resolve(), name.strip(), directory)
    if use.endswith(".py"):
        raise KmxError(f"'{use}' names a file but no object in it.", f"Write {use}:Name.")
    for short_name in short_names:
        if short_name.replace("_", "-") == use.lower().replace("_", "-"):
            return CallableReference(short_name)
    parts = use.replace(":", ".").split(".")
    if len(parts) < 2 or not all(part.isidentifier() for part in parts):
        raise KmxError(f"There is no {kind} '{use}'.", f"{suggest_name(use, short_names)} {usage_hint}")
    if "__main__" in parts:
        remedy = "Save it in a file, and name it as file.py:Name. In a dict config, give the class itself."
        raise KmxError(f"Workers cannot import '{use}'.", remedy)
    if parts[:-1] in (["kmx"], ["kmx", "estimators"]):
        for builtin in list_algorithm_names():
            if load_algorithm_class(builtin).__name__ == parts[-1]:
                return CallableReference(builtin)
    return _find_local_module(use, parts, directory) or CallableReference(".".join(parts))


def _find_local_module(use: str, parts: list[str], directory: Path) -> FileReference | None:
    root_package = directory / parts[0]
    is_namespace_package = root_package.is_dir() and not (root_package / "__init__.py").is_file()
    # As in Python, an installed package takes precedence over a namespace package of the same name.
    if parts[0] in RESERVED_MODULES or (is_namespace_package and getattr(find_package(parts[0]), "origin", None)):
        return None
    for depth in range(len(parts) - 1, 0, -1):
        base = directory.joinpath(*parts[:depth])
        for path in (base / "__init__.py", base.with_suffix(".py")):
            if path.is_file():
                return _build_file_reference(use, path, ".".join(parts[:depth]), ".".join(parts[depth:]), [directory])
    return None


def _resolve_file_name(use: str, path: Path, name: str, directory: Path) -> FileReference:
    if not path.is_file():
        remedy = suggest_name(path.name, sorted(other.name for other in path.parent.glob("*.py")))
        raise KmxError("The file does not exist.", remedy or "Paths are relative to the config.", path=path)
    module = ALIAS_MODULE if "." in path.stem or path.stem in RESERVED_MODULES else path.stem
    code = _build_file_reference(use, path, module, name, [path.parent, directory])
    if not re.search(rb"^\s*from\s+\.", code.source or b"", re.MULTILINE):
        return code
    # A relative import requires the enclosing packages.
    root_package = path.parent
    while (root_package.parent / "__init__.py").is_file():
        root_package = root_package.parent
    parts = [*path.parent.relative_to(root_package.parent).parts, module]
    return _build_file_reference(
        use, path, ".".join(parts).removesuffix(".__init__"), name, [*code.roots, root_package.parent]
    )


def _build_file_reference(use: str, path: Path, module: str, name: str, roots: list[Path]) -> FileReference:
    try:
        files, imported = (
            collect_source_files(path, module, roots, pattern)
            for pattern in (ANY_TEXT_PATTERN, IMPORT_STATEMENT_PATTERN)
        )
    except OSError as error:
        raise KmxError(f"Cannot read: {error.strerror}.", "Check its permissions.", path=path) from None
    return FileReference(
        use,
        files[path],
        path=path,
        module=module,
        name=name,
        roots=tuple(dict.fromkeys(roots)),
        files=(*files.items(),),
        imported=frozenset(imported),
    )


def _find_import_path(target: Any) -> str:
    """Return the shortest dotted path by which a new process can import `target`, or "" if there is none."""
    parts, name = str(getattr(target, "__module__", "")).split("."), getattr(target, "__name__", "")
    if parts[0] != "__main__" and find_package(parts[0]):
        for depth in range(1, len(parts) + 1):
            if name and getattr(sys.modules.get(".".join(parts[:depth])), name, None) is target:
                return ".".join([*parts[:depth], name])
    return ""


def _pickle_callable(target: Any) -> CallableReference:
    import cloudpickle

    if not callable(target):
        problem = f"Expected a class or a function; got a {type(target).__name__}."
        raise KmxError(problem, "Give the class itself, and its arguments under `params`.")
    name, module = getattr(target, "__name__", type(target).__name__), sys.modules.get(target.__module__)
    by_value = module and not find_package(target.__module__.partition(".")[0])
    if by_value:
        cloudpickle.register_pickle_by_value(module)
    try:
        code = PickledReference(name, cloudpickle.dumps(target))
    except Exception as error:
        problem = f"'{name}' cannot be pickled for a worker: {error}."
        raise KmxError(problem, "Save it in a file, and name it as file.py:Name.") from None
    finally:
        if by_value:
            cloudpickle.unregister_pickle_by_value(module)
    LIVE_OBJECTS[code] = target
    return code
