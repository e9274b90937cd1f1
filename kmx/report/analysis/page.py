"""The interactive HTML page of `--report`, which a notebook displays too."""

import colorsys
import hashlib
import re
from base64 import b64encode
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from markupsafe import Markup, escape
from matplotlib.colors import to_hex, to_rgb

from kmx import __version__
from kmx.config.redaction import redact_paths
from kmx.records import Ints
from kmx.report.analysis import text, values
from kmx.report.analysis.chart_data import ChartEncoder
from kmx.report.analysis.facts import build_facts, get_row_name_prefix
from kmx.report.analysis.figure import render_view
from kmx.report.analysis.page_tables import PartitionTables
from kmx.report.analysis.partitions import Disclosure, Partition, build_selected_partition, iterate_other_partitions
from kmx.report.analysis.row_data import build_row_list, encode_json
from kmx.report.analysis.tables import K_HEADINGS, build_k_sheet, format_k_candidate
from kmx.report.analysis.views import iterate_views, sample_points
from kmx.report.figures.rendered import RenderedFigure
from kmx.report.figures.series import Series
from kmx.report.figures.style import PALETTE
from kmx.report.figures.view import View
from kmx.report.pages.page import create_environment, render_page
from kmx.report.tables.sheets import render_csv

if TYPE_CHECKING:
    from kmx.analysis.alternatives import Alternative
    from kmx.analysis.analysis import Analysis

_PAGES_DIRECTORY = Path(__file__).parents[1] / "pages"
_LIBRARIES = ("vendor/chart.umd.min.js", "vendor/chartjs-plugin-zoom.min.js")
_SCRIPTS = ("scripts/elements.js", "scripts/figure.js", "scripts/rows.js", "scripts/report.js")
_SLOTS = ("summary", "clusters", "profiles")
_MAX_TABLE_BYTES = 1_500_000
"""The limit on the markup of the other values of k."""
_MAX_SMALL_ROWS, _MAX_SMALL_BYTES, _MAX_LARGE_BYTES = 10_000, 3_000_000, 10_000_000
_MAX_RULE_FEATURES = 100
_K_OPTION = re.compile(r"(?<![\w-])-k (\d+)(?![\d-])(?: without -a)?")


@dataclass(frozen=True)
class NotebookReport:
    summary: str
    html: str

    def __repr__(self) -> str:
        return self.summary

    def _repr_html_(self) -> str:
        return self.html


