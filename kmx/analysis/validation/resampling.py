"""Refits on a bounded sample and its subsamples, for any number of clusters."""

import io
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, redirect_stdout, suppress
from functools import partial
from typing import Any

import numpy as np

from kmx.analysis.capabilities import Predict, Repartitioner
from kmx.analysis.fit import PreprocessedData, guard_external_code
from kmx.analysis.predictors import NearestNeighborPredictor
from kmx.analysis.validation.stability import Refit
from kmx.errors import KmxError
from kmx.fitting import Method, fit_method
from kmx.numeric.blas import limit_blas_threads
from kmx.numeric.jit.kernels import run_tasks
from kmx.numeric.sampling import sample_evenly
from kmx.records import Dataset, Floats, Ints

N_FOLDS = 5
_REPARTITION_SAMPLE_SIZE, _REFIT_SAMPLE_SIZE = 1_250, 1_000
_ROWS_PER_CLUSTER = 40
_MAX_SAMPLE_ROWS = 10_000
_MAX_SAMPLE_VALUES = 500_000
_MAX_ROWS_FOR_TWO_ROUNDS = 1_200
_FOLD_WORK = 1e8

type Partition = tuple[Ints, Predict]
type Partitioner = Callable[[Dataset, Sequence[Any], int], dict[Any, Partition]]
"""Maps a data set, values of k and a seed to a partition for each feasible k. A PartitionScorer also takes None."""


