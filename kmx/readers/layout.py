"""Extracting a table from a grid that may also contain titles, comments, repeated headers and footnotes."""

import re
from collections.abc import Sequence
from itertools import takewhile

import numpy as np
import pyarrow.compute as pc

from kmx.errors import KmxError
from kmx.formatting.phrases import format_count, format_list, quote_text
from kmx.readers import patterns
from kmx.readers.aggregates import count_trailing_statistics
from kmx.readers.arrow_arrays import (
    Cells,
    cast_to_text,
    convert_to_numpy,
    get_first_bytes,
    make_text_scalar,
    match_cells,
    take_rows,
)
from kmx.readers.header import SAMPLE_ROWS, HeaderDetector
from kmx.readers.options import format_option
from kmx.readers.patterns import CellKind, classify_cell, normalize_cell
from kmx.readers.table import Column, Grid, Table, normalize_name
from kmx.records import Ints

NO_HEADER_NOTE = "Found no column names"
_FOOTNOTE = re.compile(r"(?i)[*#†(©]|(sources?|notes?|exported|generated|end)\b|\S+( \S+){3}")
_MAX_FOOTNOTES = 20
_MAX_HEADER_ROWS = 4
_MAX_TABLE_BREAKS = 200
_MAX_TITLE_ROWS = 3
_MIN_SCREENED_ROWS = 1000
_MAX_TEXT_HEADER_ROW = 20
_MAX_TEXT_HEADING_WORDS = 2
_PAGE_HEADER = re.compile(r"(?i)\bpage \d|\bcont(?:inued|'d)\b|^#")


def build_table_from_all_rows(grid: Grid, names: list[str]) -> Table:
    """Build a table with the headings `names` in which every non-blank row of `grid` is data."""
    rows = _find_nonblank_rows(grid, None)
    return Table(grid.source, _build_columns(grid, rows, names), grid.lines[rows], grid.delimiter)


def extract_table(grid: Grid, header_line: int | None) -> Table:
    """Extract the first table from `grid`. A `header_line` of 0 means no header, and None means detect it."""
    rows, notes = _find_nonblank_rows(grid, header_line), list(grid.notes)
    rows = _drop_metadata(grid, rows, notes)
    rows = rows if header_line is not None else _drop_shape_line(grid, rows, notes)
    detector = HeaderDetector(grid, rows)
    header = detector.find_header() if header_line is None else 0 if header_line else None
    names, start = ([], detector.find_first_data_row()) if header is None else detector.build_headings(header)
    if header is not None and start < header:
        notes.append(f"Joined the header rows from {grid.format_line(rows[start])} on.")
    if start:
        notes.append(f"Skipped the text above {grid.format_line(rows[start])}, where the table starts.")
    header_rows = []
    if header is not None:
        if header_line is None and detector.number_counts[header]:
            remedy = format_option("header", 0)
            notes.append(f"Read {grid.format_line(rows[header])} as the header; if it is data, use {remedy}.")
        end, max_end = header + 1, min(len(detector.rows) - 1, header + _MAX_HEADER_ROWS)
        while end < max_end and (detector.is_unit_row(end) or detector.continues_header(end)):
            description = "holds units" if detector.is_unit_row(end) else "continues the header"
            notes.append(f"Skipped {grid.format_line(rows[end])}, which {description}.")
            end += 1
        header_rows, start = detector.rows[start:end], end
    elif header_line is None:
        remedy = format_option("header", grid.lines[rows[start]])
        notes.append(f"{NO_HEADER_NOTE}; if the first row holds them, use {remedy}.")
    titles = {"".join(map(normalize_cell, row)) for row in detector.rows[:start]}
    header_names = [*names, *(cell for row in header_rows for cell in row if cell)]
    rows = _drop_later_tables(grid, rows[start:], header_names, titles, notes)
    rows = _drop_repeated_headers(grid, rows, header_rows, notes)
    rows = _drop_comments_and_footer(grid, rows, int(detector.used_columns.sum()), notes)
    return _build_table(grid, rows, names, notes)


