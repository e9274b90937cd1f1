"""A study in the terminal: progress, tables and verdicts."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from datetime import timedelta
from itertools import repeat, zip_longest
from threading import Event, Thread
from typing import Any

from rich.cells import cell_len, set_cell_size
from rich.padding import Padding
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.segment import Segment, Segments
from rich.style import Style
from rich.table import Table as RichTable

from kmx.cli.console import escape_text, show_error, show_notice, stderr_console, stdout_console
from kmx.formatting.escaping import escape_control_characters
from kmx.plan import Plan
from kmx.records import Outcome, Run
from kmx.report.records import Cell, Study, Table
from kmx.report.tables.layout import format_cell, split_into_panels, truncate_rows

_MAX_FAILURES_SHOWN = 20
_MAX_ROWS_SHOWN = 60
_COLUMN_PADDING = 2
_MIN_LOG_INTERVAL_SECONDS, _MAX_LOG_INTERVAL_SECONDS = 5.0, 120.0
_BOLD, _UNDERLINED, _FLAGGED = Style(bold=True), Style(underline=True), Style(color="yellow")
_VERDICT_STYLES = {"holds": "green", "fails": "red", "mixed": "yellow", "undecided": "dim"}


@contextmanager
def _log_periodically(format_line: Callable[[], str]) -> Iterator[None]:
    """Print `format_line()` at growing intervals, from a thread so that a long fit does not delay it."""
    finished, start_time = Event(), time.monotonic()

    def print_lines() -> None:
        elapsed = 0.0
        with suppress(OSError):
            while not finished.wait(min(max(elapsed / 2, _MIN_LOG_INTERVAL_SECONDS), _MAX_LOG_INTERVAL_SECONDS)):
                elapsed = time.monotonic() - start_time
                show_notice(f"{format_line()}, {timedelta(seconds=round(elapsed))} elapsed.", "dim")

    thread = Thread(target=print_lines, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


@contextmanager
def show_progress(plan: Plan) -> Iterator[dict[str, Any]]:
    """Show the progress of `plan`, as a bar in a terminal and as periodic lines in a log.

    Yields the callbacks that update the progress and report each distinct failure.
    """
    counts: Counter[str] = Counter()
    reported_failures: set[tuple[str, str, str]] = set()
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
    )
    name = escape_text(plan.config.name).plain
    has_bar = stderr_console.is_interactive
    bar = Progress(*columns, console=stderr_console, transient=True, disable=not has_bar, refresh_per_second=4)

    def format_progress() -> str:
        state = bar.tasks[0]
        failures = f", {counts['failed']:,} failed" if counts["failed"] else ""
        return f"{name}: {state.completed:,.0f} of {state.total:,.0f} runs done ({int(state.percentage)}%){failures}"

    with bar, nullcontext() if has_bar else _log_periodically(format_progress):
        task = bar.add_task(name, total=len(plan.runs))

        def record_outcome(run: Run, outcome: Outcome, from_store: bool) -> None:
            counts["from the store" if from_store else "computed" if outcome.status == "ok" else outcome.status] += 1
            bar.update(task, completed=counts.total())
            failure = run.dataset.name, run.algorithm, outcome.message
            if (
                outcome.status == "failed"
                and failure not in reported_failures
                and len(reported_failures) < _MAX_FAILURES_SHOWN
            ):
                reported_failures.add(failure)
                label = f"{run.algorithm} ({run.combination})" if run.combination else run.algorithm
                show_error(f"{label} failed on {run.dataset.name}, seed {run.seed}: {outcome.message}")

        yield {"on_outcome": record_outcome, "on_notice": show_notice}
    show_notice(
        f"{name}: {len(plan.runs):,} runs; {', '.join(f'{n:,} {status}' for status, n in counts.items())}.", "dim"
    )


def _format_cell_text(cell: Cell) -> str:
    return escape_control_characters(
        "*" * cell.is_best + format_cell(cell) + cell.marker + (f"({cell.footnote_keys})" if cell.footnote_keys else "")
    )


def _wrap_text(text: str, width: int) -> list[str]:
    if cell_len(text) <= width and text.isprintable():
        return [text]
    return [line.plain.rstrip() for line in escape_text(text).wrap(stdout_console, width, overflow="fold")]


def _compute_column_width(table: Table, column: int) -> int:
    """Return the minimum width that fits the cells of `column` and each word of its heading."""
    word_widths = [min(cell_len(word), stdout_console.width // 3) for word in table.columns[column][1].split()]
    return max(1, *word_widths, *(cell_len(_format_cell_text(cells[column])) for _, cells in table.rows))


def _render_panel(panel: Table, label_width: int) -> Iterator[Segment]:
    """Render `panel` with manual padding, because rich's tables take 0.3 s for a large study."""
    widths = [_compute_column_width(panel, j) for j in range(len(panel.columns))]
    unwrapped_widths = [
        max(width, cell_len(heading)) for width, (_, heading) in zip(widths, panel.columns, strict=True)
    ]
    if label_width + sum(unwrapped_widths) + _COLUMN_PADDING * len(unwrapped_widths) <= stdout_console.width:
        widths = unwrapped_widths

    def render_line(label: str, texts: Iterable[str], styles: Iterable[Style | None]) -> Iterator[Segment]:
        yield Segment(set_cell_size(label, label_width))
        for text, width, style in zip(texts, widths, styles, strict=False):
            yield Segment(" " * (_COLUMN_PADDING + width - cell_len(text)))
            yield Segment(text, style)
        yield Segment.line()

    headings = [_wrap_text(heading, width) for width, (_, heading) in zip(widths, panel.columns, strict=True)]
    header_lines = zip_longest([panel.row_header], *map(reversed, headings), fillvalue="")
    for label, *texts in reversed([*header_lines]):
        yield from render_line(label, texts, repeat(_BOLD))
    yield Segment("─" * (label_width + sum(widths) + _COLUMN_PADDING * len(widths)) + "\n")
    for label, cells in panel.rows:
        first, *rest = _wrap_text(label, label_width)
        styles = (
            _BOLD if c.is_best else _UNDERLINED if c.is_second else _FLAGGED if c.footnote_keys else None for c in cells
        )
        yield from render_line(first, map(_format_cell_text, cells), styles)
        yield from (Segment(f"{part}\n") for part in rest)
    yield Segment.line()


