"""Detecting features whose scale dominates Euclidean distances."""

import numpy as np

from kmx.formatting.phrases import quote_text
from kmx.readers.options import format_option
from kmx.records import Dataset, Floats


def describe_scale_dominance(dataset: Dataset) -> str | None:
    """Return a warning if at most three features of `dataset` account for 90% of its variance."""
    if dataset.pairwise:
        return None
    X = dataset.X[:: max(1, dataset.n_rows // 20_000)]
    variance = np.nanvar(X, axis=0)
    order = np.argsort(-variance, kind="stable")[: np.count_nonzero(np.nanmax(X, 0) > np.nanmin(X, 0))]
    for count in range(1, min(3, len(order) // 2) + 1):
        fraction = variance[order[:count]].sum() / (variance.sum() or 1)
        # The next feature's standard deviation must be at most a fifth of the smallest dominant one.
        if fraction >= 0.9 and variance[order[count - 1]] >= 25 * variance[order[count]]:
            names = [dataset.feature_names[j] for j in order[:count]]
            note = (
                f"The scale of {', '.join(map(quote_text, names))} dominates the other features, with "
                f"{min(fraction, 0.999):.1%} of the variance. To rescale them, use {format_option('scale', 'auto')}."
            )
            if _resembles_identifiers(X[:, order[0]]):
                note += f" If {quote_text(names[0])} holds IDs or codes, use {format_option('ignore', names[0])}."
            return note
    return None


def _resembles_identifiers(values: Floats) -> bool:
    """Return whether `values` are unique integers of similar magnitude; amounts repeat or vary in magnitude."""
    are_unique_integers = (values == np.rint(values)).all() and len(np.unique(values)) == len(values)
    return bool(are_unique_integers and values.min() >= 1000 and values.max() < 10 * values.min())