def extract_text_table(grid: Grid, header_line: int | None, text_keys: Sequence[str]) -> Table | None:
    """Extract the table whose header has one of `text_keys`, or the only column of `grid`; otherwise return None.

    Every row below the header is data, since free text can resemble any comment or footnote.
    """
    rows, notes = _find_nonblank_rows(grid, header_line), list(grid.notes)
    sample = [[cell for cell in row if cell is not None] for row in grid.get_rows(rows[:_MAX_TEXT_HEADER_ROW])]
    keys = {
        normalize_name(name) for key in text_keys for name in (key, *key.split(",")) if not name.strip("- ").isdecimal()
    }
    header = next((i for i, row in enumerate(sample) if keys.intersection(map(normalize_name, row))), None)
    if header_line is not None:
        header = 0 if header_line else None
    elif header is None:
        if len(grid.columns) > 1:
            return None
        header = 0 if len(sample[0][0].split()) <= _MAX_TEXT_HEADING_WORDS else None
        if header is None:
            notes.append(f"{NO_HEADER_NOTE}; if the first row holds them, use {format_option('header', 1)}.")
        else:
            notes.append(
                f"Read {grid.format_line(rows[0])} as the header; if it is data, use {format_option('header', 0)}."
            )
    if header:
        notes.append(f"Skipped the text above {grid.format_line(rows[header])}, where the table starts.")
    names, rows = ([], rows) if header is None else (sample[header], rows[header + 1 :])
    return _build_table(grid, rows, names, notes)


def _build_table(grid: Grid, rows: Ints, names: list[str], notes: list[str]) -> Table:
    if not len(rows):
        raise KmxError("There are column names but no rows.", "Check that the file is complete.", grid.source)
    columns = _build_columns(grid, rows, names)
    return Table(grid.source, columns, grid.lines[rows], grid.delimiter, notes, grid.needs_bom)


def _find_nonblank_rows(grid: Grid, first_line: int | None) -> Ints:
    rows = np.flatnonzero(grid.lines >= (first_line or 0))
    if not len(rows := _remove_rows(rows, _find_blank_rows(grid.columns, rows))):
        if first_line:
            problem = f"header is {first_line}, but there is nothing on or below line {first_line}."
            raise KmxError(problem, "Give the line number of the column names.", grid.source)
        raise KmxError("There are no rows.", "Check that the file is complete.", grid.source)
    return rows


def _find_blank_rows(columns: list[Cells], rows: Ints) -> Ints:
    """Return the `rows` that are blank in all `columns`."""
    for column in columns:
        if len(rows) > _MIN_SCREENED_ROWS:
            # Padding is a control character, a space or not ASCII.
            rows = rows[get_first_bytes(cast_to_text(take_rows(column, rows))).view(np.int8) <= ord(" ")]
        if len(rows):
            trimmed = pc.utf8_ltrim(cast_to_text(take_rows(column, rows)), patterns.PADDING)
            rows = rows[convert_to_numpy(pc.binary_length(trimmed)) == 0]
    return rows


def _is_empty(column: Cells) -> bool:
    return all(len(_find_blank_rows([column], np.arange(count))) == count for count in (1, len(column)))


def _remove_rows(rows: Ints, subset: Ints) -> Ints:
    return np.delete(rows, np.searchsorted(rows, subset)) if len(subset) else rows


def _drop_metadata(grid: Grid, rows: Ints, notes: list[str]) -> Ints:
    """Drop the `rows` that start with ! or ^ if the first one does; such rows may contain numbers."""
    if not re.match(patterns.METADATA, grid.columns[0][int(rows[0])].as_py() or ""):
        return rows
    is_metadata = match_cells(grid.get_text(0, rows), f"(?s){patterns.METADATA}.*")
    if is_metadata.all() or is_metadata.sum() < 2:
        return rows
    notes.append(f"Skipped {format_count(int(is_metadata.sum()), 'line')} of metadata, starting with ! or ^.")
    return rows[~is_metadata]


def _drop_shape_line(grid: Grid, rows: Ints, notes: list[str]) -> Ints:
    """Drop the first of `rows` if it gives the counts of the rows and features, as in scikit-learn and word2vec."""
    first, width = grid.get_rows(rows[:1])[0], len(grid.columns)
    # One further column may hold the class or the row name. In a narrow table, the numbers could be data.
    if width < 4 or first[0] != str(len(rows) - 1) or first[1] not in (str(width - 1), str(width)):
        return rows
    if any(re.match(r"\W*\d", cell or "") for cell in first[2:]):
        return rows
    notes.append(f"Skipped {grid.format_line(rows[0])}, which gives the size of the table.")
    return rows[1:]


