"""Limits on the uncompressed size of an input."""

import io
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from zipfile import BadZipFile, ZipFile

from kmx.errors import KmxError

MAX_BYTES = 2**31


def validate_size(byte_count: float, source: str) -> None:
    if byte_count > MAX_BYTES:
        problem = f"The uncompressed data exceeds the size limit of {MAX_BYTES / 2**30:g} GiB."
        raise KmxError(problem, "Cluster a sample with --save-model, then `kmx assign` the rest in parts.", source)


def read_zip_member_sizes(content: bytes) -> dict[str, int]:
    """Return the uncompressed size of each member if `content` is a ZIP archive, and otherwise an empty dict."""
    if content.startswith(b"PK"):
        with suppress(BadZipFile, ValueError, NotImplementedError), ZipFile(io.BytesIO(content)) as file:
            return {member.filename: member.file_size for member in file.infolist()}
    return {}


def validate_hdf5_nodes(file: Any, source: str, paths: Sequence[str] = ("",)) -> None:
    """Reject an h5py `file` that refers to other files, or whose arrays under `paths` exceed the size limit."""
    import h5py

    names: list[str] = []
    file.visit_links(names.append)
    prefixes, byte_count = tuple(path and f"{path}/" for path in paths), 0
    for name in names:
        node = file[name] if isinstance(file.get(name, getlink=True), h5py.HardLink) else None
        if node is None or (isinstance(node, h5py.Dataset) and (node.external or node.is_virtual)):
            raise KmxError(f"{name!r} is a link; expected data stored in this file.", "Save the data itself.", source)
        if isinstance(node, h5py.Dataset) and f"{name}/".startswith(prefixes):
            byte_count += (node.size or 0) * node.dtype.itemsize
    validate_size(byte_count, source)
