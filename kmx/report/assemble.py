"""Assembly of a `Study` from a plan and its outcomes."""

import os
import platform
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import chain

from kmx import __version__
from kmx.config.redaction import format_config
from kmx.plan import Plan
from kmx.records import Outcome
from kmx.report.claims import evaluate_claims
from kmx.report.records import Study
from kmx.report.statistics.comparisons import build_study_comparisons
from kmx.report.statistics.headline import build_headline
from kmx.report.statistics.rank_tables import build_statistics_tables
from kmx.report.summary import Summary
from kmx.report.tables.build import build_study_tables

_LIBRARIES = ("numpy", "numba", "scipy", "scikit-learn")


def make_study(plan: Plan, outcomes: Sequence[Outcome]) -> Study:
    summary, header = Summary(plan, outcomes), plan.config.header
    comparisons, verdicts = build_study_comparisons(summary), evaluate_claims(summary)
    return Study(
        name=plan.config.name,
        title=header.title or plan.config.name,
        description=header.description,
        metrics=list(plan.metrics.values()),
        results=list(zip(summary.runs, outcomes, strict=True)),
        tables=[*build_study_tables(summary), *chain.from_iterable(map(build_statistics_tables, comparisons))],
        verdicts=verdicts,
        comparisons=comparisons,
        provenance=_collect_provenance(plan),
        config_text=format_config(plan.config.values),
        latex_notes=header.latex_notes,
        headline=build_headline(summary, comparisons, verdicts),
        selected=summary.selected_texts,
    )


def _collect_provenance(plan: Plan) -> dict[str, str]:
    return {
        "written": datetime.now(UTC).isoformat(timespec="seconds"),
        "kmx": __version__,
        "python": platform.python_version(),
        **{library: version(library) for library in _LIBRARIES},
        "machine": f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores",
        **{f"data: {name}": draws.provenance for name, draws in plan.draws.items()},
    }
