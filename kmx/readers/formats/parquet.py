"""Apache Parquet."""

from typing import Any

import pyarrow as pa

from kmx.errors import KmxError
from kmx.readers.arrow_arrays import count_decoded_bytes
from kmx.readers.limits import validate_size
from kmx.readers.table import Table
from kmx.readers.typed_sources import CORRUPT_FILE_REMEDY, convert_arrow_table

_BYTES_BY_TYPE = {"INT64": 8, "DOUBLE": 8, "INT96": 8}
_BATCH_ROWS = 16_384


def matches_content(content: bytes) -> bool:
    return content.startswith(b"PAR1\x15")


def parse_content(content: bytes, source: str, sheet: None) -> Table:
    from pyarrow.parquet import ParquetFile

    try:
        file = ParquetFile(pa.BufferReader(content))
        _validate_decoded_size(file, content, source)
        table = file.read()
        table.validate(full=True)
        return convert_arrow_table(table, source)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise KmxError(f"Cannot read this as Parquet: {error}", CORRUPT_FILE_REMEDY, source) from error


def _validate_decoded_size(file: Any, content: bytes, source: str) -> None:
    """Check the size of `file`: numbers from its metadata, and strings by scanning, as repeats are stored once."""
    from pyarrow.parquet import ParquetFile

    groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
    chunks = [(group.column(j), file.schema.column(j)) for group in groups for j in range(group.num_columns)]
    validate_size(sum(chunk.total_uncompressed_size for chunk, _ in chunks), source)
    size = sum(
        chunk.num_values * max(column.length, _BYTES_BY_TYPE.get(column.physical_type, 4)) for chunk, column in chunks
    )
    validate_size(size, source)
    text_paths = {column.path for _, column in chunks if column.physical_type == "BYTE_ARRAY"}
    # Arrow cannot read delta-encoded columns as dictionaries.
    delta_paths = {column.path for chunk, column in chunks if "DELTA" in "".join(chunk.encodings)}
    if text_paths:
        encoded = ParquetFile(pa.BufferReader(content), read_dictionary=list(text_paths - delta_paths))
        for batch in encoded.iter_batches(256 if text_paths & delta_paths else _BATCH_ROWS, columns=list(text_paths)):
            validate_size(size := size + sum(map(count_decoded_bytes, batch.columns)), source)
