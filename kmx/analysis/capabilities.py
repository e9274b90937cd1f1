"""Optional protocols through which an algorithm takes part in an analysis. `auto` implements all of them.

They are structural: a class, built in or a user's, implements one by defining its members.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol, runtime_checkable

from kmx.preprocessing import ScaleMethod
from kmx.readers.arrow_arrays import Mask
from kmx.records import Floats, Ints

type Predict = Callable[[Floats], Ints]


@runtime_checkable
class SelfConfiguring(Protocol):
    """An algorithm class that declares its preprocessing and selects k within a range itself."""

    default_scale: ScaleMethod
    """The default of `--scale`. With "auto", categorical columns are features and missing values are imputed."""
    range_parameter: str
    """The constructor parameter that receives `[min_k, max_k]`."""


@runtime_checkable
class StructureAssessor(Protocol):
    """A fitted model that assesses the cluster structure and explains its k."""

    labels_: Ints
    n_clusters_: int
    structure_: str
    """One of "separate", "overlapping" and "none"."""
    method_: str
    reason_: str
    best_division_: int
    """The k to suggest if `n_clusters_` is 1."""


@runtime_checkable
class Repartitioner(Protocol):
    """A fitted model that partitions a subsample for many values of k faster than separate fits would."""

    def fit_partitions(self, X: Floats, counts: Sequence[int], /) -> dict[int, Predict]:
        """Return a predictor for each k in `counts` that is feasible on `X`."""


@runtime_checkable
class PartitionScorer(Protocol):
    """A fitted Repartitioner that keeps one scored partition for each k, which is what asking for that k gives.

    Its `fit_partitions` also accepts None in `counts`, for the k that it would select itself.
    """

    scores_: Mapping[int, float]

    def compute_partition(self, k: int, indices: Ints | None = None, /) -> Ints:
        """Return the labels for `k` of all training rows, or of those at `indices`."""

    def get_structure(self, k: int, /) -> str:
        """Return the `structure_` of the partition into `k` clusters."""

    def get_natural_labels(self) -> Ints:
        """Return the labels of a fit that is free to select k."""


@runtime_checkable
class OutlierDetector(Protocol):
    """A fitted model that flags outliers within their clusters. It may cache the training mask in `unusual_`."""

    def is_unusual(self, X: Floats, /) -> Mask:
        """Return a mask of the rows of `X` that are outliers."""
