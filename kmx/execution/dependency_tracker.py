"""Recording, inside a worker, what user code reads, imports and starts."""

import math
import os
import re
import shlex
import shutil
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.util import source_from_cache
from inspect import currentframe
from itertools import islice
from pathlib import Path
from stat import S_ISDIR, S_ISREG
from traceback import walk_stack
from typing import Any
from urllib.parse import parse_qs, urlsplit

import psutil

from kmx.execution.inputs import (
    ABSENT_DIGEST,
    JOB_VARIABLE,
    LIBRARY_SUFFIXES,
    UNTRACKED_DIGEST,
    Inputs,
    format_relative_input,
    get_source_text,
    hash_input,
    hash_package,
    hash_path,
)
from kmx.execution.source_scan import scan_source
from kmx.fitting.references import PrecomputedLabels
from kmx.fitting.user_files import FileReference, find_package, get_import_state, is_library_path
from kmx.records import CallableReference

_SYSTEM_PREFIXES = ("/etc/", "/lib/", "/lib64/", "/usr/lib", "/usr/share/")
_PYTHON_PREFIXES = tuple(f"{Path(prefix).resolve()}/lib" for prefix in (sys.prefix, sys.base_prefix))
_MTIME_LAG_SECONDS = 0.02
_PROCESS_EVENTS = {
    *("os.exec", "os.fork", "os.forkpty", "os.posix_spawn", "os.spawn", "os.startfile", "os.system"),
    *("_posixsubprocess.fork_exec", "_winapi.CreateProcess", "subprocess.Popen"),
}
_NETWORK_EVENTS = {"socket.connect", "socket.sendto", "socket.sendmsg"}
# These modules start programs only to inspect the machine, such as to count its cores or to find a library.
_SYSTEM_PROBE_MODULES = {
    *("ctypes.util", "platform", "uuid", "multiprocessing.resource_tracker", "matplotlib.font_manager"),
    *("joblib.externals.loky.backend.context", "joblib.externals.loky.backend.resource_tracker"),
    *("cpuinfo.cpuinfo", "numpy.testing._private.utils"),
}
_VOLATILE_PREFIXES = ("/proc/", "/sys/", "/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")
# The digest of a file that changed between two reads. It matches no content.
_UNSTABLE_DIGEST = "unsteady"


def needs_tracking(reference: CallableReference) -> bool:
    """Check whether `reference` may read more than its static inputs."""
    if type(reference) is CallableReference:
        return "." in reference.use and not reference.use.startswith("sklearn.")
    return not isinstance(reference, PrecomputedLabels)


def _iterate_strings(value: Any) -> Iterator[str]:
    """Yield the strings and paths nested in `value`."""
    if isinstance(value, str | Path):
        yield str(value)
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iterate_strings(item)


def parse_database_path(database: str) -> str:
    """Return the file that the `database` argument of `sqlite3.connect` opens; empty for a transient database."""
    if database.startswith("file:"):
        from urllib.request import url2pathname

        uri = urlsplit(database)
        is_transient = "memory" in parse_qs(uri.query).get("mode", ()) or "memdb" in parse_qs(uri.query).get("vfs", ())
        database = "" if is_transient else url2pathname(uri.path)
    return "" if database == ":memory:" else database


def _get_ctime(path: str) -> int:
    """Return the change time of `path` in nanoseconds, or 0 if it does not exist."""
    with suppress(OSError, ValueError):
        return Path(path).stat().st_ctime_ns
    return 0


def _is_called_by_importlib() -> bool:
    """Check whether the caller is the module finder, which lists every directory on `sys.path`."""
    callers = (frame.f_globals.get("__name__") or "" for frame, _ in islice(walk_stack(currentframe()), 3))
    return any("importlib" in name for name in callers)


def _is_system_probe() -> bool:
    return any(frame.f_globals.get("__name__") in _SYSTEM_PROBE_MODULES for frame, _ in walk_stack(currentframe()))


def _is_called_by_user_code() -> bool:
    """Check whether the nearest caller outside this module and the standard library's wrappers is user code."""
    for frame, _ in walk_stack(currentframe()):
        if frame.f_globals.get("__name__") not in (__name__, "os", "collections.abc", "pathlib"):
            return not (is_library_path(name := frame.f_code.co_filename) or name.startswith("<frozen"))
        if frame.f_code.co_name in ("copy", "__iter__"):
            break
    return False


