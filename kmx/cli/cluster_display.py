"""Terminal output of `kmx cluster`, `kmx assign` and `kmx explain`, limited to about one screen."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from kmx.analysis.analysis import Analysis
from kmx.analysis.profiles.profiler import Profile
from kmx.analysis.profiles.traits import Trait
from kmx.cli.console import escape_text
from kmx.formatting.phrases import collapse_components, format_count, format_list
from kmx.records import OUTLIER, count_cluster_sizes
from kmx.report.analysis.facts import build_facts, get_row_name_prefix
from kmx.report.analysis.tables import K_HEADINGS, format_k_candidate
from kmx.report.analysis.text import explain_k, explain_verdict, format_title, format_verdict, list_advice
from kmx.report.analysis.values import format_percent, format_score, format_trait, format_trait_values

if TYPE_CHECKING:
    from kmx.analysis.assignment import Assignment
    from kmx.analysis.drift import Drift
    from kmx.analysis.explanation import Explanation
    from kmx.analysis.rules.rule_set import RuleSet

_MAX_CLUSTERS = 12
_MAX_RULES = 40
_MAX_REASONS = 10
_MAX_SHIFTS = 8
_MAX_THREE_LINE_CLUSTERS = 3
"""With at most this many clusters, each gets a third line."""
_VERDICT_STYLES = {"clear": "bold green", "useful": "bold green", "weak": "bold yellow"}


def show_clustering(analysis: Analysis, console: Console) -> None:
    console.print(escape_text(format_title(analysis), "bold"))
    verdict = escape_text(f"{format_verdict(analysis)}. ", _VERDICT_STYLES.get(analysis.verdict, "bold"))
    console.print(Text.assemble(verdict, escape_text(explain_verdict(analysis))))
    for sentence in list_advice(analysis):
        console.print(escape_text(sentence, "yellow"))
    if analysis.clustering.n_clusters > 1:
        _show_profiles(analysis, console)
    _show_k_table(analysis, console)
    _show_facts(build_facts(analysis, full=False), console)
    _show_notes(analysis.notes, console)


def show_rules(rule_set: RuleSet, console: Console) -> None:
    accuracy = format_percent(rule_set.accuracy)
    console.print("", escape_text(f"These rules give {accuracy} of the rows their cluster.", "bold"), sep="\n")
    for rule in rule_set.rules[:_MAX_RULES]:
        support = f" {format_count(rule.n_rows, 'row')}, {format_percent(rule.precision)} correct"
        console.print(Text.assemble(escape_text(rule.text), (support, "dim")))
    if (n_omitted := len(rule_set.rules) - _MAX_RULES) > 0:
        console.print(escape_text(f"And {n_omitted:,} more; the SQL and --json have all.", "dim"))


def show_explanation(explanation: Explanation, console: Console) -> None:
    for i, sentence in enumerate(explanation.sentences):
        console.print(escape_text(sentence, "" if i else "bold"))
    nearest, following = explanation.nearest_cluster, explanation.next_cluster
    if following is None:
        return
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for i, heading in enumerate(("column", "this row", f"typical of {nearest}", f"typical of {following}", "favors")):
        table.add_column(heading, justify="right" if i else "left", overflow="fold")
    strongest = sorted(explanation.reasons, key=lambda reason: -abs(reason.contribution))[:_MAX_REASONS]
    for reason in (reason for reason in explanation.reasons if reason in strongest):
        favored = f"{nearest if reason.contribution > 0 else following} ({format_percent(abs(reason.contribution))})"
        cells = reason.column, reason.value, reason.typical, reason.next_typical
        table.add_row(*map(escape_text, cells), favored if reason.contribution else "neither")
    console.print("", table)
    if (n_omitted := len(explanation.reasons) - _MAX_REASONS) > 0:
        console.print(escape_text(f"And {format_count(n_omitted, 'more column')} of less effect; see --json.", "dim"))


def _show_drift(drift: Drift, console: Console) -> None:
    for shift in drift.columns[:_MAX_SHIFTS]:
        console.print(escape_text(f"Drift: {shift.text}", "bold yellow"), soft_wrap=True)
    if omitted := [shift.column for shift in drift.columns[_MAX_SHIFTS:]]:
        console.print(escape_text(f"Also shifted: {format_list(omitted, 20)}.", "bold yellow"))


def _show_shares(assignment: Assignment, console: Console) -> None:
    """Print each cluster's share of the rows of `assignment` beside its share of the training rows."""
    model, drift, confidence = assignment.model, assignment.drift, assignment.confidence
    table = _create_table("cluster", "rows", "share", *([] if drift.old_shares is None else ["before", "confidence"]))
    table.add_column("as described when saved" if any(model.descriptions) else "", overflow="fold")
    sizes = count_cluster_sizes(assignment.labels)
    # If there are too many clusters to list, those that have rows come first.
    clusters = sorted(sorted(range(len(model.names)), key=lambda cluster: cluster not in sizes)[: 2 * _MAX_CLUSTERS])
    for cluster in clusters:
        numbers = [str(cluster), f"{sizes.get(cluster, 0):,}", format_percent(drift.new_shares[cluster])]
        if drift.old_shares is not None and confidence is not None:
            mean_confidence = confidence[assignment.labels == cluster].mean() if cluster in sizes else None
            numbers += [format_percent(drift.old_shares[cluster]), format_score(mean_confidence)]
        table.add_row(
            *numbers, escape_text(": ".join(filter(None, [model.names[cluster], model.descriptions[cluster]])))
        )
    console.print("", table)
    if (n_omitted := len(model.names) - len(clusters)) > 0:
        console.print(escape_text(f"And {n_omitted:,} more; --json has all.", "dim"))
    if drift.have_shares_shifted:
        console.print(escape_text("The shares differ from those before by more than chance.", "yellow"))
    elif drift.old_shares is None:
        remedy = "Save the model again to get confidence, the earlier shares and the full test for drift."
        console.print(escape_text(remedy, "dim"))


