"""The inputs of a run's code (kmx modules, packages and files), and the digests of their contents."""

import hashlib
import os
import re
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache
from importlib import metadata
from pathlib import Path

from kmx.fitting import SKLEARN_ALIASES
from kmx.fitting.user_files import FileReference, find_package
from kmx.records import CallableReference

Inputs = dict[str, str]
"""Digests by input name: `kmx MODULE`, `package NAME`, `program NAME` on PATH, `variable NAME`, `file PATH`,
`beside PATH` relative to the code's file, `empty PATH` for a file that must stay empty or absent, or
 `untracked DESCRIPTION` for an input that cannot be identified."""

ABSENT_DIGEST = "absent"
UNTRACKED_DIGEST = "untracked"
"""The stored digest of an `untracked` input. `hash_input` never returns it, so such runs are not reused."""
LIBRARY_SUFFIXES = (".so", ".pyd", ".dylib", ".dll")
# These variables describe a batch job, and a study must resume in the next job.
JOB_VARIABLE = re.compile(r"(SLURM|PBS|LSB|SGE|CUDA)_\w+|\w*(TMP|TEMP|THREADS|HOSTNAME)(DIR)?|PATH|JOB_ID")

_KMX_ROOT = Path(__file__).parents[1]
# These packages are large and never edited in place, so their version numbers replace their digests.
_VERSIONED_PACKAGES = {name: name for name in ("llvmlite", "numba", "numpy", "pandas", "pyarrow", "scipy")}
_VERSIONED_PACKAGES["sklearn"] = "scikit-learn"
_IMPORT = re.compile(r"^ *(?:from(?= \S+ import )|import(?= \S+(?: as \w+)?$)) (\w+)", re.MULTILINE)
_KMX_IMPORT = re.compile(r"from kmx\.?([\w.]*) import (\([^)]*|.*)")


@cache
def list_static_inputs(reference: CallableReference | None) -> tuple[str, ...]:
    """Return the inputs of `reference` that are known before it runs. None denotes the built-in metrics."""
    libraries = ("package numba", "package numpy", "package scipy")
    if reference is None:
        return (*libraries, "kmx fitting.reference_labelings", "kmx metrics")
    if type(reference) is CallableReference and "." not in reference.use and reference.use not in SKLEARN_ALIASES:
        candidates = [f"{package}.{reference.use.replace('-', '_')}" for package in ("algorithms", "preprocessing")]
        # If neither module exists, hashing them raises.
        modules = [module for module in candidates if module in _index_modules(_KMX_ROOT)] or candidates
        packages = [f"package {name}" for module in modules for name in list_third_party_imports(module)]
        return (*dict.fromkeys([*libraries, *packages]), "kmx fitting.fit", *(f"kmx {module}" for module in modules))
    imports_kmx = re.search(rb"(from|import) kmx\b", get_source_text(reference))
    return (*libraries, "kmx fitting.fit", "package sklearn", *(["package kmx"] if imports_kmx else []))


def get_source_text(reference: CallableReference) -> bytes:
    """Return the source of the file of `reference` and of the local modules that it imports; empty without a file."""
    if not isinstance(reference, FileReference):
        return b""
    return b"\n".join(text for path, text in reference.files if path in reference.imported)


def format_relative_input(path: Path, source_path: Path) -> str:
    """Return the input name of `path` relative to `source_path`, so that a copied project tracks its own files."""
    return f"beside {os.path.relpath(path, source_path.parent)}"


def hash_input(name: str, source_path: Path) -> str:
    """Return the digest of the input `name`, resolving a relative name against `source_path`."""
    kind, _, target = name.partition(" ")
    if kind == "package":
        return hash_package(target)
    if kind == "program":
        return hash_path(Path(program)) if (program := shutil.which(target)) else ABSENT_DIGEST
    if kind == "variable":
        return hash_text(ascii(os.environ.get(target)).encode())
    if kind == "empty":
        return hash_path(Path(target)) if Path(target).is_file() and Path(target).stat().st_size else ABSENT_DIGEST
    if kind == "untracked":
        return ABSENT_DIGEST
    if kind == "kmx":
        return hash_text(b"".join(map(Path.read_bytes, _find_import_closure(target))))
    return hash_path(Path(os.path.normpath(source_path.parent / target) if kind == "beside" else target))