def select_sample(preprocessed: PreprocessedData, n_clusters: int, *, can_repartition: bool) -> Ints:
    """Return the row indices of the validation sample, which shrinks with the features and grows with `n_clusters`.

    It is smaller unless `can_repartition`, since a full refit may take quadratic time.
    """
    n_rows, n_features = preprocessed.dataset.X.shape
    default_size = _REPARTITION_SAMPLE_SIZE if can_repartition else _REFIT_SAMPLE_SIZE
    max_size = _MAX_SAMPLE_ROWS if can_repartition else int(np.clip(n_rows // 10, default_size, _MAX_SAMPLE_ROWS))
    size = min(default_size, max(default_size // 4, _MAX_SAMPLE_VALUES // n_features))
    return sample_evenly(preprocessed.row_order, min(max_size, max(size, _ROWS_PER_CLUSTER * n_clusters)))


def generate_folds(strata: Ints, n_rounds: int) -> list[Ints]:
    """Return the training indices of `n_rounds` repetitions of `N_FOLDS`-fold splitting, stratified by `strata`."""
    random, folds = np.random.RandomState(0), []
    for _ in range(n_rounds):
        fold_numbers = np.lexsort((random.permutation(len(strata)), strata)).argsort() % N_FOLDS
        folds += [np.flatnonzero(fold_numbers != fold) for fold in range(N_FOLDS)]
    return folds


def make_model_partitioner(model: Repartitioner, *, is_external: bool = False) -> Partitioner:
    """Return a partitioner that calls `model.fit_partitions`."""

    def fit_partitions(dataset: Dataset, k_values: Sequence[int], seed: int) -> dict[int, Partition]:
        # The guard replaces sys.stdout, which concurrent folds must not do.
        with guard_external_code("fit_partitions", is_external=True) if is_external else nullcontext():
            predictors = model.fit_partitions(dataset.X, k_values)
            return {k: (predict(dataset.X), predict) for k, predict in predictors.items()}

    return fit_partitions


def make_refit_partitioner(build_method: Callable[[int], Method]) -> Partitioner:
    """Return a partitioner that fits `build_method(k)` for each k."""

    def fit_partitions(dataset: Dataset, k_values: Sequence[int], seed: int) -> dict[int, Partition]:
        partitions: dict[int, Partition] = {}
        for k in k_values:
            method = build_method(k)
            with _suppress_rejection(method), redirect_stdout(io.StringIO()):
                fit = fit_method(method, dataset, seed)
                labels = np.asarray(fit.outcome.labels, np.int64)
                fallback = NearestNeighborPredictor(dataset.X, labels)
                partitions[k] = labels, partial(_predict_labels, fit.model, method, fallback)
        return partitions

    return fit_partitions


def _suppress_rejection(method: Method) -> AbstractContextManager[None]:
    """Suppress the error by which `method` rejects its input, such as too few rows. External code may raise any."""
    return suppress(KmxError) if method.is_builtin else suppress(Exception, SystemExit)


def _predict_labels(model: Any, method: Method, fallback: NearestNeighborPredictor, X: Floats) -> Ints:
    """Label `X` with `model`, or with `fallback` if `model` cannot predict."""
    with _suppress_rejection(method), redirect_stdout(io.StringIO()):
        labels = model.predict_validated(X) if method.is_builtin else model.predict(X.copy())
        return np.asarray(labels, np.int64).reshape(len(X))
    return fallback.predict_validated(X)


class Resampler:
    """Caches the partitions that `partitioner` fits on the rows at `indices` and on their folds.

    With `is_concurrent`, the folds are fitted on several threads, in one round. `strata` has a label for each of
    `indices`, and each fold keeps the same share of every label.
    """

    def __init__(
        self,
        preprocessed: PreprocessedData,
        indices: Ints,
        partitioner: Partitioner,
        *,
        is_concurrent: bool = False,
        strata: Ints | None = None,
    ) -> None:
        self._is_concurrent = is_concurrent
        dataset = preprocessed.dataset
        self.indices, self.X = indices, dataset.X[indices]
        self.row_weight = dataset.n_rows / len(indices)
        self._partitioner, self._source_dtype = partitioner, dataset.source_dtype
        # A small sample gives noisier estimates and is cheap to refit, so it gets a second round.
        n_rounds = (
            0 if len(indices) < N_FOLDS else 2 if len(indices) <= _MAX_ROWS_FOR_TWO_ROUNDS and not is_concurrent else 1
        )
        strata = np.zeros(len(indices), dtype=np.int64) if strata is None else strata
        self._subsets = [np.arange(len(indices)), *generate_folds(strata, n_rounds)]
        self._cache: list[dict[int | None, Partition | None]] = [{} for _ in self._subsets]

    def fit_sample(self, k_values: Sequence[int]) -> dict[int, Ints]:
        """Return the labels of the whole sample for each feasible k in `k_values`."""
        return {k: labels for k, (labels, _) in self._fit_subset(0, k_values).items()}

    def fit_predictor(self, k: int) -> Predict | None:
        """Return the predictor of the whole sample's partition into `k` clusters, if that is feasible."""
        return next((predict for _, predict in self._fit_subset(0, [k]).values()), None)

    def fit_folds[K: int | None](self, k_values: Sequence[K], max_folds: int | None = None) -> dict[K, list[Refit]]:
        """Return the successful refits on the first `max_folds` folds for each k in `k_values`."""
        refits: dict[K, list[Refit]] = {k: [] for k in k_values}
        subsets = range(1, len(self._subsets))[:max_folds]
        if self._is_concurrent:
            # The limit is process-wide, so it must outlast every fold's own.
            with limit_blas_threads():
                run_tasks(lambda index: self._fit_subset(subsets[index], k_values), len(subsets), work=_FOLD_WORK)
        for subset in subsets:
            for k, partition in self._fit_subset(subset, k_values).items():
                refits[k].append(Refit(self._subsets[subset], *partition))
        return refits

    def _fit_subset[K: int | None](self, subset: int, k_values: Sequence[K]) -> dict[K, Partition]:
        cache = self._cache[subset]
        if uncached := [k for k in k_values if k not in cache]:
            dataset = Dataset("the sample", self.X[self._subsets[subset]], source_dtype=self._source_dtype)
            # The seed differs between subsets, so that sensitivity to initialization lowers the stability.
            cache |= dict.fromkeys(uncached) | self._partitioner(dataset, uncached, subset)
        return {k: partition for k in k_values if (partition := cache[k]) is not None}
