"""Statistics of values on a circle."""

import numpy as np

from kmx.records import Floats, Ints


def compute_circular_means(values: Floats, labels: Ints, count: int, period: float) -> Floats:
    """Return the mean direction of `values` for each of the `count` `labels`; NaN for an empty group.

    The means are in [0, `period`), or centered on 0 if a value is negative.
    """
    angles = values * (2 * np.pi / period)
    sines, cosines = (np.bincount(labels, function(angles), count) for function in (np.sin, np.cos))
    means = np.round(np.arctan2(sines, cosines) / (2 * np.pi), 12) * period
    means = means if values.min(initial=0) < 0 else means % period
    return np.where(np.bincount(labels, minlength=count) > 0, means, np.nan)


def wrap_differences(differences: Floats, period: float) -> Floats:
    """Return the equivalent of each of `differences` that is within half a `period` of 0."""
    return (differences + period / 2) % period - period / 2
