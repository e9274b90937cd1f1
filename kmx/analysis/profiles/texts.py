"""Describing clusters of embeddings by the texts that they came from."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from textwrap import shorten

import numpy as np

from kmx.numeric.sampling import sample_evenly
from kmx.readers.arrow_arrays import cast_to_text, convert_from_numpy
from kmx.readers.loaded_file import LoadedFile
from kmx.readers.table import Column
from kmx.records import Ints
from kmx.text.keywords import find_keywords

_MIN_EMBEDDING_DIMENSION = 16
"""For plain columns such as e0, e1 and so on. A column of vectors may have fewer components."""
_NUMBERED_NAME = re.compile(r"(\D*)\d+\]?")
_SAMPLE_ROWS = 200
_MIN_MEAN_WORDS = 2.5
_MAX_KEYWORD_TEXTS, _MIN_KEYWORD_TEXTS = 50_000, 200
_MAX_TYPICAL_TEXT_LENGTH = 300


@dataclass(frozen=True)
class TextSource:
    """The text `columns` of `file`, and the indices of the features that are their embedding's `components`."""

    file: LoadedFile
    columns: list[Column]
    components: frozenset[int]

    def read_texts(self, rows: Sequence[int] | Ints) -> list[str]:
        """Return the text of each of the data set's `rows`, with the columns joined."""
        indices = convert_from_numpy(np.flatnonzero(self.file.row_mask)[np.asarray(rows, np.int64)])
        cells = [cast_to_text(column.cells.take(indices)).to_pylist() for column in self.columns]
        return [" ".join(" ".join(parts).split()) for parts in zip(*cells, strict=True)]

    def read_typical_texts(self, rows: Sequence[int]) -> list[str]:
        """Return the distinct texts of `rows`, shortened."""
        return list(dict.fromkeys(map(_shorten_text, filter(None, self.read_texts(rows)))))

    def find_keywords(self, members: list[Ints], min_count: int) -> list[list[str]]:
        """Return the keywords of each cluster in `members` that occur in at least `min_count` of its rows."""
        sample_size = max(_MIN_KEYWORD_TEXTS, _MAX_KEYWORD_TEXTS // max(1, len(members)))
        groups = [self.read_texts(sample_evenly(rows, sample_size)) for rows in members]
        return find_keywords(groups, list(map(len, members)), min_count)


def _shorten_text(text: str) -> str:
    # `shorten` leaves nothing of a long text without spaces.
    shortened = shorten(text, _MAX_TYPICAL_TEXT_LENGTH, placeholder="…")
    return text[: _MAX_TYPICAL_TEXT_LENGTH - 1] + "…" if shortened == "…" else shortened


def find_text_source(file: LoadedFile) -> TextSource | None:
    """Return the embedded columns of `file` or, if it has its own embeddings, its column with the most words."""
    features, encoding = file.roles.features, file.roles.text_encoding
    if file.dataset.pairwise:
        return None
    own_columns = set(file.table.columns)
    components = frozenset(j for j, column in enumerate(features) if column not in own_columns)
    if encoding:
        return TextSource(
            file, [column for column in file.table.columns if column.name in encoding.columns], components
        )
    if not (components := components or _find_numbered_features(file)):
        return None
    word_counts = {
        column: _estimate_word_count(column)
        for column in file.roles.excluded
        if column.is_text and not {"name", "author", "address"} & {column.key, column.key[-4:]}
    }
    best = max(word_counts, key=word_counts.__getitem__, default=None)
    return TextSource(file, [best], components) if best and word_counts[best] >= _MIN_MEAN_WORDS else None


def _find_numbered_features(file: LoadedFile) -> frozenset[int]:
    """Return the features of `file` that share a name apart from a number, if their values resemble an embedding's."""
    stems = [match and match[1] for match in map(_NUMBERED_NAME.fullmatch, file.dataset.feature_names)]
    stem, count = Counter(stems).most_common(1)[0]
    if stem is None or count < _MIN_EMBEDDING_DIMENSION:
        return frozenset()
    indices = [j for j, other in enumerate(stems) if other == stem]
    # Numbered survey questions and measurements are seldom negative.
    has_both_signs = 0.2 < (file.dataset.X[:_SAMPLE_ROWS, indices] < 0).mean() < 0.8
    return frozenset(indices if has_both_signs else ())


def _estimate_word_count(column: Column) -> float:
    """Return the mean number of words in the first non-blank cells of `column`; a Chinese word has two letters."""
    cells = list(filter(None, cast_to_text(column.get_first_cells(_SAMPLE_ROWS)).to_pylist()))
    words = re.findall(r"[\u3040-\u9fff]{1,2}|(?<![\w/.:-])[^\W\d_]{2,}", " ".join(cell[:2000] for cell in cells))
    return len(words) / max(1, len(cells))
