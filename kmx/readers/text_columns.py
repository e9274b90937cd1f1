"""Columns of text that are clustered through their embeddings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from kmx.errors import KmxError
from kmx.readers.arrow_arrays import factorize_text
from kmx.readers.limits import validate_size
from kmx.readers.options import format_option
from kmx.readers.patterns import CellKind, classify_cell
from kmx.readers.table import Column, MatrixColumn, Table

_FINGERPRINT_TOLERANCE = 0.002
_MAX_MISSING_MARKER_LENGTH = 12


@dataclass(frozen=True)
class TextEncoding:
    """The columns that were embedded, and their model. A saved model stores the fields by name."""

    columns: list[str]
    model: str
    """A repository on the Hub, or an absolute directory."""
    fingerprint: list[float]

    @classmethod
    def parse_stored(cls, stored: Mapping[str, Any]) -> Self:
        return cls(list(map(str, stored["columns"])), str(stored["model"]), list(map(float, stored["fingerprint"])))


def embed_columns(
    table: Table, columns: Sequence[Column], model_name: str | None, stored: TextEncoding | None = None
) -> tuple[dict[Column, list[Column]], TextEncoding]:
    """Return the components of each of `columns`, named like review[1]. The model must match any `stored` one."""
    from kmx.text.embedding import TextEmbedder
    from kmx.text.model_files import DEFAULT_MODEL, resolve_model_name

    embedder = TextEmbedder(resolve_model_name(str(model_name or (stored.model if stored else DEFAULT_MODEL))))
    fingerprint = embedder.fingerprint
    if stored and not (
        len(stored.fingerprint) == len(fingerprint)
        and np.allclose(stored.fingerprint, fingerprint, atol=_FINGERPRINT_TOLERANCE)
    ):
        problem = f"The embedding model {embedder.name!r} differs from the one that the clusters were found with."
        raise KmxError(problem, f"Give that one with {format_option('embedding_model', 'NAME_OR_DIRECTORY')}.")
    validate_size(8 * table.n_rows * embedder.dimension * len(columns), table.source)
    components = {}
    for column, name in zip(columns, stored.columns if stored else [column.name for column in columns], strict=True):
        cells, codes = factorize_text(column.text)
        texts = [" ".join(cell.split()) for cell in cells]
        # Sorted, so that the cache entry does not depend on the row order.
        distinct = sorted(text for text in set(texts) if not is_missing_text(text))
        if not distinct:
            raise KmxError("The column has no text.", "Name another column.", table.format_location(0, column))
        vectors = np.vstack([embedder.embed_texts(distinct), np.full(embedder.dimension, np.nan, np.float32)])
        indices = {text: index for index, text in enumerate(distinct)}
        matrix = vectors[np.array([indices.get(text, -1) for text in texts])[codes]]
        components[column] = [
            Column(f"{name}[{j + 1}]", column.position, MatrixColumn(matrix, j)) for j in range(embedder.dimension)
        ]
    return components, stored or TextEncoding([column.name for column in columns], embedder.name, fingerprint)


def is_missing_text(text: str) -> bool:
    return len(text) <= _MAX_MISSING_MARKER_LENGTH and classify_cell(text) in (CellKind.BLANK, CellKind.MISSING)


def find_component_groups(features: Sequence[Column], encoding: TextEncoding | None) -> tuple[tuple[int, ...], ...]:
    """Return the indices in `features` of each embedded text, which is scaled as one column beside any others."""
    groups = tuple(
        tuple(j for j, column in enumerate(features) if column.name.rpartition("[")[0] == name)
        for name in (encoding.columns if encoding else ())
    )
    return groups if groups and len(groups[0]) < len(features) else ()
