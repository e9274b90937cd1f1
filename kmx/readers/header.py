"""Distinguishing the header from titles, unit rows and data in a file's first rows."""

import re
from collections.abc import Iterable
from itertools import accumulate

import numpy as np

from kmx.readers import patterns
from kmx.readers.arrow_arrays import Mask, make_text_array, match_cells
from kmx.readers.identifiers import is_progression
from kmx.readers.patterns import CellKind, classify_cell, normalize_cell, parse_integers, split_words
from kmx.readers.table import Grid, normalize_name
from kmx.records import Ints

SAMPLE_ROWS = 400
_SAMPLE_CELLS = 20_000
_UNIT_CELL = re.compile(rf"[(\[].*[)\]]|:?---+:?|units?|{patterns.KNOWN_UNIT}")
_YEAR_SIZED_NUMBER = re.compile(r"(?:1[5-9]|2[0-4])[0-9]{2}(?:[.,][0-9]*)?")
_COMMON_HEADINGS = patterns.ID_WORDS | patterns.ROW_NAMES | set(patterns.LABEL_NAMES)


class HeaderDetector:
    """A sample of the first non-blank rows of a grid, with masks by cell kind. `i` indexes the sample's rows."""

    def __init__(self, grid: Grid, nonblank_rows: Ints) -> None:
        sample = nonblank_rows[: max(6, min(SAMPLE_ROWS, _SAMPLE_CELLS // len(grid.columns)))]
        self.rows = grid.get_rows(sample)
        self.precedes_blank = np.append(np.diff(grid.lines[sample]) > 1, False)
        self.is_space_delimited = grid.delimiter == " "
        kinds = _classify_rows(self.rows)
        for i, row in enumerate(self.rows[:6]):
            # (1), (2), (3) are column numbers, not negative amounts.
            if "(1)" in row and "(2)" in row[row.index("(1)") + 1 :][:1]:
                kinds[i, kinds[i] == CellKind.NUMBER] = CellKind.TEXT
        is_bare, has_unit = kinds == CellKind.NUMBER, kinds == CellKind.QUANTITY
        self.is_nonblank = kinds != CellKind.BLANK
        # The second half of the rows with numbers determines each column's type.
        body = np.flatnonzero((is_bare | has_unit).any(axis=1))
        body = body[len(body) // 2 :]
        self.used_columns = self.is_nonblank[body].any(axis=0)
        self.is_number = is_bare | (has_unit & (has_unit[body].sum(axis=0) > is_bare[body].sum(axis=0)))
        self.is_text = self.is_nonblank & ~self.is_number & (kinds != CellKind.MISSING)
        body_counts = self.is_number[body].sum(axis=0)
        self.numeric_columns = (body_counts > 0) & (body_counts >= self.is_text[body].sum(axis=0))
        # Per row, counted in the numeric columns only.
        self.number_counts: Ints = self.is_number[:, self.numeric_columns].sum(axis=1)
        self.text_counts: Ints = self.is_text[:, self.numeric_columns].sum(axis=1)

    def find_header(self) -> int | None:
        """Return the index of the row that has text where the rows below it have numbers, or None."""
        if not (numeric_count := self.numeric_columns.sum()):
            return self._find_text_table_header()
        first_data = int((self.number_counts > min(numeric_count / 2, self.number_counts.max() - 1)).argmax())
        candidates = [i for i in range(first_data) if self._is_header_candidate(i)]
        if self.used_columns.sum() == 1:
            candidates = [i for i in candidates if not self.is_unit_row(i)][-1:] or candidates
        header = max(candidates, key=self._score_header, default=None)
        is_complete = header is not None and self.text_counts[header] > numeric_count / 2
        return first_data if not is_complete and self._is_numeric_header(first_data) else header

    def _find_text_table_header(self) -> int | None:
        """Return the index of the first full row, or None if its values recur below it, as category levels do."""
        counts = self.is_nonblank.sum(axis=1)
        # The column of row names may have no heading.
        first = int((counts >= max(counts.max() - 1, min(counts.max(), 2))).argmax())
        names = [normalize_name(cell or "") for cell in self.rows[first]]
        body = [row for row in self.rows[first + 1 :] if row != self.rows[first]]
        recurs = [any(normalize_name(row[j] or "") == name for row in body) for j, name in enumerate(names) if name]
        return None if sum(recurs) > counts[first] / 2 else first

    def find_first_data_row(self) -> int:
        """Return the index of the first row below any titles and comments, for a table without a header."""
        is_isolated = (self.is_nonblank.sum(axis=1) == 1) | (self.precedes_blank & self.is_space_delimited)
        is_title: Mask = is_isolated & self.is_text.any(axis=1) & (self.number_counts == 0)
        is_comment = [re.match(patterns.COMMENT, row[0] or "") is not None for row in self.rows]
        return int((is_title | is_comment).argmin())

    def build_headings(self, i: int) -> tuple[list[str], int]:
        """Return the headings in row `i`, prefixed by group rows above if any repeat, and the first row used."""
        names = [name for name in self.rows[i] if name is not None]
        while i and not self.precedes_blank[i - 1] and self.is_nonblank[i - 1].sum() >= 2:
            nonblank = [name for name in names if normalize_cell(name)]
            above = [normalize_cell(cell) for cell in self.rows[i - 1]]
            groups: Iterable[str] = accumulate(above, lambda previous, cell: cell or previous)
            joined = [
                f"{group} {name}".strip() if normalize_cell(name) and group != name else name
                for group, name in zip(groups, names, strict=False)
            ]
            if len(set(nonblank)) == len(nonblank) or len(set(joined)) <= len(set(names)):
                break
            names, i = joined, i - 1
        return names, i

    def continues_header(self, i: int) -> bool:
        """Return whether row `i` has distinct text in the numeric columns, such as a survey's question texts."""
        texts = {self.rows[i][j] for j in np.flatnonzero(self.numeric_columns & self.is_text[i])}
        return bool(self.number_counts[i] == 0 and len(texts) > max(1, self.numeric_columns.sum() / 2))

    def is_unit_row(self, i: int) -> bool:
        # A dash marks a unitless column. A data row would at least have a name.
        if {normalize_cell(cell).strip("-–—") for cell in self.rows[i]} == {""}:
            return True
        cells = [normalize_cell(self.rows[i][j]) for j in np.flatnonzero(self.numeric_columns)]
        unit_count = sum(bool(_UNIT_CELL.fullmatch(cell)) and cell.lower() != "n/a" for cell in cells)
        return bool(self.number_counts[i] == 0 and unit_count >= max(self.text_counts[i], 1) / 2)

    def _is_header_candidate(self, i: int) -> bool:
        width, name_count = self.used_columns.sum(), self.is_nonblank[i].sum()
        if self._is_comment(i):
            # A comment is a header only with one name per column, as NumPy writes it.
            has_marker_cell = self.is_space_delimited and self.rows[i][0] in ("#", "%")
            is_title = name_count != width + 1 if has_marker_cell else name_count < width
        elif self.is_space_delimited and self.precedes_blank[i] and name_count != width:
            is_title = True
        else:
            is_title = name_count == 1 and width > 1 and self.is_nonblank[i][self.used_columns][0]
        return bool(self.text_counts[i] > self.number_counts[i] and not is_title)

    def _score_header(self, i: int) -> float:
        """Score row `i` by its distinct headings; a row of group names has fewer, and a title overruns the table."""
        headings = self.build_headings(i)[0]
        names = {headings[j] for j in np.flatnonzero(self.is_nonblank[i] & self.used_columns) if j < len(headings)}
        overruns = self.is_nonblank[i][~self.used_columns].any()
        is_prose = any(cell and cell.startswith(" ") for cell in self.rows[i])
        penalty = 4 * overruns + 2 * self._is_comment(i) + 2 * self.is_unit_row(i) + is_prose
        # Ties go to the last of rows separated by blank lines, and to the first of adjacent rows.
        return float(len(names) - (penalty + self.precedes_blank[i] * (1 - i / len(self.rows))) / 10)

    def _is_comment(self, i: int) -> bool:
        return re.match(f"#|{patterns.COMMENT}", self.rows[i][0] or "") is not None

    def _is_numeric_header(self, i: int) -> bool:
        """Return whether the numbers in row `i` are headings, such as years, wavelengths or 0, 1, 2."""
        if i + 1 == len(self.rows):
            return False
        if any(self._is_common_heading(i, j) for j in np.flatnonzero(self.is_text[i]).tolist()):
            return True
        columns = np.flatnonzero(self.is_number[i])
        first, *body = (parse_integers([row[j] for j in columns]) for row in self.rows[i : i + 6])
        if len(first) >= 2 and _are_years(first) and abs(np.sign(np.diff(first)).sum()) == len(first) - 1:
            # Monotonic years need not be evenly spaced if the values below differ in magnitude.
            cells = [normalize_cell(row[j]) for row in self.rows[i + 1 :] for j in columns]
            if sum(bool(_YEAR_SIZED_NUMBER.fullmatch(cell)) for cell in cells) < len(cells) / 4:
                return True
        if len(first) < 2 or not is_progression(first) or any(len(row) > 2 and is_progression(row) for row in body):
            return False
        if _are_years(first):
            return first[1] - first[0] <= 10 and not any(map(_are_years, body))
        is_corner_blank = not self.is_nonblank[i][self.used_columns][0]
        if first[:2] == [0, 1] or (first[:2] == [1, 2] and is_corner_blank):
            return is_corner_blank or len(first) >= 4 or not any(body)
        return len(first) >= 6

    def _is_common_heading(self, i: int, j: int) -> bool:
        cell = self.rows[i][j] or ""
        last_word = (split_words(cell) or [""])[-1]
        is_common = normalize_name(cell) in _COMMON_HEADINGS or last_word in patterns.ID_WORDS
        return is_common and not any(last_word in split_words(row[j] or "") for row in self.rows[i + 1 :])


def _classify_rows(rows: list[list[str | None]]) -> np.ndarray:
    """Return the CellKind of each cell of `rows`. Plain numbers, the usual case, are matched in one call."""
    cells = [cell or "" for row in rows for cell in row]
    kinds = np.full(len(cells), CellKind.NUMBER, np.int8)
    others = np.flatnonzero(~match_cells(make_text_array(cells), patterns.SIMPLE_NUMBER))
    kinds[others] = [classify_cell(cells[index]) for index in others.tolist()]
    return kinds.reshape(len(rows), -1)


def _are_years(numbers: list[int]) -> bool:
    return bool(numbers) and min(numbers) >= 1900 and max(numbers) <= 2100
