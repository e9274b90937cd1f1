"""Scale each column to mean 0 and standard deviation 1."""

from kmx.preprocessing._base import Scaler
from kmx.records import Floats


class StandardScaler(Scaler):
    def compute_offset_and_scale(self, X: Floats) -> tuple[Floats, Floats]:
        return X.mean(axis=0), X.std(axis=0)

    def describe_fit(self) -> str:
        return "Scaled each column to mean 0 and standard deviation 1."


TRANSFORMER = StandardScaler
