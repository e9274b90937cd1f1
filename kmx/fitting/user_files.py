"""Collect a user's Python source files, and import them in isolation from other user code."""

import atexit
import os
import re
import shutil
import site
import sys
import sysconfig
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from importlib import invalidate_caches
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from kmx.errors import KmxError
from kmx.records import CallableReference

# A user's file must not shadow a module that kmx depends on.
RESERVED_MODULES = frozenset({*sys.stdlib_module_names, "kmx", "numba", "numpy", "pandas", "scipy", "sklearn"})

ALIAS_MODULE = "_kmx_user_file"
"""The module name of a file whose own name is reserved or contains a dot."""

ANY_TEXT_PATTERN = re.compile(r".+")
IMPORT_STATEMENT_PATTERN = re.compile(r"^\s*(?:from\s.*\([^)]*|(?:from|import)\s.*)", re.MULTILINE)

_STDLIB = sysconfig.get_path("stdlib")
_LIBRARY_PREFIXES = tuple(
    f"{directory}{os.sep}" for directory in (_STDLIB, Path(__file__).parents[1], *site.getsitepackages())
)


@dataclass(frozen=True, kw_only=True)
class FileReference(CallableReference):
    """The object `name` in a user's file."""

    path: Path
    module: str
    name: str
    roots: tuple[Path, ...]
    """The directories on its import path."""
    files: tuple[tuple[Path, bytes], ...]
    """A snapshot of the file and of the sibling modules that it may import, taken when the reference was resolved."""
    imported: frozenset[Path]
    """The subset of `files` that import statements name."""


def is_library_path(path: str) -> bool:
    """Return whether `path` belongs to Python, to kmx or to an installed package."""
    return path.startswith(_LIBRARY_PREFIXES) or "site-packages" in path


def find_package(name: str) -> ModuleSpec | None:
    """Return the spec that a new process would find for the top-level module `name`, ignoring `sys.modules`."""
    return next(filter(None, (finder.find_spec(name, None) for finder in sys.meta_path)), None)


def collect_source_files(path: Path, module: str, roots: Sequence[Path], pattern: re.Pattern[str]) -> dict[Path, bytes]:
    """Read `path` and, transitively, each Python file under `roots` whose name occurs in a match of `pattern`."""
    sources, identifiers = {path: path.read_bytes()}, {"__init__", *module.split(".")}
    pending = [path]
    while pending:
        text = "\n".join(sources[path].decode(errors="replace") for path in pending)
        identifiers.update(re.findall(r"\w+", " ".join(pattern.findall(text))))
        pending = []
        for sibling in {
            file for root in roots for file in _find_mentioned_files(root, identifiers, RESERVED_MODULES)
        } - sources.keys():
            with suppress(OSError):
                sources[sibling] = sibling.read_bytes()
                pending.append(sibling)
    return dict(sorted(sources.items()))


def _find_mentioned_files(
    directory: Path, identifiers: set[str], excluded: frozenset[str] = frozenset()
) -> Iterator[Path]:
    with suppress(OSError):
        for entry in directory.iterdir():
            if entry.name.removesuffix(".py") not in identifiers or entry.stem in excluded:
                continue
            if entry.is_dir():
                yield from _find_mentioned_files(entry, identifiers)
            elif entry.suffix == ".py":
                yield entry


@dataclass
class ImportState:
    """The import state of one FileReference."""

    path: Path
    """The path of its file on this machine."""
    directories: list[str]
    """Its roots and the entries that it has added to `sys.path`."""
    modules: dict[str, ModuleType] = field(default_factory=dict)
    is_active: bool = False

    def contains_file(self, path: str) -> bool:
        return not is_library_path(path) and any(map(Path(path).absolute().is_relative_to, self.directories))


def _make_temporary_directory() -> Path:
    directory = Path(tempfile.mkdtemp(prefix="kmx-"))
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return directory