def show_assignment(assignment: Assignment, console: Console) -> None:
    file, labels, model = assignment.file, assignment.labels, assignment.model
    _show_drift(assignment.drift, console)
    console.print(escape_text(f"{file.table.source}: {format_count(len(labels), 'row')} assigned", "bold"))
    _show_shares(assignment, console)
    facts = {"Features": format_list(collapse_components(model.columns.features), 8)}
    masks = {
        "Imputed": assignment.is_imputed.any(axis=1),
        "Outliers": assignment.is_outlier,
        "Unseen": assignment.is_unseen.any(axis=1),
        "Noise": labels == OUTLIER,
    }
    for heading, mask in masks.items():
        if len(rows := np.flatnonzero(mask)):
            lines = file.table.format_lines(np.flatnonzero(file.row_mask)[rows])
            facts[heading] = f"{format_count(len(rows), 'row')}: {lines}"
    console.print()
    _show_facts(facts, console)
    _show_notes(file.dataset.notes, console)


def _create_table(*headings: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for heading in headings:
        table.add_column(heading, justify="right", no_wrap=True, min_width=len(heading))
    return table


def _show_profiles(analysis: Analysis, console: Console) -> None:
    profiles, stability = analysis.profiles.clusters, analysis.validation.stability
    table = _create_table("#", "rows", "share", *(["stable"] if stability else []))
    has_only_keywords = any(p.keywords for p in profiles) and not any(p.traits for p in profiles)
    heading = "keywords" if has_only_keywords else "what sets it apart: its value (all rows')"
    table.add_column(heading, overflow="fold")
    width = console.width - len(f"00  {len(analysis.clustering.labels):4,}  share  stable  ")
    n_lines = 3 if len(profiles) <= _MAX_THREE_LINE_CLUSTERS else 2
    shown: list[Trait] = []
    for profile in profiles[:_MAX_CLUSTERS]:
        numbers = [str(profile.cluster), f"{profile.size:,}", format_percent(profile.fraction)]
        if stability:
            numbers.append(format_score(stability.clusters[profile.cluster]))
        text, traits = _format_profile(analysis, profile, width, n_lines)
        table.add_row(*numbers, text)
        shown += traits
    console.print("", table)
    if medians := list(dict.fromkeys(trait.breakdown.name for trait in shown if trait.breakdown.statistic == "median")):
        console.print(escape_text(f"Values are means, but medians for {format_list(medians, 3)}.", "dim"))
    if omitted := profiles[_MAX_CLUSTERS:]:
        omitted_sizes = [profile.size for profile in omitted]
        sizes = f"{min(omitted_sizes):,} to {max(omitted_sizes):,} rows"
        console.print(escape_text(f"And {len(omitted):,} more, of {sizes}; --report and --json have all.", "dim"))


def _format_profile(analysis: Analysis, profile: Profile, width: int, n_lines: int) -> tuple[Text, list[Trait]]:
    """Lay out the traits and typical rows of `profile` in at most `n_lines` lines of `width` cells.

    Return the text, and the traits that fit.
    """
    lines: list[Text] = []
    shown: list[Trait] = []

    def append_text(part: Text, separator: str, max_lines: int) -> bool:
        if lines and separator != "\n" and lines[-1].cell_len + len(separator) + part.cell_len <= width:
            lines[-1] += Text.assemble((separator, "dim"), part)
        elif len(lines) < max_lines:
            lines.append(part)
        else:
            return False
        return True

    for keyword in profile.keywords:
        append_text(escape_text(keyword, "bold"), ", ", 1)
    for i, trait in enumerate(profile.traits[:3]):
        values = format_trait_values(trait)
        if 0 < profile.n_distinguishing <= i and trait.shared_with:
            values += f" also #{', #'.join(map(str, sorted(trait.shared_with)[:3]))}"
        phrase = _truncate_middle(trait.phrase, width - len(values) - 1)
        if append_text(Text.assemble(escape_text(phrase, "bold"), escape_text(f" {values}")), ", ", 2):
            shown.append(trait)
    if not lines and analysis.file.dataset.feature_names:
        lines.append(escape_text(profile.description))
    exemplars = analysis.clustering.exemplars
    rows = profile.typical_rows or ([] if exemplars is None or not analysis.show_rows else [exemplars[profile.cluster]])
    names = [_truncate_middle(name, width // 2) for name in analysis.file.get_row_names(rows)]
    separator = "\n" if len(lines) < n_lines else "; "
    for trait in profile.other_traits[:1]:
        if append_text(escape_text(_truncate_middle(format_trait(trait), width), "dim"), separator, n_lines):
            separator = "; "
            shown.append(trait)
    prefix = f"e.g. {get_row_name_prefix(analysis.file)}"
    if profile.typical_texts:
        prefix, names = "e.g. ", [f"“{_truncate_middle(profile.typical_texts[0], width - 8)}”"]
    if names and append_text(escape_text(prefix + names[0], "dim"), separator, n_lines):
        for name in names[1:]:
            append_text(escape_text(name, "dim"), ", ", 0)
    return Text("\n").join([escape_text(profile.name, "bold cyan"), *lines] if profile.name else lines), shown


def _truncate_middle(text: str, width: int) -> str:
    """Shorten `text` to `width` in the middle, since long column names often differ only at their ends."""
    half_width = max(10, width) // 2
    return text if len(text) < 2 * half_width else f"{text[: half_width - 1]}…{text[1 - half_width :]}"


def _show_k_table(analysis: Analysis, console: Console) -> None:
    """Print the k table of `analysis` with one column per k, which takes fewer lines."""
    k, candidates = analysis.clustering.n_clusters, analysis.k_table
    if len(candidates) > 1:
        cells = {candidate.k: format_k_candidate(candidate, compact=True) for candidate in candidates}
        headings = list(K_HEADINGS)
        if any(candidate.score not in (None, candidate.silhouette) for candidate in candidates):
            headings.insert(0, "score")
            for candidate in candidates:
                cells[candidate.k].insert(0, format_score(candidate.score))
        width = 2 + max(len(cell) for column in cells.values() for cell in column)
        max_columns = (console.width - max(map(len, K_HEADINGS))) // width
        # The k with the best silhouette is always shown, since the sentence below the table refers to it.
        best = max(candidates, key=lambda candidate: candidate.silhouette or -1).k
        shown = sorted(sorted(cells, key=lambda other_k: (other_k != best) * abs(other_k - k))[: max(2, max_columns)])
        table = Table(box=None, pad_edge=False, padding=(0, 2, 0, 0))
        table.add_column("k", no_wrap=True)
        for other_k in shown:
            style = "bold" if other_k == k else "dim"
            table.add_column(f"*{other_k}" if other_k == k else str(other_k), style, style=style, justify="right")
        for row, heading in enumerate(headings):
            table.add_row(heading, *(cells[other_k][row] for other_k in shown))
        console.print("", table)
    else:
        console.print()
    console.print(escape_text(explain_k(analysis)), "", sep="\n")


def _show_facts(texts: Mapping[str, str], console: Console) -> None:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for name, text in texts.items():
        grid.add_row(name, escape_text(text, "bold red" if "NOT CONVERGED" in text else ""))
    console.print(grid)


def _show_notes(notes: Sequence[str], console: Console) -> None:
    for note in notes:
        console.print(escape_text(f"Note: {note}", "yellow"), soft_wrap=True)
