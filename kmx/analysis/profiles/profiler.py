"""The profile of each cluster: its size, traits and representative rows."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice

import numpy as np

from kmx.analysis.fit import Clustering
from kmx.analysis.profiles.dominance import DominantFeature, find_dominant_feature
from kmx.analysis.profiles.statistics import Breakdown, StratifiedSample, Variable
from kmx.analysis.profiles.texts import TextSource, find_text_source
from kmx.analysis.profiles.traits import MAX_LEADING_TRAITS, Trait, TraitSelector
from kmx.analysis.profiles.variables import build_variable, iterate_calendar_variables
from kmx.numeric.disclosure import MIN_DISCLOSED_SIZE, withhold_values
from kmx.numeric.sampling import sample_evenly
from kmx.records import OUTLIER, Ints

MAX_FEATURES = 200
_MAX_EXCLUDED_COLUMNS = 100
_SCREENING_ROWS = 200
_DESCRIPTION_KEYWORDS = 4
_MAX_SAMPLE_VALUES = 1_000_000


@dataclass(frozen=True)
class Profile:
    cluster: int
    size: int
    fraction: float
    traits: list[Trait]
    """The traits of features, strongest first."""
    other_traits: list[Trait]
    """The traits of the class column and the excluded columns."""
    typical_rows: list[int]
    """Indices among the clustered rows, nearest to the centroid first."""
    n_distinguishing: int = 0
    """How many of the leading `traits` tell the cluster from the others."""
    name: str = ""
    """The user's name for the cluster."""
    is_withheld: bool = False
    """Whether `--no-rows` omits its values, because it has too few rows."""
    keywords: list[str] = field(default_factory=list)
    """The words that distinguish its texts, best first, if the features embed a column of text."""
    typical_texts: list[str] = field(default_factory=list)

    @property
    def description(self) -> str:
        if self.is_withheld:
            return "too small to describe"
        phrases = ", ".join(trait.phrase for trait in self.traits[: self.n_distinguishing or MAX_LEADING_TRAITS])
        phrases = "; ".join(filter(None, (", ".join(self.keywords[:_DESCRIPTION_KEYWORDS]), phrases)))
        return phrases or ("all rows" if self.fraction == 1 else "no single column stands out")

    @property
    def title(self) -> str:
        return self.name or self.description


