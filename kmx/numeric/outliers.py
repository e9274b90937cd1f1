"""Tukey's outlier fence."""

import numpy as np

from kmx.records import Floats

_IQR_MULTIPLIER = 3.0


def compute_outer_fence[T: (float, Floats)](first_quartile: T, third_quartile: T) -> T:
    """Return Tukey's upper outer fence: three interquartile ranges above `third_quartile`."""
    return third_quartile + _IQR_MULTIPLIER * (third_quartile - first_quartile)


def compute_sorted_fence(sorted_values: Floats) -> float:
    """Return the upper outer fence of `sorted_values`, with linearly interpolated quartiles."""
    last = len(sorted_values) - 1
    return compute_outer_fence(*np.interp([0.25 * last, 0.75 * last], np.arange(last + 1), sorted_values).tolist())
