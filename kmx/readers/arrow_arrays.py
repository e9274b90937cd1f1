"""Arrow array operations and NumPy conversion. Arrow's own converters import pandas, which slows start-up."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

type Cells = pa.ChunkedArray
Mask = NDArray[np.bool_]
TEXT_TYPE = pa.large_string()
_MIN_CHUNK_ROWS = 2000
_BLOCK_BYTES = 2**17


def make_text_array(texts: Sequence[str | None]) -> Cells:
    non_null = [text or "" for text in texts]
    joined = "".join(non_null)
    sizes = map(len, non_null) if joined.isascii() else (len(text.encode(errors="replace")) for text in non_null)
    offsets = np.zeros(len(texts) + 1, np.int64)
    np.cumsum(np.fromiter(sizes, np.int64, len(texts)), out=offsets[1:])
    validity = np.packbits(np.array([text is not None for text in texts], bool), bitorder="little")
    buffers = [pa.py_buffer(buffer) for buffer in (validity, offsets, joined.encode(errors="replace"))]
    return pa.chunked_array([pa.Array.from_buffers(TEXT_TYPE, len(texts), buffers)])


def make_text_scalar(text: str) -> pa.Scalar:
    return make_text_array([text])[0]


def make_float_array(numbers: Sequence[float | None]) -> Cells:
    """Convert `numbers` to float64, with null for None and NaN."""
    values = np.array(numbers, float)
    buffers = [pa.py_buffer(np.packbits(~np.isnan(values), bitorder="little")), pa.py_buffer(values)]
    return pa.chunked_array([pa.Array.from_buffers(pa.float64(), len(values), buffers)])


def convert_from_numpy(values: NDArray[Any]) -> Cells:
    """Convert numeric or boolean `values` to an Arrow array."""
    packed = np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    arrow_type = pa.from_numpy_dtype(values.dtype)
    return pa.chunked_array([pa.Array.from_buffers(arrow_type, len(values), [None, pa.py_buffer(packed)])])


def convert_to_numpy(cells: Cells) -> NDArray[Any]:
    """Copy numeric or boolean `cells`, which must contain no null, to a writable array."""
    if cells.type == pa.bool_():
        return convert_to_numpy(pc.cast(cells, pa.uint8())).view(bool)
    return np.concatenate([np.from_dlpack(chunk) for chunk in cells.chunks or [pa.nulls(0, cells.type)]])


def take_rows(cells: Cells, rows: NDArray[np.integer]) -> Cells:
    """Select `cells` at the strictly increasing indices `rows`; consecutive indices need no copy."""
    if len(rows) == 0:
        return cells.slice(0, 0)
    if rows[-1] - rows[0] == len(rows) - 1:
        return cells.slice(int(rows[0]), len(rows))
    mask = np.zeros(len(cells), bool)
    mask[rows] = True
    return cells.filter(convert_from_numpy(mask))


def cast_to_text(cells: Cells) -> Cells:
    """Cast `cells` of any type to strings, with an empty string for null."""
    try:
        cells = cells if cells.type == TEXT_TYPE else pc.cast(cells, TEXT_TYPE)
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        cells = make_text_array([None if value is None else str(value) for value in cells.to_pylist()])
    return pc.coalesce(cells, make_text_scalar("")) if cells.null_count else cells


def _iterate_buffers(text: Cells) -> Iterator[tuple[NDArray[np.int64], memoryview]]:
    """Yield the offsets and the data buffer of each non-empty chunk of `text`."""
    for chunk in filter(len, text.chunks):
        _, offsets, content = chunk.buffers()
        yield np.frombuffer(offsets, np.int64, len(chunk) + 1, 8 * chunk.offset), memoryview(content or b"")


def get_first_bytes(text: Cells) -> NDArray[np.uint8]:
    """Return the first byte of each cell of `text`, or 0 if it is empty; far cheaper than matching a pattern."""
    blocks = [
        np.frombuffer(content or b"\0", np.uint8).take(offsets[:-1], mode="clip") * (offsets[1:] != offsets[:-1])
        for offsets, content in _iterate_buffers(text)
    ]
    return np.concatenate([np.zeros(0, np.uint8), *blocks])


def concatenate_bytes(text: Cells) -> bytes:
    return b"".join(content[offsets[0] : offsets[-1]] for offsets, content in _iterate_buffers(text))


def count_byte_pairs(content: bytes | memoryview, pair: bytes) -> int:
    """Count the occurrences of the two bytes `pair` in `content`; several times faster than `bytes.count`."""
    codes = np.frombuffer(content, np.uint8)
    # A mask of the whole file would take longer to allocate than to compute.
    blocks = (codes[start : start + _BLOCK_BYTES + 1] for start in range(0, len(codes), _BLOCK_BYTES))
    return sum(int(np.count_nonzero((block[:-1] == pair[0]) & (block[1:] == pair[1]))) for block in blocks)


def swap_points_and_commas(text: Cells) -> Cells:
    """Exchange the points and the commas in `text`; far faster than Arrow's replace or `bytes.translate`."""
    chunks, bit = [], ord(".") ^ ord(",")
    for offsets, content in _iterate_buffers(text):
        codes = np.frombuffer(content, np.uint8)[offsets[0] : offsets[-1]]
        # The two characters differ in one bit.
        buffers = offsets - offsets[0], codes ^ (bit * (codes | bit == ord(".")).view(np.uint8))
        chunks.append(pa.Array.from_buffers(TEXT_TYPE, len(offsets) - 1, [None, *map(pa.py_buffer, buffers)]))
    return pa.chunked_array(chunks, TEXT_TYPE)


def match_cells(text: Cells, pattern: str) -> Mask:
    """Return a mask of the cells of `text` that fully match `pattern`."""
    # Arrow compiles the pattern for every chunk of every call, which takes longer than matching a sample.
    if len(text) == 0:
        return np.zeros(0, bool)
    if len(text) < _MIN_CHUNK_ROWS * text.num_chunks and text.num_chunks > 1:
        text = pa.chunked_array([text.combine_chunks()])
    return convert_to_numpy(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def contains_pattern(text: Cells, pattern: str) -> bool:
    """Return whether `pattern` occurs in the concatenation of `text`; far cheaper than matching each cell."""
    content = concatenate_bytes(text)
    buffers = [None, pa.py_buffer(np.array([0, len(content)], np.int64)), pa.py_buffer(content)]
    return bool(pc.match_substring_regex(pa.Array.from_buffers(TEXT_TYPE, 1, buffers), pattern)[0].as_py())


def factorize_text(text: Cells) -> tuple[list[str], NDArray[np.int32]]:
    """Return the unique values of `text` and each cell's index into them."""
    encoded = pc.dictionary_encode(text.combine_chunks())
    return encoded.dictionary.to_pylist(), convert_to_numpy(pa.chunked_array([encoded.indices]))


def count_decoded_bytes(array: pa.Array) -> int:
    """Return the size of `array` after decoding any dictionary of strings, which stores each repeat once."""
    if pa.types.is_dictionary(array.type) and array.type.value_type in (TEXT_TYPE, pa.string(), pa.binary()):
        return int(pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0)
    if pa.types.is_struct(array.type):
        return sum(map(count_decoded_bytes, array.flatten()))
    # A null array has no buffer.
    return count_decoded_bytes(array.values) if hasattr(array, "values") else max(array.nbytes, len(array))