def show_table(table: Table, printed_notes: set[str]) -> None:
    """Print `table` in panels that fit the terminal, with the notes that are not yet in `printed_notes`."""
    truncated = replace(table, rows=truncate_rows(table, _MAX_ROWS_SHOWN))
    labels = [escape_control_characters(label) for label, _ in truncated.rows]
    label_width = max(1, min(max(map(cell_len, [table.row_header, *labels])), stdout_console.width // 2))
    stdout_console.print(escape_text(table.title, "bold"))
    panels = split_into_panels(
        truncated,
        lambda column: _compute_column_width(truncated, column) + _COLUMN_PADDING,
        max(1, stdout_console.width - label_width),
    )
    for panel in panels[:_MAX_ROWS_SHOWN]:
        if panel.columns and (group := panel.columns[0][0]):
            stdout_console.print(escape_text(table.layout.headings.get(group, group), "italic"))
        stdout_console.print(Segments(_render_panel(panel, label_width)), crop=False)
    notes = [f"({letter}) {text}" for letter, text in table.footnotes.items()]
    if len(table.rows) > len(truncated.rows):
        notes.append(f"The files contain all {len(table.rows):,} rows.")
    legend = (table.terminal_legend if stdout_console.is_terminal else table.plain_text_legend) or table.legend
    general_notes = [*filter(None, [legend]), *table.notes]
    notes += [note for note in general_notes if note not in printed_notes]
    printed_notes.update(general_notes)
    for note in notes:
        stdout_console.print(escape_text(note, "dim"))
    if notes:
        stdout_console.print()


def show_study(study: Study) -> None:
    printed_notes: set[str] = set()
    for table in study.tables:
        # Pairwise tests can have hundreds of rows, so they are only written to files.
        if not table.name.startswith("pairs-"):
            show_table(table, printed_notes)
    if study.verdicts:
        grid = RichTable.grid(padding=(0, 2))
        for verdict in study.verdicts:
            finding = escape_text(verdict.status, f"bold {_VERDICT_STYLES[verdict.status]}")
            grid.add_row(finding, escape_text(verdict.claim).append(f" ({verdict.summary})", "dim"))
        stdout_console.print(escape_text("Claims", "bold"), Padding(grid, (0, 0, 1, 0), expand=False), sep="\n")
    if study.headline:
        stdout_console.print(escape_text(" ".join(study.headline)), "", sep="\n")
