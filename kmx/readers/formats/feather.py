"""Feather version 2, which is Arrow's IPC file format, and Arrow's IPC stream format."""

import pyarrow as pa

from kmx.errors import KmxError
from kmx.readers.arrow_arrays import count_decoded_bytes
from kmx.readers.limits import validate_size
from kmx.readers.table import Table
from kmx.readers.typed_sources import CORRUPT_FILE_REMEDY, convert_arrow_table

_FILE_MAGIC = b"ARROW1\0\0"
_STREAM_MAGIC = b"\xff\xff\xff\xff"


def matches_content(content: bytes) -> bool:
    return content.startswith((_FILE_MAGIC, _STREAM_MAGIC))


def parse_content(content: bytes, source: str, sheet: None) -> Table:
    try:
        if content.startswith(_FILE_MAGIC):
            reader = pa.ipc.open_file(content)
            validate_size(_count_rows(content) * sum(map(_get_min_width, reader.schema.types)), source)
            stream = map(reader.get_batch, range(reader.num_record_batches))
        else:
            stream = reader = pa.ipc.open_stream(content)
        batches, byte_count = [], 0
        # The metadata has no sizes of strings and lists, so the limit is checked after each batch.
        for batch in stream:
            batch.validate(full=True)
            validate_size(byte_count := byte_count + sum(map(count_decoded_bytes, batch.columns)), source)
            batches.append(batch)
        return convert_arrow_table(pa.Table.from_batches(batches, reader.schema), source)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise KmxError(f"Cannot read this as Feather: {error}.", CORRUPT_FILE_REMEDY, source) from error


def _count_rows(content: bytes) -> int:
    """Count the rows of the IPC file `content` without decompressing it."""
    from pyarrow.dataset import IpcFileFormat

    return int(IpcFileFormat().make_fragment(pa.py_buffer(content)).count_rows())


def _get_min_width(arrow_type: pa.DataType) -> int:
    """Return the least number of bytes that one value of `arrow_type` needs."""
    return max(1, arrow_type.bit_width // 8) if pa.types.is_primitive(arrow_type) and arrow_type != pa.null() else 4
