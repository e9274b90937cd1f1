"""Cache keys: hashes of everything that a stored fit or score depends on.

Static inputs are part of the key. The inputs that user code reads at run time are stored beside the key, and a
run is reused only while all of them are unchanged.
"""

import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from kmx.execution.inputs import (
    ABSENT_DIGEST,
    JOB_VARIABLE,
    Inputs,
    format_relative_input,
    get_source_text,
    hash_input,
    hash_text,
    list_static_inputs,
)
from kmx.fitting import load_step
from kmx.fitting.method import Method
from kmx.fitting.parameters import get_scalar_defaults
from kmx.fitting.references import PickledReference
from kmx.fitting.user_files import FileReference
from kmx.records import CallableReference, Dataset, Metric

# What differs between two pickles of the same class: cloudpickle's tracking UUID, and a notebook's directory.
_PROCESS_SPECIFIC_BYTES = re.compile(rb"\x8c\x20[0-9a-f]{12}4[0-9a-f]{3}[89ab][0-9a-f]{15}|ipykernel_\d+")
_ENVIRONMENT_LOOKUP = re.compile(rb"""(?:environ(?:\.get)?|getenv)\s*[\[(]\s*["'](\w+)""")

type CodeVersion = tuple[str, int, Inputs]
"""The hash of some code, and the index and digests of one stored state of its run-time inputs."""


def _hash_values(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


class CacheKeys:
    """The cache keys of one study. Each input is hashed once. A `reference` of None denotes the built-in metrics."""

    def __init__(self, load_stored_inputs: Callable[[str], list[Inputs]] = lambda _: []) -> None:
        self._load_stored_inputs = load_stored_inputs
        self._digests: dict[tuple[CallableReference | None, str], str] = {}
        self._versions: dict[CallableReference | None, CodeVersion] = {}
        self._verified_inputs: dict[CallableReference | None, Inputs] = {}

    def _get_digest(self, reference: CallableReference | None, name: str) -> str:
        owner = reference if name.startswith("beside ") else None
        if (owner, name) not in self._digests:
            source_path = reference.path if isinstance(reference, FileReference) else Path()
            self._digests[owner, name] = hash_input(name, source_path)
        return self._digests[owner, name]

    def get_code_version(self, reference: CallableReference | None) -> CodeVersion:
        """Return the version of `reference` whose stored inputs are unchanged, or else a new version."""
        if reference not in self._versions:
            static = {name: self._get_digest(reference, name) for name in list_static_inputs(reference)}
            key = _hash_values(self._identify_code(reference), static)
            stored = self._load_stored_inputs(key)
            unchanged = (
                index
                for index, inputs in enumerate(stored)
                if all(self._get_digest(reference, name) == digest for name, digest in inputs.items())
            )
            index = next(unchanged, len(stored))
            self._versions[reference] = key, index, [*stored, {}][index]
        return self._versions[reference]

    def _identify_code(self, reference: CallableReference | None) -> Any:
        """Return a JSON value that identifies the source of `reference`."""
        if isinstance(reference, FileReference):
            # Workers run the files as they were when the reference was resolved.
            digests = {path: (format_relative_input(path, reference.path), hash_text(t)) for path, t in reference.files}
            self._digests |= {(reference, name): digest for name, digest in digests.values()}
            imported = dict(entry for path, entry in digests.items() if path in reference.imported)
            variables = map(bytes.decode, _ENVIRONMENT_LOOKUP.findall(get_source_text(reference)))
            return reference.name, imported, {v: os.environ.get(v) for v in variables if not JOB_VARIABLE.fullmatch(v)}
        if reference and (source := reference.source) is not None:
            is_pickle = isinstance(reference, PickledReference)
            return hashlib.sha256(_PROCESS_SPECIFIC_BYTES.sub(b"", source) if is_pickle else source).hexdigest()
        return reference and reference.use

    def merge_inputs(self, reference: CallableReference | None, worker_inputs: Inputs) -> list[str]:
        """Add `worker_inputs` to the inputs of `reference`. Return those whose digests differ in this process."""
        if worker_inputs == self._verified_inputs.get(reference):
            return []
        inputs, static, mismatched = self.get_code_version(reference)[2], list_static_inputs(reference), []
        for name, remote in worker_inputs.items():
            is_kmx_module = name.startswith("kmx ")
            # A worker with another version of kmx may name a module that does not exist here.
            local = "unknown" if is_kmx_module and name not in static else self._get_digest(reference, name)
            if name.startswith(("variable ", "program ")):
                # A worker may have another environment. The run is then valid, but not reused.
                inputs[name] = remote
            # The part of a digest after a space is machine-specific.
            elif remote and local not in ("", ABSENT_DIGEST) and remote.split()[0] != local.split()[0]:
                mismatched.append("kmx" if is_kmx_module else name.partition(" ")[2])
            elif name not in static:
                inputs[name] = local if name.startswith("package ") else remote
        if not mismatched:
            self._verified_inputs[reference] = worker_inputs
        return mismatched

    def compute_fit_key(self, method: Method, dataset: Dataset) -> str:
        """Return the key that all seeds of `method` on `dataset` share."""

        def describe_call(reference: CallableReference, cls: type, params: Mapping[str, Any]) -> list[Any]:
            return [*self.get_code_version(reference)[:2], {**get_scalar_defaults(cls), **params}]

        steps = [describe_call(step.code, load_step(step.code), step.params) for step in method.steps]
        return _hash_values(dataset.digest, describe_call(method.code, method.clusterer, method.params), steps)

    def compute_score_key(self, metric: Metric, time_limit: float | None) -> str:
        """Return the key of the stored values of `metric`. `time_limit` affects only a user-defined metric."""
        parts: list[Any] = [self.get_code_version(None)[0], metric.cache_key]
        if isinstance(metric.function, CallableReference):
            parts += [*self.get_code_version(metric.function)[:2], time_limit]
        return f"{metric.name}@{_hash_values(*parts)[:16]}"
