"""`kmx explain`: why one row is in its cluster, and which cluster is next nearest."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pyarrow.compute as pc

from kmx.analysis.assignment import Assignment
from kmx.analysis.features import group_features
from kmx.analysis.prototypes import Prototypes, fit_prototypes
from kmx.errors import KmxError, suggest_name
from kmx.formatting.phrases import format_cluster, quote_text
from kmx.numeric.sampling import group_by_cluster
from kmx.readers.arrow_arrays import convert_to_numpy, factorize_text, take_rows
from kmx.readers.categories import normalize_level
from kmx.readers.loaded_file import LoadedFile
from kmx.readers.options import convert_to_list
from kmx.readers.table import Column
from kmx.records import OUTLIER, Floats, Ints
from kmx.report.analysis.values import format_percent

_MAX_FEATURES = 200
_MAX_SUGGESTED_NAMES = 20_000
_MIN_NAMED_CONTRIBUTION = 0.05


@dataclass(frozen=True)
class Reason:
    """One feature of the row beside its typical values in the two clusters, as text in the file's units.

    Attributes
    ----------
    column, value : str
        The feature's name, and the row's value.
    typical, next_typical : str
        The typical values in the row's cluster and in the next nearest.
    contribution : float
        Its part in the preference for the row's cluster; negative for the next. The absolute values sum to 1.

    Examples
    --------
    >>> import kmx
    >>> kmx.cluster([[0], [1], [2], [9], [10]], k=2).explain("row 4").reasons[0].contribution
    1.0
    """

    column: str
    value: str
    typical: str
    next_typical: str
    contribution: float


@dataclass(frozen=True)
class Explanation:
    """Why a row is in its cluster. It prints as sentences.

    Attributes
    ----------
    row : str
        The row's name.
    cluster : int
        Its cluster, or -1 for noise.
    nearest_cluster : int
        `cluster`, or for noise the nearest cluster.
    next_cluster : int or None
        The nearest other cluster; None if there is none.
    confidence : float or None
        As in `kmx assign`.
    is_outlier : bool
    reasons : list of Reason
        The features, by descending contribution.
    sentences : list of str

    Examples
    --------
    >>> import kmx
    >>> kmx.cluster([[0, 0], [1, 0], [0, 1], [9, 9], [10, 9]], k=2).explain("row 4").next_cluster
    0
    """

    row: str
    cluster: int
    nearest_cluster: int
    next_cluster: int | None
    confidence: float | None
    is_outlier: bool
    reasons: list[Reason]
    sentences: list[str]

    def __repr__(self) -> str:
        return "\n".join(self.sentences)


def find_row(file: LoadedFile, name: str) -> tuple[int, str]:
    """Return the table row of `file` that `name` denotes, and how to refer to it.

    `name` is a cell of a column that is no feature, a location such as `line 7`, or else a position from 1.
    """
    table, key = file.table, normalize_level(name).casefold()
    features = set(file.roles.features)
    columns = [table.get_column(column) for column in convert_to_list(file.options.id) if column != "none"]
    columns = columns or [column for column in table.columns if column not in features]
    identifiers = [column for column in columns if len(column.text.unique()) > 0.5 * table.n_rows or file.options.id]
    # A number in a column of repeated values is a measurement, and names no row.
    columns = identifiers + ([] if key.isdecimal() else [column for column in columns if column not in identifiers])
    for is_exhaustive in (False, True):
        for column in columns if key else ():
            if len(rows := _match_cells(column, key, is_exhaustive=is_exhaustive)) == 1:
                return int(rows[0]), normalize_level(column.get_cell(rows[0]))
            if len(rows):
                problem = f"{quote_text(name)} names {len(rows):,} rows: {table.format_lines(rows)}."
                raise KmxError(problem, f"Give one as --row '{table.format_line(rows[0])}'.", table.source)
    has_numeric_identifiers = any(normalize_level(column.get_cell(0)).isdecimal() for column in identifiers)
    if location := re.fullmatch(r"(?:line|row) ([0-9]{1,15})", key):
        if len(rows := np.flatnonzero(table.lines == int(location[1]))):
            return int(rows[0]), table.format_line(rows[0])
    # With numeric identifiers, a `key` that matches none of them is an error rather than a row number.
    elif re.fullmatch("[0-9]{1,15}", key) and 1 <= int(key) <= table.n_rows and not has_numeric_identifiers:
        return int(key) - 1, table.format_line(int(key) - 1)
    remedy = f"Give its location, from '{table.format_line(0)}' to '{table.format_line(table.n_rows - 1)}'."
    if identifiers:
        names = (cell for column in identifiers for cell in column.text[:_MAX_SUGGESTED_NAMES].to_pylist())
        remedy = f"{suggest_name(name, names)} Or g{remedy[1:]}"
    raise KmxError(f"No row is named {quote_text(name)}.", remedy, table.source)


def _match_cells(column: Column, key: str, *, is_exhaustive: bool) -> Ints:
    """Return the rows of `column` that normalize to `key`. Unless `is_exhaustive`, they must also contain it."""
    if not is_exhaustive:
        rows = np.flatnonzero(convert_to_numpy(pc.match_substring(column.text, key, ignore_case=True)))
        cells, codes = factorize_text(take_rows(column.text, rows)) if len(rows) else ([], rows)
    else:
        rows, (cells, codes) = np.arange(len(column.text)), factorize_text(column.text)
    return rows[np.isin(codes, [i for i, cell in enumerate(cells) if normalize_level(cell).casefold() == key])]


def explain_row(assignment: Assignment, table_row: int, name: str) -> Explanation:
    """Explain the label of the row at index `table_row` of the table of `assignment`."""
    file, model = assignment.file, assignment.model
    if not file.row_mask[table_row]:
        problem = f"{quote_text(name)} is a total or has a missing value, so it has no cluster."
        raise KmxError(
            problem, "To impute missing values, add --missing median.", file.table.format_location(table_row)
        )
    row = int(np.count_nonzero(file.row_mask[:table_row]))
    cluster, prototypes = int(assignment.labels[row]), model.prototypes or _fit_substitute_prototypes(assignment)
    distances = ((prototypes.points - assignment.X[row]) ** 2).sum(axis=1)
    by_distance = np.lexsort((distances, prototypes.labels != cluster))
    own = int(by_distance[0])
    other = next((int(i) for i in by_distance if prototypes.labels[i] != prototypes.labels[own]), None)
    confidence = None if assignment.confidence is None else float(assignment.confidence[row])
    explanation = Explanation(
        name,
        cluster,
        int(prototypes.labels[own]),
        None if other is None else int(prototypes.labels[other]),
        confidence,
        bool(assignment.is_outlier[row]),
        [] if other is None else _list_reasons(assignment, row, prototypes, own, other),
        [],
    )
    return replace(explanation, sentences=_list_sentences(explanation, model.names, model.descriptions))


def _fit_substitute_prototypes(assignment: Assignment) -> Prototypes:
    """Fit prototypes on the rows of `assignment`, for a model that is older than version 3."""
    labels, model = assignment.labels, assignment.model
    members = group_by_cluster(np.arange(len(labels)), labels, len(model.names))
    if not all(map(len, members)):
        problem = "This model is from an earlier release, so the file must have rows of every cluster to compare with."
        raise KmxError(problem, "Give the clustered file, or save the model again.", assignment.file.table.source)
    return fit_prototypes(assignment.X, assignment.file.dataset.X, members, model.formats)


def _list_reasons(assignment: Assignment, row: int, prototypes: Prototypes, own: int, other: int) -> list[Reason]:
    """Divide the difference of the squared distances to the prototypes `own` and `other` among the features.

    A feature's part is the change when its value moves to the midpoint of their typical values. Finding it through
    the pipeline accounts for any scaling, weight or projection.
    """
    model, dataset = assignment.model, assignment.file.dataset
    values, typical = dataset.X[row].astype(float), prototypes.typical_values[[own, other]]
    typical = np.where(np.isnan(typical), values, typical)
    spans = np.array([feature.span or 1 for feature in model.formats])
    estimates = np.nan_to_num(abs(np.diff(((typical - values) / spans) ** 2, axis=0)[0]))
    columns = sorted(group_features(assignment.file), key=lambda column: -estimates[column[1]].sum())[:_MAX_FEATURES]
    probes: Floats = np.tile(values, (2, len(columns), 1))
    for i, (_, features) in enumerate(columns):
        probes[:, i, features] = typical[:, features]
    X = assignment.preprocess_rows(probes.reshape(-1, len(values))).reshape(2, len(columns), -1)
    contributions = (assignment.X[row] - X.mean(axis=0)) @ (prototypes.points[own] - prototypes.points[other])
    contributions[[np.isnan(values[features]).all() for _, features in columns]] = 0
    contributions /= abs(contributions).sum() or 1
    reasons = []
    for (name, (j, *components)), contribution in zip(columns, contributions.round(3) + 0.0, strict=True):
        if components:
            texts = [f"{1 + len(components):,} components", "–", "–"]
        else:
            texts = list(map(model.formats[j].format_value, (values[j], *prototypes.typical_values[[own, other], j])))
        value = "unseen" if assignment.is_unseen[row, j] else texts[0]
        reasons.append(Reason(name, value, texts[1], texts[2], float(contribution)))
    return sorted(reasons, key=lambda reason: -reason.contribution)


def _list_sentences(explanation: Explanation, names: list[str], descriptions: list[str]) -> list[str]:
    def describe_cluster(cluster: int) -> str:
        description = descriptions[cluster] if cluster != OUTLIER else ""
        return format_cluster(cluster, names) + (f": {description}" if description else "")

    sentences = [f"{explanation.row} is in {describe_cluster(explanation.cluster)}."]
    nearest, following = explanation.nearest_cluster, explanation.next_cluster
    if nearest != explanation.cluster:
        sentences.append(f"The nearest is {describe_cluster(nearest)}.")
    elif explanation.is_outlier:
        sentences.append("It is an outlier: it lies far from the other rows of that cluster.")
    elif explanation.confidence is not None and following is not None:
        sentences.append(f"The confidence is {format_percent(min(explanation.confidence, 0.999))}.")
    if following is None:
        return [*sentences, "There is no other cluster."]
    sentences.append(f"The next nearest is {describe_cluster(following)}.")
    supporting = [reason for reason in explanation.reasons if reason.contribution >= _MIN_NAMED_CONTRIBUTION]
    opposing = [reason for reason in explanation.reasons[::-1] if reason.contribution <= -_MIN_NAMED_CONTRIBUTION]
    for cluster, reasons in ((nearest, supporting[:3] or explanation.reasons[:1]), (following, opposing[:2])):
        if values := [f"{reason.column} ({reason.value})" for reason in reasons if reason.contribution]:
            sentences.append(f"It resembles cluster {cluster} more in {', '.join(values)}.")
    return sentences
