"""Significance tests between two algorithms on one data set, over seeds."""

import math
from typing import Literal

import numpy as np

from kmx.report.statistics.rank_tests import run_signed_rank_test
from kmx.report.summary import Estimate

SeedTest = Literal["t", "wilcoxon"]
MIN_SEEDS: dict[SeedTest, int] = {"t": 3, "wilcoxon": 6}
"""Two seeds give a poor variance estimate, and a signed-rank test of fewer than six cannot reach 0.05."""


def run_seed_test(first: Estimate, second: Estimate, test: SeedTest, *, paired: bool) -> tuple[float, float] | None:
    """Return the two-sided p-value of `test`, and an effect that is positive if `first` is higher than `second`.

    Return None for a missing or quoted value, too few seeds, or zero variance on both sides, since identical
    repeats are not a sample. Set `paired` if the data set is regenerated for each seed.
    """
    n_seeds = min(len(first.values), len(second.values))
    if not (first.is_complete and second.is_complete) or n_seeds < MIN_SEEDS[test]:
        return None
    if not (first.std or second.std):
        return None
    if test == "t":
        return _run_t_test(first, second, paired)
    a, b = np.array(first.values), np.array(second.values)
    if paired or not (first.std and second.std):
        p, rank_sums = run_signed_rank_test((a - b)[None], 1e-9 * np.maximum(abs(a), abs(b))[None])
        return float(p[0]), float(rank_sums[0])
    from scipy.stats import mannwhitneyu

    statistic, p = mannwhitneyu(a, b)
    return float(p), statistic - n_seeds**2 / 2


def _run_t_test(first: Estimate, second: Estimate, paired: bool) -> tuple[float, float]:
    """Run the paired t-test if `paired`, else Welch's test, which reduces to the one-sample test for a constant."""
    from scipy.special import stdtr

    assert first.mean is not None and second.mean is not None
    n, difference = len(first.values), first.mean - second.mean
    if paired:
        residuals = [a - b - difference for a, b in zip(first.values, second.values, strict=True)]
        stds = math.hypot(*residuals) / math.sqrt(n - 1), 0.0
    else:
        stds = first.std or 0.0, second.std or 0.0
    combined_std = math.hypot(*stds)
    if not difference or not combined_std:
        return float(not difference), difference
    degrees_of_freedom = (n - 1) / sum((std / combined_std) ** 4 for std in stds)
    return 2 * float(stdtr(degrees_of_freedom, -abs(difference) / combined_std * math.sqrt(n))), difference
