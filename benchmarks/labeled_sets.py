"""Sets with known classes on which auto is judged, and clouds that have none."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from benchmarks.harness import get_reference_path


class LabeledSet(NamedTuple):
    name: str
    table: pd.DataFrame
    reference_labelings: list[np.ndarray]
    """One or more labellings, with -1 for a row that has no class."""

    def score(self, cluster: Callable[[int | None], np.ndarray], *, given_k: bool) -> float:
        """The adjusted Rand index against the closest labelling, over the rows that have a class."""
        counts = [int(labels_true.max()) + 1 if given_k else None for labels_true in self.reference_labelings]
        labels = {k: np.asarray(cluster(k)) for k in set(counts)}
        return max(
            adjusted_rand_score(labels_true[labels_true >= 0], labels[k][labels_true >= 0])
            for k, labels_true in zip(counts, self.reference_labelings, strict=True)
        )


def _build_labeled_set(name: str, table: pd.DataFrame) -> LabeledSet:
    table = table.sample(frac=1, random_state=0).reset_index(drop=True)
    classes = [column for column in table if column.startswith("class")]
    return LabeledSet(name, table.drop(columns=classes), [pd.factorize(table[column])[0] for column in classes])


@cache
def load_held_out_sets(family: str) -> list[LabeledSet]:
    """Return every third set of `family`, from the suite that lies beside the reference data."""
    paths = sorted(get_reference_path(f"../suite/{family}").glob("*.csv.gz"))[2::3]
    return [_build_labeled_set(path.name.removesuffix(".csv.gz"), pd.read_csv(path)) for path in paths]


def generate_unimodal_sets(seed: int) -> Iterator[np.ndarray]:
    """Ten kinds of cloud in ten sizes, none with more than one cluster."""
    rng = np.random.RandomState(seed)
    sizes = zip((60, 60, 150, 150, 400, 400, 400, 1500, 1500, 5000), (2, 10, 3, 25, 2, 5, 25, 3, 10, 2), strict=True)
    for n, d in sizes:
        normal, factor = rng.normal(size=(n, d)), rng.normal(size=(n, 1))
        yield from (
            normal,
            normal @ rng.normal(size=(d, d)),
            normal + 3 * factor,
            rng.uniform(size=(n, d)),
        )
        yield from (
            np.exp(normal),
            rng.standard_t(3, (n, d)),
            normal / np.sqrt(rng.chisquare(3, (n, 1))),
        )
        yield rng.poisson(rng.uniform(0.5, 6, d), (n, d)).astype(float)
        yield rng.randint(1, 6, (n, d)).astype(float)
        yield np.round(3 + 0.8 * (factor + normal)).clip(1, 5)