@cache
def get_import_state(code: FileReference) -> ImportState:
    """Return the import state of `code`, under which `multiprocessing` children can import it by name."""
    imports = _locate_files(code)
    if code.module == ALIAS_MODULE:
        directory = _make_temporary_directory()
        stub = f"__file__ = {str(imports.path)!a}\nexec(compile({code.source!r}, __file__, 'exec'))\n"
        (directory / f"{ALIAS_MODULE}.py").write_text(stub)
        imports.directories.append(str(directory))
    return imports


def _locate_files(code: FileReference) -> ImportState:
    """Use the files of `code` in place if they match its snapshot, or else write the snapshot to a temporary tree."""
    invalidate_caches()
    if all(path.is_file() and path.read_bytes() == text for path, text in code.files):
        return ImportState(code.path, [str(root) for root in code.roots])
    temporary_root = _make_temporary_directory()

    def map_path(path: Path) -> Path:
        return temporary_root / path.relative_to(path.anchor)

    for path, text in code.files:
        map_path(path).parent.mkdir(parents=True, exist_ok=True)
        map_path(path).write_bytes(text)
    # Link the sibling files, which the code may open.
    for directory in {directory for path, _ in code.files for directory in path.parents}:
        with suppress(OSError):
            for other in [other for other in directory.iterdir() if not map_path(other).exists()]:
                map_path(other).symlink_to(other)
    return ImportState(map_path(code.path), [str(map_path(root)) for root in code.roots])


_import_lock = threading.RLock()


@contextmanager
def activate_imports(code: CallableReference) -> Iterator[dict[str, ModuleType]]:
    """Make the files of `code` importable inside the block only. Yield those already imported, by module name.

    Two algorithms may each have a `helpers.py`, and a notebook may hold an older version of either.
    """
    if not isinstance(code, FileReference):
        yield {}
        return
    with _import_lock:
        imports = get_import_state(code)
        if imports.is_active:
            problem = "This file starts a study that loads it again."
            raise KmxError(problem, "Put that under `if __name__ == '__main__':`.")
        names = {name for path, _ in code.files for name in (path.stem, path.parent.name)} - RESERVED_MODULES
        conflicting = {
            name for name in names & sys.modules.keys() if not is_library_path(_get_module_path(sys.modules[name]))
        }
        stale = [name for name in sys.modules if name.partition(".")[0] in conflicting] if conflicting else []
        hidden = {name: sys.modules.pop(name) for name in stale if name != "__main__"}
        outer_path, outer_modules, wrote_bytecode = sys.path[:], {*sys.modules}, sys.dont_write_bytecode
        stdlib = [directory for directory in sys.path if directory.startswith(_STDLIB) and "-packages" not in directory]
        sys.path[:0] = [*stdlib, *imports.directories]
        sys.modules.update(imports.modules)
        # Bytecode is validated by mtime in seconds, so it would be stale after two edits within one second.
        sys.dont_write_bytecode = imports.is_active = True
        try:
            yield imports.modules
        finally:
            added = [directory for directory in sys.path if directory not in outer_path + imports.directories]
            imports.directories += [str(Path(directory).resolve()) for directory in dict.fromkeys(added)]
            new = sys.modules.keys() - outer_modules
            user_modules = [
                name
                for name in new
                if name in imports.modules or imports.contains_file(_get_module_path(sys.modules[name]))
            ]
            imports.modules.update({name: sys.modules.pop(name) for name in user_modules})
            sys.modules.update(hidden)
            sys.path[:], sys.dont_write_bytecode, imports.is_active = outer_path, wrote_bytecode, False


def _get_module_path(module: ModuleType) -> str:
    """Return the file of `module`, or its directory if it is a namespace package."""
    attributes = getattr(module, "__dict__", {})
    return str(attributes.get("__file__") or next(iter(attributes.get("__path__", ())), _LIBRARY_PREFIXES[0]))
