"""The cards and tables that a report shows for one partition."""

from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from kmx.formatting.typed_values import format_typed_value
from kmx.numeric.centroids import compute_cluster_means
from kmx.preprocessing.image import ImageFeatures
from kmx.report.analysis.partitions import Partition
from kmx.report.analysis.values import format_percent, format_score, format_statistic, format_trait
from kmx.report.records import Sheet

if TYPE_CHECKING:
    from kmx.analysis.analysis import Analysis
    from kmx.analysis.profiles.profiler import Profile
    from kmx.analysis.profiles.statistics import Breakdown

_MAX_CARDS = 300
_MAX_TABLE_CLUSTERS = 40
_MAX_HEATMAP_ROWS = 40
_MAX_HEATMAP_LEVELS = 8
_MAX_DOWNLOADED_ROWS = 300
_MAX_IMAGE_SIDE = 56
_MIN_SOURCE_FRACTION = 0.05
_ROLE_HEADINGS = {"feature": "Features", "class": "Classes", "left out": "Excluded"}


@dataclass(frozen=True)
class Card:
    cluster: int
    title: str
    size: int
    fraction: float
    stability: str
    profile: Profile | None
    """None if its statistics are withheld."""
    typical_names: list[str]
    sources: list[tuple[int, str]]
    """The selected clusters that its rows come from, each with its percentage of them."""
    image: bytes | None
    """The mean of its rows as a PNG file, if they are images."""


@dataclass(frozen=True)
class HeatmapRow:
    name: str
    statistic: str
    overall: str
    cells: list[tuple[str, str]]
    """The text and the background color for each cluster."""


