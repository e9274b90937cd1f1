"""Detection of one-hot encoded features."""

import numpy as np
from numpy.typing import NDArray

from kmx.records import Floats


def find_exclusive_indicators(values: Floats) -> NDArray[np.bool_]:
    """Return a mask of the pairs of binary columns in `values` that are never both set, as in a one-hot code."""
    is_set = values == values.max(axis=0)
    # An imputed category lies between the two values.
    is_binary = (is_set | (values == values.min(axis=0))).mean(axis=0) > 0.5
    cooccurrences = is_set.T.astype(np.float32) @ is_set.astype(np.float32)
    return (cooccurrences == 0) & is_binary & is_binary[:, None]
