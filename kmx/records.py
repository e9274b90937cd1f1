"""The immutable records that pass between the stages of a study."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from kmx.column_types import ColumnType

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
MetricDirection = Literal["higher", "lower"] | None
NoisePolicy = Literal["group", "singletons", "nearest", "exclude"]
"""How rows labelled OUTLIER are scored."""
Status = Literal["ok", "failed", "skipped"]

OUTLIER = -1
"""The label of a row in no cluster, and the class of a generated outlier."""


def get_source_dtype(array: Any) -> type[np.floating]:
    """Return the `Dataset.source_dtype` of data read from `array`."""
    return np.float32 if getattr(array, "dtype", None) == np.float32 else np.float64


def count_cluster_sizes(labels: NDArray[np.integer]) -> dict[int, int]:
    """Return the number of rows for each value in `labels`, in ascending label order, excluding OUTLIER."""
    clusters, sizes = np.unique(labels[labels != OUTLIER], return_counts=True)
    return dict(zip(clusters.tolist(), sizes.tolist(), strict=True))


@dataclass(frozen=True, eq=False)
class Dataset:
    """The input of a clustering, with optional true classes and metadata."""

    name: str
    X: Any
    """C-ordered float64 points, or with `pairwise` a square dense or CSR matrix of similarities."""
    y: Ints | None = None
    """Class codes from 0, indexing `class_names`; OUTLIER for a row that has no class."""
    class_names: tuple[str, ...] = ()
    feature_names: tuple[str, ...] = ()
    pairwise: bool = False
    source: str = ""
    """The origin and attribution of the data. Never an absolute path."""
    notes: tuple[str, ...] = ()
    """Decisions made while reading, such as excluded columns."""
    redistributable: bool = True
    """False where the rows may not be redistributed, so that no report or figure draws them."""
    categories: Mapping[int, tuple[str, ...]] = field(default_factory=dict)
    """Before encoding: the levels of each categorical column, by index. X contains level codes, or NaN."""
    sweep_name: str = ""
    """The name of the sweep that contains this data set, if any."""
    sweep_values: Mapping[str, Any] = field(default_factory=dict)
    """The value of each swept setting."""
    source_dtype: type[np.floating] = np.float64
    """np.float32 if the source stores every feature in that type. k-means then fits wide data in float32."""
    alternative_labelings: tuple[Ints, ...] = ()
    """Further reference labelings, coded like `y`. External metrics use the closest of all."""
    column_types: Mapping[int, ColumnType] = field(default_factory=dict)
    """Before encoding: the type of each column that is not plain numeric, by index."""
    coordinate_groups: tuple[tuple[int, ...], ...] = ()
    """After encoding: the columns that together encode one cyclic column or one location, and share one scale."""
    is_column_subset: bool = False
    """Whether the columns were selected by variance, so that adjacent ones are not adjacent times or pixels."""

    @property
    def n_rows(self) -> int:
        return int(self.X.shape[0])

    @cached_property
    def class_sizes(self) -> list[int]:
        """The row count of each non-empty class; empty if `y` is None."""
        return [] if self.y is None else list(count_cluster_sizes(self.y).values())

    def split_labelings(self) -> list[Dataset]:
        """Return one data set per reference labeling, starting with `y`."""
        return [replace(self, alternative_labelings=())] + [
            replace(self, y=y, class_names=tuple(map(str, range(1, y.max() + 2))), alternative_labelings=())
            for y in self.alternative_labelings
        ]

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of `X`, the labelings and `source_dtype`."""
        X = self.X
        arrays = [X] if isinstance(X, np.ndarray) else [X.data, X.indices, X.indptr]
        digest = hashlib.sha256(repr((X.shape, self.pairwise, self.y is None)).encode())
        if self.source_dtype == np.float32:
            digest.update(b"float32")
        for array in arrays if self.y is None else [*arrays, self.y, *self.alternative_labelings]:
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()


@dataclass(frozen=True)
class Curve:
    """A diagnostic series of a fit, such as the objective by iteration.

    Attributes
    ----------
    x_label, y_label : str
        The axis labels.
    x, y : list of float
        The coordinates, of equal length.
    chosen_x : float or None
        The value of `x` that the algorithm selected.
    rule : str
        The selection criterion of `chosen_x`, as a phrase such as `the highest index`.
    threshold : float or None
        The value of `y` that `rule` compares with.

    Examples
    --------
    >>> from kmx.records import Curve
    >>> Curve("clusters", "score", [2, 3], [0.4, 0.6], chosen_x=3).chosen_x
    3
    """

    x_label: str
    y_label: str
    x: list[float]
    y: list[float]
    chosen_x: float | None = None
    rule: str = ""
    threshold: float | None = None


