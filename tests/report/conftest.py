from dataclasses import dataclass, replace

import numpy as np
import pytest

from kmx.plan import Plan
from kmx.records import Outcome
from kmx.report.assemble import make_study
from kmx.report.figures.catalog import build_study_charts
from kmx.report.pages.study import render_report_files
from kmx.report.records import Study
from kmx.study.planning import build_plan


@dataclass
class SyntheticReport:
    plan: Plan
    study: Study

    def build_charts(self):
        return {figure.stem: chart for figure, chart in build_study_charts(self.plan, self.study).items() if chart}

    def render_files(self, previous_files=None):
        return render_report_files(self.plan, self.study, (previous_files or {}).get)

    def render_page(self):
        return self.render_files()["report.html"].decode()


@pytest.fixture
def make_report():
    """Return a factory of reports whose scores and `Outcome` fields come from `get_outcome_fields(run)`."""

    def build_report(get_outcome_fields=lambda run: {}, **config):
        defaults = {"datasets": [{"name": "d", "blobs": {"n_samples": 30}}], "algorithms": ["kmeans"]}
        plan = build_plan(defaults | {"seeds": 1, "metrics": ["ari"], "figures": ["svg"]} | config)
        outcomes = []
        for run in plan.runs:
            fields = get_outcome_fields(run)
            scores = {name: fields.pop(name, 0.5) for name in plan.metrics}
            labels = np.zeros(run.dataset.n_rows, int) if run.dataset.y is None else run.dataset.y
            outcome = replace(Outcome("ok", labels=labels, converged=True, scores=scores), **fields)
            outcomes.append(outcome if outcome.status == "ok" else Outcome(outcome.status, outcome.message))
        return SyntheticReport(plan, make_study(plan, outcomes))

    return build_report


@pytest.fixture
def make_scored_study(make_report):
    """Return a factory of studies in which `get_score(run)` is every metric's value, or a dict of outcome fields."""

    def build_study(get_score, algorithms=("A", "B"), **config):
        entries = [{"name": entry, "use": "kmeans"} if isinstance(entry, str) else entry for entry in algorithms]
        config = {"datasets": ["iris", "wine"], "seeds": 2, "metrics": ["ari"]} | config

        def get_outcome_fields(run):
            value = get_score(run)
            return dict(value) if isinstance(value, dict) else dict.fromkeys(config["metrics"], value)

        return make_report(get_outcome_fields, algorithms=entries, **config).study

    return build_study


@pytest.fixture
def make_dataset_entries():
    return lambda count: [{"name": str(n), "blobs": {"n_samples": 9, "seed": n}} for n in range(count)]
