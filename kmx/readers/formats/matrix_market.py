"""The Matrix Market exchange format, coordinate and array."""

import io
import re

from kmx.errors import KmxError
from kmx.readers.limits import validate_size
from kmx.readers.table import Table
from kmx.readers.typed_sources import CORRUPT_FILE_REMEDY, convert_array

IS_TEXT = True
_BANNER = re.compile(rb"(?i)%%?MatrixMarket")
_MAX_BANNER_OFFSET = 1000


def matches_content(content: bytes) -> bool:
    return _BANNER.search(content, 0, _MAX_BANNER_OFFSET) is not None


def parse_content(content: bytes, source: str, sheet: None) -> Table:
    from scipy.io import mminfo, mmread

    banner, _, body = _BANNER.split(content, maxsplit=1)[1].partition(b"\n")
    # SciPy would read 2,5 as 2, and so it would 2.5 in an integer matrix.
    if b"," in body and (match := re.search(rb"(?m)^[^%\n,]*,", body)):
        location = f"{source}, line {body.count(b'\n', 0, match.start()) + 2}"
        raise KmxError("This line has a comma; expected spaces and decimal points.", "Replace it.", location)
    banner = re.sub(rb"(?i)\binteger\b", b"real", banner)
    # SciPy's parser can read past the end of a last line that has no line break or contains NUL.
    content = b"%%MatrixMarket" + (banner + b"\n" + body).replace(b"\0", b"?") + b"\n"
    try:
        row_count, column_count, entry_count, layout, field, _ = mminfo(io.BytesIO(content))
        validate_size(8 * (entry_count if layout == "coordinate" else row_count * column_count), source)
        if field == "complex":
            raise KmxError("The matrix is complex; expected real numbers.", "Save its magnitudes.", source)
        matrix = mmread(io.BytesIO(content), spmatrix=False)
    except KmxError:
        raise
    except (ValueError, OverflowError) as error:
        problem = f"Cannot read this as Matrix Market: {str(error).rstrip('.')}."
        raise KmxError(problem, CORRUPT_FILE_REMEDY, source) from error
    return convert_array(matrix, source)