@dataclass(frozen=True)
class Diagnostics:
    """What a fit reports besides its labels, as builtin values.

    Attributes
    ----------
    facts : dict of str to float
        Scalars that tables can show, such as `total_iterations`, `preference` and `k_clarity`.
    curves : dict of str to Curve
        By kind: `objective`, `exemplars`, `damping` or `k`.
    notes : tuple of str
        Warnings for the user, such as that the cluster structure is weak.

    Examples
    --------
    >>> from kmx.records import Diagnostics
    >>> Diagnostics({"total_iterations": 12}).facts["total_iterations"]
    12
    """

    facts: dict[str, float] = field(default_factory=dict)
    curves: dict[str, Curve] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class CallableReference:
    """A picklable reference to a class or function, which a worker on another machine can load."""

    use: str
    """As written in the config: a built-in name, a dotted path, or `file.py:Name`."""
    source: bytes | None = None
    """The content of that file."""


@dataclass(frozen=True)
class TransformerSpec:
    """A transformer that a method applies before its clusterer, such as PCA."""

    code: CallableReference
    params: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Metric:
    """A metric with its parameters; one column of runs.csv."""

    name: str
    better: MetricDirection
    description: str
    requires_labels_true: bool = False
    digits: int = 3
    """Decimal places in tables."""
    function: Callable[..., float] | CallableReference | None = None
    """None for a value that the fit reports, such as iterations. A CallableReference for a custom metric."""
    params: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """Additional keyword arguments of `function`."""
    noise: NoisePolicy | None = None
    """How outliers are scored; None if `function` receives the labels unchanged."""
    noun: str = ""
    """The name used in prose, such as `number of clusters`; defaults to `name`."""
    headline: bool = False
    """Whether short summaries include it."""
    has_units: bool = False
    """Whether its magnitude depends on the units or size of the data set, so that data sets cannot be averaged."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "noun", self.noun or self.name)

    @property
    def cache_key(self) -> str:
        """The settings that determine the score, excluding the source code and the run."""
        function = None if isinstance(self.function, CallableReference) else repr(self.function)
        return json.dumps([function, self.noise, dict(self.params)], sort_keys=True, default=repr)


@dataclass(frozen=True, eq=False)
class Run:
    """One algorithm with one parameter combination, on one data set, with one seed."""

    dataset: Dataset
    algorithm: str
    """The display name."""
    code: CallableReference
    params: Mapping[str, Any]
    """The constructor's arguments, without the seed."""
    params_text: str
    """The parameters as the config states them, for runs.csv."""
    combination: str
    """The grid values only, such as `damping=0.7`; empty without a grid."""
    seed: int
    skip_reason: str = ""
    """Why the run is skipped, such as k-means on a similarity matrix."""
    steps: tuple[TransformerSpec, ...] = ()
    is_for_selection: bool = False
    """Whether `select` uses this run to choose parameters, in which case no table reports it."""


@dataclass(frozen=True, eq=False)
class Outcome:
    """The result of one run.

    Attributes
    ----------
    status : {"ok", "failed", "skipped"}
    message : str
        Why the run failed or was skipped.
    labels : ndarray of shape (n_rows,) or None
        The cluster of each row; -1 for outliers.
    centers : ndarray of shape (n_clusters, n_features) or None
    iterations : int or None
    converged : bool or None
        None if the algorithm does not report it.
    seconds : float or None
        The wall-clock time of the fit.
    diagnostics : Diagnostics
    scores : mapping of str to float or str
        By metric name: the value, or the reason why it is undefined.

    Examples
    --------
    >>> import numpy as np
    >>> from kmx.records import Outcome
    >>> Outcome("ok", labels=np.array([0, 0, 1])).labels.tolist()
    [0, 0, 1]
    """

    status: Status
    message: str = ""
    labels: NDArray[np.integer] | None = None
    centers: Floats | None = None
    iterations: int | None = None
    converged: bool | None = None
    seconds: float | None = None
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    scores: Mapping[str, float | str] = field(default_factory=dict)