def _observe_environment(on_lookup: Callable[[str], None]) -> None:
    """Call `on_lookup` with the name of each variable that is read from `os.environ`, which raises no audit event."""

    class ObservedEnvironment(type(os.environ)):  # type: ignore[misc]
        def __getitem__(self, name: str) -> str:
            on_lookup(name)
            return super().__getitem__(name)

    os.environ.__class__ = ObservedEnvironment


class DependencyTracker:
    """An audit hook that records the inputs of user code.

    A module may cache what it has read, so the inputs of a reference only grow. Packages, and files outside a
    reference's own directories, are shared and count as inputs of all user code. An input that cannot be identified
    by a digest is recorded as `untracked`, so that the runs of that code are never reused.
    """

    def __init__(self) -> None:
        self._read_digests: defaultdict[CallableReference | None, dict[str, str]] = defaultdict(dict)
        self._package_digests: dict[str, str] = {}
        self._written_paths: set[str] = set()
        self._initial_ctimes: dict[str, int] = {}
        self._active_references: Sequence[CallableReference] = ()
        self._subprocess_start_time = math.inf
        self._ignored_packages = {*sys.modules, *sys.stdlib_module_names}
        self._seen_modules, self._module_count, self._initial_sys_path = {*sys.modules}, 0, sys.path[:]
        self._module_files: set[Any] = set()
        self._called_references: set[tuple[CallableReference, ...]] = set()
        self._named_digests: defaultdict[CallableReference, Inputs] = defaultdict(dict)
        self._declaring_references: set[CallableReference] = set()
        self._opened_paths: set[str] = set()
        """The existing files whose content was read before any write."""
        self._initial_directory = Path.cwd()
        self._has_process_pool = False
        sys.addaudithook(self._handle_audit_event)
        _observe_environment(self._record_variable)

    @contextmanager
    def track_reads(self, references: Sequence[CallableReference], params: Any = None) -> Iterator[None]:
        """Record what `references` read inside the block, and any file that `params` or their sources name."""
        directories = [get_import_state(r).path.parent for r in references if isinstance(r, FileReference)]
        self._active_references, self._subprocess_start_time = references, math.inf
        try:
            self._record_named_files(references, directories, params)
            yield
            # Listing the memory maps takes longer than a small fit, so it follows only the first call.
            if params is not None and tuple(references) not in self._called_references:
                self._called_references.add(tuple(references))
                self._record_shared_libraries()
        finally:
            for path in [path for path, ctime in self._initial_ctimes.items() if _get_ctime(path) != ctime]:
                self._record_write(path)
            self._initial_ctimes = {}
            if len(sys.modules) != self._module_count:
                self._record_imports()
            self._active_references = ()

    def _record_named_files(
        self, references: Sequence[CallableReference], directories: list[Path], params: Any
    ) -> None:
        """Record the files that `params` and the sources of `references` name, which native code may open."""
        literals = {name for reference in references for name in scan_source(reference).file_names}
        file_params = set()
        for directory in (Path(), *directories):
            for text in _iterate_strings(params):
                if text.strip("./") and _get_ctime(f"{directory / text}"):
                    self._record_read(f"{directory / text}", is_explicit=True)
                    file_params.add(text)
            for name in literals:
                # A file that is absent is recorded too, because the code may test whether it exists.
                self._record_read_unless_written(f"{directory / name}")
        if params is None:
            return
        parameters = [item for group in (params if isinstance(params, list) else [params]) for item in group.items()]
        identified = {name for name, value in parameters if isinstance(value, str) and value in file_params}
        for reference in references:
            scan = scan_source(reference)
            for function in (function for function, variable in scan.native_reads if variable not in identified):
                self._record_untracked(f"passes a computed path to {function}", [reference])
            for client in scan.native_clients:
                self._record_untracked(f"uses {client}", [reference])

    def record_declared_files(self, reference: CallableReference, declared_files: Any) -> None:
        """Record `declared_files`, the `input_files` attribute of `reference`, in place of its untracked inputs."""
        if declared_files is None or not needs_tracking(reference) or reference in self._declaring_references:
            return
        self._declaring_references.add(reference)
        directory = get_import_state(reference).path.parent if isinstance(reference, FileReference) else Path()
        with self.track_reads([reference]):
            for path in (directory / name for name in _iterate_strings(declared_files)):
                for member in (path, *path.rglob("*")):
                    self._record_read(str(member), is_explicit=True)

    def _record_untracked(self, description: str, references: Sequence[CallableReference] = ()) -> None:
        for reference in references or self._active_references:
            self._named_digests[reference][f"untracked {description}"] = UNTRACKED_DIGEST

    def _record_named_input(self, name: str) -> None:
        references, self._active_references = self._active_references, ()
        try:
            for reference in references:
                if name not in self._named_digests[reference]:
                    self._named_digests[reference][name] = hash_input(name, Path())
        finally:
            self._active_references = references

    def _record_variable(self, name: str) -> None:
        if self._active_references and not JOB_VARIABLE.fullmatch(str(name)) and _is_called_by_user_code():
            self._record_named_input(f"variable {name}")

    def _record_shared_libraries(self) -> None:
        """Record the shared libraries mapped into this process, however they were loaded."""
        for region in getattr(psutil.Process(), "memory_maps", list)():
            if {*Path(region.path).suffixes} & {*LIBRARY_SUFFIXES} and not region.path.startswith(_PYTHON_PREFIXES):
                self._record_read(region.path, if_present=True)

    def _handle_audit_event(self, event: str, args: tuple[Any, ...]) -> None:
        if not self._active_references:
            return
        if event == "open" and isinstance(args[0], str | bytes | os.PathLike):
            self._record_open(os.fsdecode(args[0]), args[2])
        elif event == "os.rename":
            self._record_write(os.fsdecode(args[1]))
        elif event in ("os.remove", "os.rmdir", "os.mkdir") and args[-1] in (-1, None):
            # With a `dir_fd`, the name is not relative to the working directory.
            self._record_write(os.fsdecode(args[0]))
        elif event in ("os.listdir", "os.scandir") and not isinstance(args[0], int) and not _is_called_by_importlib():
            self._record_read(os.path.normpath(os.fsdecode(args[0] or ".")))
        elif event == "sqlite3.connect" and (path := parse_database_path(os.fsdecode(args[0]))):
            self._record_database(self._anchor_path(path))
        elif event == "ctypes.dlopen" and args[0]:
            self._record_read(os.fsdecode(args[0]), if_present=True)
        elif event == "import" and args[1]:
            self._record_read(args[1])
        elif event in _PROCESS_EVENTS and not _is_system_probe():
            self._record_process(event, args)
        elif event in _NETWORK_EVENTS:
            self._record_untracked("opens a socket")

    def _record_open(self, path: str, flags: int) -> None:
        path = self._anchor_path(path)
        is_truncated = flags & (os.O_TRUNC | os.O_EXCL)
        if flags & os.O_RDWR and not is_truncated and path not in self._written_paths and os.path.isfile(path):  # noqa: PTH113
            self._record_read(path)
            self._initial_ctimes.setdefault(path, _get_ctime(path))
            self._opened_paths.add(path)
        elif flags & (os.O_WRONLY | os.O_CREAT):
            self._record_write(path)
        else:
            self._record_read(path)
            if any(digests.get(path, ABSENT_DIGEST) != ABSENT_DIGEST for digests in self._read_digests.values()):
                self._opened_paths.add(path)

    def _record_database(self, path: str) -> None:
        if path not in self._written_paths and _get_ctime(path):
            self._opened_paths.add(path)
        self._record_read_unless_written(path)
        # Committed changes may still be in the write-ahead log.
        if _get_ctime(log_path := f"{path}-wal") and Path(log_path).stat().st_size:
            self._record_untracked(f"reads {Path(path).name} while it has a write-ahead log")
        elif path not in self._written_paths:
            for reference in self._active_references:
                self._named_digests[reference][f"empty {Path(log_path).absolute()}"] = ABSENT_DIGEST

    def _record_process(self, event: str, args: tuple[Any, ...]) -> None:
        """Record a child process. Its reads are not observable, so it is untracked unless `input_files` lists them."""
        self._record_untracked("starts another process")
        self._has_process_pool |= "joblib.externals.loky" in sys.modules and event != "subprocess.Popen"
        if event not in ("subprocess.Popen", "os.system"):
            return
        command, directory = (args[1], args[2]) if event == "subprocess.Popen" else (args[0], None)
        tokens = [*map(os.fsdecode, command if isinstance(command, list | tuple) else [command])]
        for argument in tokens[:]:
            with suppress(ValueError):
                tokens += shlex.split(argument)
        for token in dict.fromkeys(tokens):
            self._record_read(str(Path(os.fsdecode(directory or ""), token)), if_present=True)
            if token and os.sep not in token and "\0" not in token and shutil.which(token):
                self._record_named_input(f"program {token}")
        self._subprocess_start_time = min(self._subprocess_start_time, time.time() - _MTIME_LAG_SECONDS)

    def _anchor_path(self, path: str) -> str:
        """Make `path` absolute if user code has changed the working directory."""
        with suppress(OSError):
            if (directory := Path.cwd()) != self._initial_directory:
                return str(directory / path)
        return path

    def _record_read_unless_written(self, path: str) -> None:
        """Record `path` as read. If native code has modified it by the end of the block, it becomes an output."""
        self._initial_ctimes.setdefault(path, _get_ctime(path))
        self._record_read(path, is_explicit=True)

    def _record_write(self, path: str) -> None:
        """Exclude `path` and the listing of its directory from the inputs."""
        path = self._anchor_path(path)
        if path in self._opened_paths and not os.path.isdir(path):  # noqa: PTH112
            self._record_untracked(f"reads and then modifies {Path(path).name}")
        for output in (path, str(Path(path)), str(Path(path).parent)):
            self._written_paths.add(output)
            for digests in self._read_digests.values():
                digests.pop(output, None)

    def _record_read(self, path: str, *, if_present: bool = False, is_explicit: bool = False) -> None:
        """Record the digest of `path`. A file of the system or of a library counts only if user code names it."""
        path = self._anchor_path(path)
        with suppress(ValueError):
            path = source_from_cache(path) if path.endswith(".pyc") else path
        if path.endswith((".nbi", ".nbc")) or path.startswith(_VOLATILE_PREFIXES) or path in self._written_paths:
            return
        is_installed = is_library_path(path) or path.startswith(_SYSTEM_PREFIXES)
        if is_installed and (if_present or not (is_explicit or _is_called_by_user_code())):
            return
        with suppress(OSError, ValueError):
            status = Path(path).stat()
            if not (S_ISREG(status.st_mode) or S_ISDIR(status.st_mode) or if_present):
                self._record_untracked(f"reads the pipe or device {Path(path).name}")
                return
            if status.st_mtime > self._subprocess_start_time:
                # A subprocess of the tracked code wrote this file.
                self._record_write(path)
                return
        # Hashing opens the file, which must not re-enter the hook.
        references, self._active_references = self._active_references, ()
        try:
            if if_present and not os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises on a long name
                return
            digest = hash_path(Path(path))
            owners = [r for r in references if isinstance(r, FileReference) and get_import_state(r).contains_file(path)]
            for owner in owners or (None,):
                if self._read_digests[owner].setdefault(path, digest) != digest:
                    self._read_digests[owner][path] = _UNSTABLE_DIGEST
        finally:
            self._active_references = references

    def _record_imports(self) -> None:
        """Record each new module by its package if the parent process can find that, and otherwise by its file."""
        self._active_references, self._module_count = (), len(sys.modules)
        added_paths = tuple(str(Path(entry).resolve()) for entry in sys.path if entry not in self._initial_sys_path)
        for name in sys.modules.keys() - self._seen_modules:
            self._seen_modules.add(name)
            spec: Any = getattr(sys.modules[name], "__dict__", {}).get("__spec__")
            package = spec.name.partition(".")[0] if spec and spec.has_location else ""
            if not package or package in self._ignored_packages or f"{spec.origin}".startswith(added_paths):
                continue
            if package not in self._package_digests and find_package(package):
                self._package_digests[package] = "" if is_library_path(spec.origin) else hash_package(package)
            if package in self._package_digests:
                self._module_files.add(spec.origin)

    def collect_inputs(self, reference: CallableReference) -> Inputs:
        """Return the inputs of `reference` so far. The parent process computes the digests that are empty."""
        for package, digest in self._package_digests.items():
            # On a cluster, an installed package that the source names must match the parent's.
            if not digest and package.encode() in (reference.source or reference.use.encode()):
                self._package_digests[package] = hash_package(package)
        inputs = {f"package {package}": digest for package, digest in self._package_digests.items()}
        if self._has_process_pool and re.search(rb"joblib|n_jobs", get_source_text(reference)):
            # joblib reuses its worker processes, so only their first user raises an audit event.
            self._record_untracked("starts another process", [reference])
        is_declared = reference in self._declaring_references
        inputs |= {
            n: d for n, d in self._named_digests[reference].items() if not (is_declared and d == UNTRACKED_DIGEST)
        }
        for path, digest in (self._read_digests[None] | self._read_digests[reference]).items():
            if path in self._module_files:
                continue
            if isinstance(reference, FileReference) and (Path(path).is_absolute() or path.endswith(".py")):
                inputs[format_relative_input(Path(path), get_import_state(reference).path)] = digest
            else:
                inputs[f"file {path}"] = digest
        return inputs