class Profiler:
    """Computes the profiles of `clustering` lazily. Without `show_rows`, no value exposes a row or a small cluster."""

    def __init__(self, clustering: Clustering, show_rows: bool = True) -> None:
        self._clustering, self._show_rows = clustering, show_rows
        self._file, self._X = clustering.file, clustering.preprocessed.dataset.X
        self._n_rows, self._k = len(clustering.labels), clustering.n_clusters
        self._sizes = [len(rows) for rows in clustering.members]
        self._sample = StratifiedSample(clustering.labels, clustering.members, allows_medians=show_rows)

    @cached_property
    def has_withheld_rows(self) -> bool:
        """Whether a cluster, or the noise, is too small to be shown."""
        return not self._show_rows and any(0 < len(rows) < MIN_DISCLOSED_SIZE for rows in self._clustering.strata)

    @cached_property
    def breakdowns(self) -> list[Breakdown]:
        """The breakdowns of the features and then of the other columns, each by descending importance."""
        breakdowns: list[Breakdown] = []
        for variables in (self._iterate_features(), self._iterate_other_columns()) if self._k else ():
            disclosed = variables if self._show_rows else map(self._withhold_values, variables)
            groups = filter(None, map(self._sample.compute_breakdowns, disclosed))
            for group in sorted(groups, key=lambda levels: -round(max(level.importance for level in levels), 9)):
                breakdowns += group
        return breakdowns

    @cached_property
    def clusters(self) -> list[Profile]:
        features = [breakdown for breakdown in self.breakdowns if breakdown.variable.role == "feature"]
        bins, variables = self._clustering.labels + 1, {breakdown.variable for breakdown in self.breakdowns}
        sizes = np.array(self._sizes, np.int64)
        counts = {
            variable: sizes - np.bincount(bins[np.isnan(variable.values)], minlength=self._k + 1)[1:]
            for variable in variables
        }
        selector, profiles = TraitSelector(sizes, counts), []
        for cluster, size in enumerate(self._sizes):
            traits, n_distinguishing = selector.select_traits(features, cluster)
            profile = Profile(
                cluster,
                size,
                size / self._n_rows,
                traits,
                other_traits=selector.select_traits(self.breakdowns[len(features) :], cluster)[0],
                typical_rows=self._find_typical_rows(cluster) if self._show_rows else [],
                n_distinguishing=n_distinguishing,
                name=self._clustering.names[cluster],
                is_withheld=not self._show_rows and size < MIN_DISCLOSED_SIZE,
            )
            profiles.append(profile)
        if source := self._text_source:
            keywords = source.find_keywords(self._clustering.members, 1 if self._show_rows else MIN_DISCLOSED_SIZE)
            return [
                replace(profile, keywords=words, typical_texts=source.read_typical_texts(profile.typical_rows))
                for profile, words in zip(profiles, keywords, strict=True)
            ]
        return profiles

    @cached_property
    def _text_source(self) -> TextSource | None:
        return find_text_source(self._file)

    @cached_property
    def dominant_feature(self) -> DominantFeature | None:
        """The feature, among several, that alone predicts the cluster of nearly every row."""
        variables = dict.fromkeys(breakdown.variable for breakdown in self.breakdowns)
        features = [variable for variable in variables if variable.role == "feature"]
        # With very few rows per cluster, any feature separates them by chance.
        if self._k < 2 or len(features) < 2 or self._n_rows < 5 * self._k:
            return None
        is_scaled = self._clustering.request.scale != "none"
        return find_dominant_feature(features, self._clustering.labels, self._sample.clusters, is_scaled=is_scaled)

    @cached_property
    def _strata(self) -> list[Ints]:
        return self._clustering.strata

    def _withhold_values(self, variable: Variable) -> Variable:
        values = withhold_values(variable.values, self._strata, is_categorical=bool(variable.levels))
        return replace(variable, values=values)

    def _iterate_features(self) -> Iterator[Variable]:
        dataset, units = self._file.dataset, self._file.units
        for j in [] if dataset.pairwise else self._screen_features():
            yield build_variable(dataset, j, "feature", units[j])

    def _iterate_other_columns(self) -> Iterator[Variable]:
        """Yield the class column, the excluded columns other than IDs and text, and the calendar fields of dates."""
        dataset, label, excluded = self._file.dataset, self._file.roles.label, self._file.read_excluded_columns()
        if dataset.y is not None:
            classes = np.where(dataset.y == OUTLIER, np.nan, dataset.y)
            yield Variable(label.name if label else "class", "class", classes, dataset.class_names)
        for j in range(min(len(excluded.feature_names), _MAX_EXCLUDED_COLUMNS)):
            yield build_variable(excluded, j, "left out")
        for source in (dataset, excluded):
            yield from islice(iterate_calendar_variables(source), _MAX_EXCLUDED_COLUMNS)

    def _screen_features(self) -> list[int]:
        """Return up to `MAX_FEATURES` feature indices: those with the largest standardized cluster means."""
        dataset = self._file.dataset
        if source := self._text_source:
            # A component of an embedding has no meaning of its own.
            return [j for j in range(len(dataset.feature_names)) if j not in source.components][:MAX_FEATURES]
        if len(dataset.feature_names) <= MAX_FEATURES:
            return list(range(len(dataset.feature_names)))
        samples = [dataset.X[sample_evenly(rows, _SCREENING_ROWS)] for rows in self._sample.clusters[:MAX_FEATURES]]
        means = np.ma.array([np.ma.masked_invalid(rows).mean(axis=0) for rows in samples])
        deviations = np.ma.masked_invalid(np.vstack(samples)).std(axis=0)
        z_scores = np.ma.filled(abs(means - means.mean(axis=0)) / deviations, 0)
        best_ranks = np.argsort(np.argsort(-z_scores, axis=1, kind="stable"), axis=1).min(axis=0)
        return sorted(np.argsort(best_ranks, kind="stable")[:MAX_FEATURES].tolist())

    def _find_typical_rows(self, cluster: int) -> list[int]:
        """Return the three sampled rows nearest to the centroid of `cluster` in the preprocessed space."""
        if self._file.dataset.pairwise:
            return []
        max_rows = max(_SCREENING_ROWS, _MAX_SAMPLE_VALUES // self._X.shape[1])
        indices = sample_evenly(self._sample.clusters[cluster], max_rows)
        X = self._X[indices]
        return indices[np.argsort(((X - X.mean(axis=0)) ** 2).sum(axis=1), kind="stable")[:3]].tolist()