class PartitionTables:
    def __init__(self, analysis: Analysis, partition: Partition) -> None:
        self._analysis, self.partition = analysis, partition
        self._row_count = len(partition.labels)
        self.heatmap_clusters = partition.disclosed_clusters[:_MAX_TABLE_CLUSTERS]
        self.omitted_row_count = int(np.count_nonzero(partition.labels != partition.profiled_labels))

    @cached_property
    def cards(self) -> list[Card]:
        partition, cards = self.partition, []
        stability = None if partition.reference else self._analysis.validation.stability
        disclosed = set(partition.disclosed_clusters)
        profiles = partition.profiles.clusters[:_MAX_CARDS] if partition.profiles else []
        typical_rows = [row for profile in profiles for row in profile.typical_rows]
        row_names = dict(zip(typical_rows, self._analysis.file.get_row_names(typical_rows), strict=True))
        for cluster, size in enumerate(partition.sizes[:_MAX_CARDS]):
            profile = profiles[cluster] if profiles else None
            names = [row_names[row] for row in profile.typical_rows] if profile else []
            fractions = partition.contingency[cluster, :-1] / size if partition.reference else np.empty(0)
            sources = [j for j in np.argsort(-fractions, kind="stable")[:3] if fractions[j] >= _MIN_SOURCE_FRACTION]
            card = Card(
                cluster,
                partition.titles[cluster],
                size,
                size / self._row_count,
                format_score(stability.clusters[cluster]) if stability else "",
                profile if cluster in disclosed else None,
                names,
                [(int(source), format_percent(fractions[source])) for source in sources],
                self._mean_images.get(cluster),
            )
            cards.append(card)
        return cards

    @cached_property
    def _mean_images(self) -> dict[int, bytes]:
        steps = self._analysis.clustering.preprocessed.pipeline.transformers
        width = next((step.width for step in steps if isinstance(step, ImageFeatures)), None)
        X, images = self._analysis.file.dataset.X, {}
        # An earlier step may have changed the columns.
        if width and X.shape[1] % width == 0:
            means = compute_cluster_means(X, self.partition.profiled_labels, self.partition.k)
            for cluster in self.heatmap_clusters:
                pixels = np.nan_to_num(means[cluster]).reshape(-1, width)
                image = Image.fromarray((255 * (pixels - pixels.min()) / (np.ptp(pixels) or 1)).astype(np.uint8))
                image.thumbnail((_MAX_IMAGE_SIDE, _MAX_IMAGE_SIDE))
                image.save(content := BytesIO(), "png")
                images[cluster] = content.getvalue()
        return images

    @cached_property
    def _breakdowns(self) -> list[Breakdown]:
        return self.partition.profiles.breakdowns if self.partition.profiles and self.heatmap_clusters else []

    @cached_property
    def heatmap(self) -> dict[str, list[HeatmapRow]]:
        """The rows of the most important breakdowns, by the heading of their role."""
        heatmap: dict[str, list[HeatmapRow]] = {}
        for variable, group in groupby(self._breakdowns, lambda breakdown: breakdown.variable):
            # A rare level that distinguishes no cluster is uninformative.
            levels = [row for row in group if row.level is None or row.overall >= 0.02 or row.directions.any()]
            most_important = sorted(levels, key=lambda level: -level.importance)[:_MAX_HEATMAP_LEVELS]
            rows = heatmap.setdefault(_ROLE_HEADINGS[variable.role], [])
            shown = [level for level in levels if level in most_important][: _MAX_HEATMAP_ROWS - len(rows)]
            rows += [_build_heatmap_row(level, self.heatmap_clusters) for level in shown]
        return heatmap

    @property
    def omitted_breakdown_count(self) -> int:
        return len(self._breakdowns) - sum(map(len, self.heatmap.values()))

    @cached_property
    def overlap(self) -> tuple[list[int], list[int], list[list[int]]]:
        """The labels of this partition and of the selected one, with -1 for any noise, and their contingency table."""
        counts = self.partition.contingency
        rows, columns = (
            [*range(len(totals) - 1)[:_MAX_TABLE_CLUSTERS], *([-1] if totals[-1] else [])]
            for totals in (counts.sum(axis=1), counts.sum(axis=0))
        )
        return rows, columns, counts[np.ix_(rows, columns)].tolist()

    def build_cluster_sheet(self) -> Sheet:
        sheet: Sheet = [["cluster", "size", "share", "stability", "description", "traits", "typical_rows"]]
        for card in self.cards:
            traits = (*card.profile.traits, *card.profile.other_traits) if card.profile else ()
            texts = [card.title, "; ".join(map(format_trait, traits)), ", ".join(card.typical_names)]
            sheet.append([card.cluster, card.size, round(card.fraction, 6), card.stability, *texts])
        if any(card.profile and card.profile.keywords for card in self.cards):
            sheet[0] += ["keywords", "typical_texts"]
            for row, profile in zip(sheet[1:], (card.profile for card in self.cards), strict=True):
                row += [", ".join(profile.keywords), " | ".join(profile.typical_texts)] if profile else ["", ""]
        return sheet

    def build_heatmap_sheet(self) -> Sheet:
        sheet: Sheet = [["column", "role", "statistic", "overall", *(f"cluster {c}" for c in self.heatmap_clusters)]]
        for row in self._breakdowns[:_MAX_DOWNLOADED_ROWS]:
            cells = [_export_statistic(row, value) for value in (row.overall, *row.values[self.heatmap_clusters])]
            sheet.append([row.name, row.variable.role, row.statistic, *cells])
        return sheet

    def build_overlap_sheet(self) -> Sheet:
        rows, columns, counts = self.overlap
        k = (self.partition.reference or self.partition).k
        headings = [f"cluster at k = {self.partition.k}", *(f"cluster {column} at k = {k}" for column in columns)]
        return [headings, *([label, *row] for label, row in zip(rows, counts, strict=True))]


def _export_statistic(breakdown: Breakdown, value: float) -> float | str | None:
    """Return `value` in the notation of its type, or rounded to resolve the dispersion of `breakdown`."""
    if np.isnan(value):
        return None
    if text := format_typed_value(breakdown.variable.column_type, value):
        return text
    scale = 1 if breakdown.statistic == "share" else breakdown.dispersion or abs(value) or 1
    return round(float(value), 4 - int(np.floor(np.log10(scale))))


def _build_heatmap_row(breakdown: Breakdown, clusters: list[int]) -> HeatmapRow:
    cells = []
    for effect_size, value in zip(breakdown.effect_sizes[clusters], breakdown.values[clusters], strict=True):
        strength = abs(effect_size) if effect_size * (value - breakdown.overall) > 0 else 0
        # A translucent color suits both the light and the dark theme.
        color = f"#{'e1373c' if effect_size > 0 else '466eeb'}{round(158 * min(1, strength)):02x}"
        cells.append((format_statistic(breakdown, value), color))
    return HeatmapRow(breakdown.name, breakdown.statistic, format_statistic(breakdown, breakdown.overall), cells)
