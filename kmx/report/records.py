"""The records that make up a report."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from kmx.records import Floats, Metric, Outcome, Run

BETTER, WORSE = "•", "◦"
"""Markers for a significant difference, from the reference algorithm's point of view."""
ALWAYS_BETTER, ALWAYS_WORSE = "▪", "▫"
"""Markers for a difference that is constant across seeds, and therefore untested."""

type Sheet = list[list[Any]]
"""An unformatted table: a header row, then data rows."""


@dataclass(frozen=True)
class Cell:
    """One table cell, rounded once for every format. All text is plain, never markup."""

    text: str
    """The formatted value; empty if undefined."""
    std_text: str = ""
    is_best: bool = False
    footnote_keys: str = ""
    """Comma-separated keys of `Table.footnotes`."""
    value: float | None = None
    std: float | None = None
    is_second: bool = False
    marker: str = ""
    """The result of comparing the reference algorithm with this cell, such as BETTER."""
    is_summary: bool = False
    """Whether the cell aggregates over data sets, as a mean or an average rank does."""


type Row = tuple[str, list[Cell]]


@dataclass(frozen=True)
class Layout:
    """LaTeX layout options of a table. docs/tables.md describes the config keys."""

    caption: str = ""
    """Replaces the default caption, which is the title followed by `caption_legend`."""
    span: Literal["column", "page", "sideways"] | None = None
    spread: Literal["beside", "below", "none"] | None = None
    size: Literal["normalsize", "small", "footnotesize", "scriptsize"] = "footnotesize"
    max_columns: int | None = None
    max_rows: int = 45
    caption_legend: str = ""
    footer: str | None = None
    """The text printed below the table; None uses `Table.legend`."""
    n_notes: int | None = None
    """The number of `Table.notes` to print; None prints all."""
    headings: dict[str, str] = field(default_factory=dict)
    """Display text by column heading or group name."""


@dataclass(frozen=True)
class Table:
    """A formatted table. All text is plain, never markup."""

    name: str
    """The file name stem."""
    title: str
    row_header: str
    columns: list[tuple[str, str]]
    """(group, heading) for each column; the group is empty in a single-level header."""
    rows: list[Row]
    footnotes: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    is_timed: bool = False
    """Whether it contains timings, which differ between runs."""
    legend: str = ""
    layout: Layout = field(default_factory=Layout)
    noise_rule: str = ""
    """The name of the noise handling rule, for formats that omit `legend`."""
    terminal_legend: str = ""
    """Replaces `legend` in a terminal, where an asterisk marks the best value."""
    plain_text_legend: str = ""
    """Replaces `legend` in piped output, which also has no underline."""


VerdictStatus = Literal["holds", "fails", "mixed", "undecided"]


@dataclass(frozen=True)
class Verdict:
    """The result of evaluating one claim."""

    claim: str
    test: str
    """A description of the comparison."""
    status: VerdictStatus
    summary: str
    """A short result, such as `true on 2 of 4 data sets`."""
    evidence: Table
    note: str = ""
    is_timed: bool = False
    reason: str = ""
    """The deciding values, or the readings under which the claim holds."""
    readings: dict[str, VerdictStatus] = field(default_factory=dict)
    """The status of each reading; empty if the claim has only one."""


@dataclass(frozen=True, eq=False)
class Comparison:
    """One metric's mean for each data set and algorithm: the input of the rank tests."""

    metric: Metric
    datasets: list[str]
    algorithms: list[str]
    means: Floats
    """Shape (n_datasets, n_algorithms); NaN for a missing value."""
    methodology: str = ""
    """Notes on parameter selection, quoted results and noise handling."""
    reference: str | None = None
    incomplete_algorithms: list[str] = field(default_factory=list)
    """Algorithms with incomplete results, ranked only if including them drops no data set."""
    units: list[str] = field(default_factory=list)
    """The independent sample that each data set belongs to; members of a sweep share one."""
    noise_rule: str = ""
    rounding_errors: Floats | None = None
    """The shape of `means`: `Estimate.rounding_error` for each. None stands for zeros."""
    ablations: list[str] = field(default_factory=list)
    """The algorithms with `variant_of` that take no part in the ranks and tests."""
    departures: str = ""
    """How the algorithms depart from their publications."""
    has_mixed_units: bool = False
    """Whether the data sets' values have different units, and cannot be averaged."""

    def get_rounding_errors(self) -> Floats:
        return np.zeros(self.means.shape) if self.rounding_errors is None else self.rounding_errors


@dataclass(frozen=True)
class Study:
    """The complete contents of a study report."""

    name: str
    title: str
    description: str
    metrics: list[Metric]
    results: list[tuple[Run, Outcome]]
    """All runs, including those for selection."""
    tables: list[Table]
    verdicts: list[Verdict]
    comparisons: list[Comparison]
    provenance: dict[str, str]
    config_text: str
    latex_notes: bool = True
    headline: list[str] = field(default_factory=list)
    """The opening sentences: the best algorithm, and whether its advantage is significant."""
    selected: dict[tuple[str, str], str] = field(default_factory=dict)
    """The formatted parameter combination that `select` chose, by (data set, algorithm)."""

    @property
    def reported_results(self) -> list[tuple[Run, Outcome]]:
        return [result for result in self.results if not result[0].is_for_selection]
