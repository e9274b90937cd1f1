"""The partitions that a report shows, and what it may disclose about their clusters."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from kmx.numeric.disclosure import MIN_DISCLOSED_SIZE
from kmx.records import Ints
from kmx.report.figures.style import PALETTE

if TYPE_CHECKING:
    from kmx.analysis.alternatives import Alternative
    from kmx.analysis.analysis import Analysis
    from kmx.analysis.profiles.profiler import Profiler


@dataclass(frozen=True)
class Disclosure:
    """What a report or a figure holds about individual rows."""

    show_rows: bool = True
    show_values: bool = False

    @property
    def min_size(self) -> int:
        """The smallest cluster whose statistics are shown. The mean of a single row is its value."""
        return MIN_DISCLOSED_SIZE if not self.show_rows else 1 if self.show_values else 2


@dataclass(frozen=True, eq=False)
class Partition:
    k: int
    labels: Ints
    profiled_labels: Ints
    """`labels`, with OUTLIER for the rows that statistics must omit."""
    profiles: Profiler | None
    disclosure: Disclosure
    reference: Partition | None = None
    """The selected partition; None if this is it."""
    names: list[str] | None = None
    """The user's name for each cluster, if any has one."""

    @cached_property
    def sizes(self) -> list[int]:
        return np.bincount(self.labels + 1, minlength=self.k + 1)[1:].tolist()

    @cached_property
    def disclosed_clusters(self) -> list[int]:
        """The clusters whose statistics may be shown."""
        sizes = np.bincount(self.profiled_labels + 1, minlength=self.k + 1)[1:]
        return np.flatnonzero(sizes >= self.disclosure.min_size).tolist()

    @cached_property
    def titles(self) -> list[str]:
        """Each cluster's name or description; empty if it has neither."""
        profiles = self.profiles
        if profiles is None or not (profiles.breakdowns or any(profile.keywords for profile in profiles.clusters)):
            return self.names or [""] * self.k
        return [profile.title for profile in profiles.clusters]

    @cached_property
    def contingency(self) -> Ints:
        """The row count of each cluster (rows) in each cluster of `reference` (columns). Noise comes last in both."""
        reference = self.reference or self
        shape = self.k + 1, reference.k + 1
        cells = self.labels % shape[0] * shape[1] + reference.labels % shape[1]
        return np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)

    @cached_property
    def colors(self) -> list[int]:
        """Each cluster's index into `PALETTE`. A cluster takes the color of the selected one that it overlaps most."""
        if self.reference is None or max(self.k, self.reference.k) > len(PALETTE):
            return [cluster % len(PALETTE) for cluster in range(self.k)]
        counts, colors = self.contingency[:-1, :-1], dict[int, int]()
        for cell in np.argsort(-counts, axis=None, kind="stable")[: np.count_nonzero(counts)].tolist():
            cluster, match = divmod(cell, self.reference.k)
            if cluster not in colors and match not in colors.values():
                colors[cluster] = match
        unused = iter(sorted(set(range(len(PALETTE))) - set(colors.values())))
        return [colors[cluster] if cluster in colors else next(unused) for cluster in range(self.k)]


def build_selected_partition(analysis: Analysis, disclosure: Disclosure) -> Partition:
    clustering, labels = analysis.clustering, analysis.clustering.labels
    names = clustering.names if any(clustering.names) else None
    return Partition(clustering.n_clusters, labels, labels, analysis.profiles, disclosure, names=names)


def iterate_other_partitions(alternatives: Iterable[Alternative], selected: Partition) -> Iterator[Partition]:
    for other in alternatives:
        k = int(other.labels.max()) + 1
        yield Partition(k, other.labels, other.profiled_labels, other.profiles, selected.disclosure, selected)