def find_untracked_reason(inputs: Inputs) -> str:
    """Return the description of the first untracked item of `inputs`, or "" if all are identified."""
    return next((name.partition(" ")[2] for name, digest in inputs.items() if digest == UNTRACKED_DIGEST), "")


def hash_text(text: bytes) -> str:
    # Line endings differ between checkouts of the same code.
    return hashlib.sha256(text.replace(b"\r\n", b"\n")).hexdigest()[:32]


def hash_path(path: Path) -> str:
    """Hash the content of the file `path`, or the listing of the directory `path`."""
    with suppress(OSError, ValueError):
        if path.is_dir():
            names = sorted(entry.name for entry in path.iterdir() if entry.name != "__pycache__")
            return hash_text(os.fsencode("/".join(names)))
        if path.suffix == ".py":
            return hash_text(path.read_bytes())
        if path.is_file():
            status = path.stat()
            return _hash_file(path.absolute(), (status.st_ino, status.st_size, status.st_ctime_ns))
    return ABSENT_DIGEST


@lru_cache(maxsize=4096)
def _hash_file(path: Path, _status: tuple[int, ...]) -> str:
    """Hash the file `path`, cached by its `_status` because every run may open the same large file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _list_files(roots: Sequence[Path], *suffixes: str) -> list[Path]:
    paths = (path for root in roots for path in (sorted(root.rglob("*")) if root.is_dir() else [root]))
    return [path for path in paths if path.suffix in suffixes]


@cache
def _index_modules(package_root: Path) -> dict[str, Path]:
    """Map the dotted name of each module under `package_root` to its file."""
    names = {p: ".".join(p.relative_to(package_root).with_suffix("").parts) for p in package_root.rglob("*.py")}
    return {name.removesuffix(".__init__"): path for path, name in names.items()}


def _find_import_closure(module: str) -> list[Path]:
    """Return the files of the kmx module or package `module`, and of its transitive imports within kmx."""
    files, visited = _index_modules(_KMX_ROOT), set()
    pending = [name for name in files if f"{name}.".startswith(f"{module}.")]
    if not pending:
        # An empty closure would hash to a constant, and stored runs would never be invalidated.
        raise ModuleNotFoundError(f"The cache key names the module 'kmx.{module}', which does not exist.")
    while pending:
        if (name := pending.pop()) in files and name not in visited:
            visited.add(name)
            for source, members in _KMX_IMPORT.findall(files[name].read_text("utf-8")):
                pending += [source, *(f"{source}.{member}".lstrip(".") for member in re.findall(r"\w+", members))]
    return [files[name] for name in sorted(visited)]


def list_third_party_imports(module: str) -> list[str]:
    """Return the top-level packages that the kmx module `module` imports, directly or through other kmx modules."""
    names = {name for path in _find_import_closure(module) for name in _IMPORT.findall(path.read_text("utf-8"))}
    return sorted(names - {"kmx", *sys.stdlib_module_names})


def hash_package(name: str) -> str:
    """Hash the files of the package `name`, which may change without a new version. Return "" if it is not found."""
    with suppress(ImportError, ValueError, OSError):
        if name in _VERSIONED_PACKAGES:
            return metadata.version(_VERSIONED_PACKAGES[name])
        if spec := find_package(name):
            roots = [Path(location) for location in spec.submodule_search_locations or [spec.origin or "?"]]
            sources = "".join(map(hash_path, _list_files(roots, ".py")))
            # Compiled files differ between the machines of a cluster, so their digest is a separate, local part.
            binaries = [
                (path.stat().st_size, path.stat().st_mtime_ns) for path in _list_files(roots, *LIBRARY_SUFFIXES)
            ]
            return f"{hash_text(sources.encode())} {hash_text(repr(binaries).encode())}"
    return ""
