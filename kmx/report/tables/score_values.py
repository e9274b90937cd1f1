"""The values that a cell of the metrics table can show, and their number format."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from kmx.config.tables import Statistic
from kmx.records import Metric
from kmx.report.summary import Estimate
from kmx.report.tables.cells import format_number

type GainKind = Literal["difference", "percent"]


@dataclass(frozen=True)
class NumberFormat:
    """The number format of one metric."""

    metric: Metric
    digits: int | None
    factor: float

    def get_digits(self, magnitude: float) -> int:
        if self.digits is not None:
            return self.digits
        digits = self.metric.digits if self.factor == 1 else max(1, self.metric.digits - 2)
        return min(digits, 1) if magnitude >= 1000 else digits

    def format_means(self, means: Sequence[float]) -> list[str]:
        magnitude = max(map(abs, means), default=1)
        return [format_number(mean, self.get_digits(magnitude) or 1, magnitude) for mean in means]

    def format_gain(self, gain: float, kind: GainKind, magnitude: float) -> str:
        """Format `gain` with its sign. `magnitude` is that of the values whose difference it is."""
        if kind == "percent":
            text = format_number(gain, 1 if self.digits is None else self.digits, 1)
        else:
            text = format_number(gain, self.get_digits(magnitude) or 1, magnitude)
        return f"{'+' if float(text) > 0 else ''}{text}{'%' if kind == 'percent' else ''}"


def compute_statistic(estimate: Estimate, statistic: Statistic, metric: Metric) -> float | None:
    """Return `statistic` of the values of `estimate` over seeds. A quoted result has only a mean."""
    if statistic == "mean":
        return estimate.mean
    if not estimate.values:
        return None
    if statistic == "median":
        return statistics.median(estimate.values)
    is_highest = statistic == "max" or statistic == ("worst" if metric.better == "lower" else "best")
    return max(estimate.values) if is_highest else min(estimate.values)


def compute_gain(value: float | None, baseline: float | None, kind: GainKind) -> float | None:
    """Return `value` minus `baseline`, or that in percent of the magnitude of `baseline`; None if it is undefined."""
    if value is None or baseline is None or (kind == "percent" and baseline == 0):
        return None
    return value - baseline if kind == "difference" else 100 * (value - baseline) / abs(baseline)
