"""Scale each column to the range 0 to 1."""

import numpy as np

from kmx.preprocessing._base import Scaler
from kmx.records import Floats


class MinMaxScaler(Scaler):
    def compute_offset_and_scale(self, X: Floats) -> tuple[Floats, Floats]:
        return X.min(axis=0), np.ptp(X, axis=0)

    def describe_fit(self) -> str:
        return "Scaled each column to the range 0 to 1."


TRANSFORMER = MinMaxScaler