def _drop_later_tables(grid: Grid, rows: Ints, names: list[str], titles: set[str], notes: list[str]) -> Ints:
    """Truncate `rows` at a header other than `names`, or under a new title, that follows a title or blank lines.

    A page header, which repeats `titles` or numbers the page, is dropped, and the table continues below it.
    """
    page_header_rows = []
    for index in _find_table_breaks(grid, rows):
        next_rows = rows[index : index + _MAX_TITLE_ROWS + 2].tolist()
        cells = [[normalize_cell(column[row].as_py()) for column in grid.columns[:50]] for row in next_rows]
        new_titles = list(map("".join, takewhile(_is_title, cells)))
        offset = len(new_titles)
        if len(cells) < offset + 2 or not _is_header(cells[offset], cells[offset + 1]):
            continue
        has_new_names = not set(map(normalize_name, cells[offset])) <= {"", *map(normalize_name, names)}
        if has_new_names or not all(title in titles or _PAGE_HEADER.search(title) for title in new_titles):
            remedy = format_option("header", grid.lines[next_rows[offset]])
            notes.append(f"Read the first table. For the one in {grid.format_line(next_rows[offset])}, use {remedy}.")
            rows = rows[:index]
            break
        page_header_rows += next_rows[:offset]
    return rows[~np.isin(rows, page_header_rows)] if page_header_rows else rows


def _find_table_breaks(grid: Grid, rows: Ints) -> list[int]:
    """Return the first indices into `rows` that follow blank lines, or that may be titles, having few cells."""
    if len(rows) < 2:
        return []
    steps = np.diff(grid.lines[rows])
    # Some files have a blank line after every row.
    breaks = np.flatnonzero(steps > steps.min()) + 1
    used = [column for column in grid.columns[:50] if normalize_cell(column[int(rows[0])].as_py())]
    title_rows = _find_blank_rows(used[1:], rows[1:]) if len(used) > 1 else rows[:0]
    return np.union1d(breaks, np.searchsorted(rows, title_rows))[:_MAX_TABLE_BREAKS].tolist()


def _is_title(cells: list[str]) -> bool:
    return sum(map(bool, cells)) == 1


def _is_header(cells: list[str], next_row: list[str]) -> bool:
    """Return whether `cells` are distinct headings for all numbers in `next_row`."""
    names = [cell for cell in cells if cell]
    numeric = [j for j, cell in enumerate(next_row) if classify_cell(cell) in patterns.NUMERIC_KINDS]
    if len(set(names)) < max(2, len(names)) or re.match(patterns.COMMENT, names[0]) or not numeric:
        return False
    is_aligned = all(cells[j] for j in numeric) and len(names) <= sum(map(bool, next_row))
    return is_aligned and all(classify_cell(name) == CellKind.TEXT for name in names)


def _drop_repeated_headers(grid: Grid, rows: Ints, header_rows: list[list[str | None]], notes: list[str]) -> Ints:
    """Drop the `rows` that equal one of `header_rows`, as in concatenated or paginated files."""
    repeats = rows[:0]
    for cells in header_rows:
        # An all-numeric header may equal a data row.
        if CellKind.TEXT not in map(classify_cell, cells):
            continue
        matches = rows
        # The last heading is compared first, untrimmed for speed; the first may follow a byte-order mark.
        for j in sorted(range(len(cells)), key=lambda j: (not cells[j], -j)):
            text, name = grid.get_text(j, matches), cells[j] or ""
            if matches is not rows:
                text, name = pc.utf8_trim(text, patterns.PADDING), name.strip(patterns.PADDING)
            if not len(matches := matches[convert_to_numpy(pc.equal(text, make_text_scalar(name)))]):
                break
        repeats = np.union1d(repeats, matches)
    if not len(repeats):
        return rows
    notes.append(f"Skipped repeats of the header: {format_list([grid.format_line(row) for row in repeats])}.")
    return _remove_rows(rows, repeats)


def _drop_comments_and_footer(grid: Grid, rows: Ints, width: int, notes: list[str]) -> Ints:
    first_bytes = get_first_bytes(grid.get_text(0, rows))
    marked = rows[np.logical_or.reduce([first_bytes == marker for marker in b"#%/`"])]
    comments = marked[match_cells(grid.get_text(0, marked), f"(?s:{patterns.COMMENT}.*)")]
    # If most rows start with a comment marker, it is part of the row names.
    if 0 < len(comments) <= len(rows) / 2:
        notes.append(f"Skipped comments: {format_list([grid.format_line(row) for row in comments])}.")
        rows = _remove_rows(rows, comments)
    end = len(rows)
    while end > max(1, len(rows) - _MAX_FOOTNOTES) and _is_footnote(grid, int(rows[end - 1]), rows[end - 2], width):
        end -= 1
    end -= count_trailing_statistics(grid, rows[:end])
    if end < len(rows):
        texts = [quote_text(next(filter(None, map(normalize_cell, row)), "")) for row in grid.get_rows(rows[end:])]
        notes.append(f"Skipped the totals or footnotes from {grid.format_line(rows[end])} on: {format_list(texts)}.")
    return rows[:end]