def render_report(analysis: Analysis, alternatives: Iterable[Alternative], *, show_values: bool = False) -> bytes:
    """Render `analysis`. `show_values` adds the cells of its rows, unless it withholds them."""
    selected = build_selected_partition(analysis, Disclosure(analysis.show_rows, analysis.show_rows and show_values))
    sections = _render_partitions(analysis, selected, alternatives)
    drawn_rows = sample_points(analysis, selected)
    views = list(iterate_views(analysis, drawn_rows))
    figure = render_view(analysis, selected, views[0], drawn_rows, ["svg", "pdf"]) if views else None
    is_large = show_values or len(selected.labels) > _MAX_SMALL_ROWS
    while True:
        page = _assemble_page(analysis, sections, views, drawn_rows, figure)
        if len(sections) == 1 or len(page) < (_MAX_LARGE_BYTES if is_large else _MAX_SMALL_BYTES):
            return page
        sections = dict(list(sections.items())[: len(sections) * 2 // 3])


def render_notebook_report(
    analysis: Analysis, alternatives: Iterable[Alternative], *, show_values: bool = False
) -> NotebookReport:
    """Render the report in a sandboxed frame, with a text summary for viewers that remove frames."""
    page = render_report(analysis, alternatives, show_values=show_values).decode()
    summary = text.format_summary(analysis)
    # Quotes are frequent in the page, and only one kind needs escaping.
    source = Markup(page.replace("&", "&amp;").replace("'", "&#39;").replace("<", "&lt;"))
    return NotebookReport(summary, render_page("clusters_notebook.html.j2", source=source, summary=summary).decode())


def _assemble_page(
    analysis: Analysis,
    sections: dict[Partition, dict[str, Markup]],
    views: list[View | Series],
    drawn_rows: Ints,
    figure: RenderedFigure | None,
) -> bytes:
    """Render the page for the partitions in `sections`, of which the first is the selected one."""
    partitions = list(sections)
    rows = build_row_list(analysis, partitions, drawn_rows)
    encoder = ChartEncoder(analysis, partitions, drawn_rows, rows.indices)
    data = {
        "k": partitions[0].k,
        "colorCount": len(PALETTE),
        "partitions": {partition.k: _encode_partition(partition, rows.indices) for partition in partitions},
        "views": [encoder.encode_view(view) for view in views],
        "rows": rows.data,
    }
    k_values = sorted(partition.k for partition in partitions)
    scripts = [*map(_read_script, _LIBRARIES), "\n".join(['"use strict";', *map(_read_script, _SCRIPTS)])]
    return render_page(
        "clusters.html.j2",
        **_build_text_context(analysis, k_values),
        analysis=analysis,
        k_values=k_values,
        sections={partition.k: slots for partition, slots in sections.items()},
        has_profiles=any(slots["profiles"].strip() for slots in sections.values()),
        views=views,
        figure=figure,
        rows=rows,
        **_build_rules_context(analysis),
        palette=[_get_theme_colors(color) for color in PALETTE],
        data=Markup(encode_json(data)),
        scripts=[Markup(script) for script in scripts],
        script_hashes=[b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts],
        licenses=(_PAGES_DIRECTORY / "vendor" / "LICENSES.txt").read_text(encoding="utf-8"),
    )


def _encode_partition(partition: Partition, listed_rows: Ints) -> dict[str, Any]:
    fields = {name: getattr(partition, name) for name in ("titles", "names", "sizes", "colors")}
    return fields | {"labels": partition.labels[listed_rows].tolist()}


def _render_partitions(
    analysis: Analysis, selected: Partition, alternatives: Iterable[Alternative]
) -> dict[Partition, dict[str, Markup]]:
    """Render each slot for `selected` and, within the size limit, for the other values of k."""
    candidates = {candidate.k: candidate for candidate in analysis.k_table}
    template = create_environment().get_template("clusters_partition.html.j2")

    def render_slots(partition: Partition) -> dict[str, Markup]:
        context = {
            "tables": PartitionTables(analysis, partition),
            "partition": partition,
            "candidate": candidates.get(partition.k),
            "row_name_prefix": get_row_name_prefix(analysis.file),
            "values": values,
            "render_csv": render_csv,
        }
        module = template.make_module(context)
        return {slot: getattr(module, f"render_{slot}")() for slot in _SLOTS}

    sections, byte_count = {selected: render_slots(selected)}, 0
    for partition in iterate_other_partitions(alternatives, selected):
        slots = render_slots(partition)
        byte_count += sum(len(markup.encode(errors="replace")) for markup in slots.values())
        if byte_count > _MAX_TABLE_BYTES:
            break
        sections[partition] = slots
    return sections


def _build_text_context(analysis: Analysis, k_values: list[int]) -> dict[str, Any]:
    facts = build_facts(analysis, full=True) | {"Made by": f"kmx {__version__}"}
    facts |= {heading: redact_paths(facts[heading]) for heading in facts.keys() & {"Method", "Scores"}}
    return {
        "title": text.format_title(analysis),
        "verdict": text.format_verdict(analysis),
        "verdict_reason": _link_k_options(text.explain_verdict(analysis), k_values),
        "advice": [_link_k_options(sentence, k_values) for sentence in text.list_advice(analysis)],
        "k_reason": _link_k_options(text.explain_k(analysis), k_values),
        "candidates": [(row, dict(zip(K_HEADINGS, format_k_candidate(row), strict=True))) for row in analysis.k_table],
        "k_csv": render_csv(build_k_sheet(analysis)),
        "facts": facts,
        "values": values,
        "notes": [redact_paths(note) for note in analysis.notes],
    }


def _build_rules_context(analysis: Analysis) -> dict[str, Any]:
    # Thresholds on single pixels or embedding coordinates would explain nothing.
    is_useful = analysis.clustering.n_clusters > 1 and analysis.file.dataset.X.shape[1] <= _MAX_RULE_FEATURES
    rule_set = analysis.rules if is_useful else None
    records = [[rule.cluster, rule.text, rule.n_rows, rule.precision] for rule in (rule_set.rules if rule_set else ())]
    return {"rule_set": rule_set, "rules_csv": render_csv([["cluster", "rule", "rows", "precision"], *records])}


def _link_k_options(sentence: str, k_values: list[int]) -> Markup:
    """Escape `sentence`, and replace each `-k N` whose N is in `k_values` by a button that shows that partition."""

    def replace_option(match: re.Match[str]) -> str:
        k = int(match[1])
        return f'<button class="link" data-k="{k}">k = {k}</button>' if k in k_values else match[0]

    return Markup(_K_OPTION.sub(replace_option, str(escape(sentence))))


def _read_script(name: str) -> str:
    return (_PAGES_DIRECTORY / name).read_text(encoding="utf-8").partition("//# sourceMappingURL")[0]


def _get_theme_colors(color: Any) -> tuple[str, str]:
    """Return `color` in hexadecimal notation, and a lighter variant for a dark background."""
    hue, lightness, saturation = colorsys.rgb_to_hls(*to_rgb(color))
    return to_hex(color), to_hex(colorsys.hls_to_rgb(hue, 0.3 + 0.6 * lightness, min(saturation, 0.8)))