def _is_footnote(grid: Grid, row: int, previous_row: int, width: int) -> bool:
    """Return whether `row` is one phrase that matches `_FOOTNOTE` or is separated from `previous_row`."""
    cells = [column[row].as_py() for column in grid.columns]
    texts = [normalize_cell(cell) for cell in cells if classify_cell(cell) != CellKind.BLANK]
    is_prose = width > 1 and set(map(classify_cell, texts)) == {CellKind.TEXT}
    is_one_phrase = len(texts) == 1 or grid.delimiter == " " or None in cells[:width]
    follows_blank = grid.lines[row] - grid.lines[previous_row] > 1
    return bool(is_prose and is_one_phrase and (follows_blank or _FOOTNOTE.match(texts[0])))


def _build_columns(grid: Grid, rows: Ints, names: list[str]) -> list[Column]:
    """Build the columns of `rows` with the headings `names`, omitting empty leading and trailing columns."""
    cells = [take_rows(column, rows) for column in grid.columns]
    width = len(cells)
    while width > 1 and _is_empty(cells[width - 1]):
        width -= 1
    headings = _align_headings(grid, rows, names, cells[:width]) if names else []
    width = max([width, *(j + 1 for j, heading in enumerate(headings) if normalize_cell(heading))])
    if width > len(cells) or (grid.delimiter == " " and cells[width - 1].null_count == len(rows)):
        remedy = "Give each column one name, and quote any name that contains a space."
        raise _build_width_error(grid, rows[0], len(headings), remedy)
    headings += [""] * (width - len(headings))
    first = next(j for j in range(width) if j == width - 1 or normalize_cell(headings[j]) or not _is_empty(cells[j]))
    values = grid.workbook_values
    return [
        Column(headings[j], j - first + 1, cells[j], values and [values[j][row] for row in rows])
        for j in range(first, width)
    ]


def _align_headings(grid: Grid, rows: Ints, names: list[str], cells: list[Cells]) -> list[str]:
    """Align `names` with the columns `cells`, allowing for a comment marker or unnamed row names."""
    first, *rest = names
    if first in ("#", "%") and grid.delimiter == " " and len(rest) >= len(cells):
        return rest
    names = [re.sub(r"^# +(?!of )", "", first) if grid.delimiter else first, *rest]
    if len(names) >= len(cells):
        return names
    remedy = "Quote cells that contain the delimiter, such as numbers with a decimal comma"
    if len(names) == len(cells) - 1 and not cells[-1].null_count:
        if _contains_row_names(cells[0], grid.has_quoted_row_names):
            return ["", *names]
        remedy = f"Give each column a name; one that numbers the rows can be called id. {remedy}."
    else:
        remedy += f", or set {format_option('delimiter', 'CHARACTER')} or {format_option('header', 'LINE')}."
    row = _remove_rows(rows, _find_blank_rows(grid.columns[len(names) :], rows))[0]
    raise _build_width_error(grid, row, len(names), remedy)


def _build_width_error(grid: Grid, row: int, name_count: int, remedy: str) -> KmxError:
    cell_count = sum(column[row].is_valid for column in grid.columns)
    problem = (
        f"This line has {format_count(cell_count, 'cell')}, but the header has {format_count(name_count, 'name')}."
    )
    return KmxError(problem, remedy, f"{grid.source}, {grid.format_line(row)}")


def _contains_row_names(cells: Cells, are_quoted: bool) -> bool:
    """Return whether `cells` are unique row names, which R writes without a heading."""
    if len(cells.unique()) < len(cells):
        return False
    names = cast_to_text(cells.slice(0, SAMPLE_ROWS)).to_pylist()
    are_row_numbers = patterns.parse_integers(names) == list(range(1, len(names) + 1))
    return are_quoted or are_row_numbers or all(classify_cell(name) == CellKind.TEXT for name in names)
