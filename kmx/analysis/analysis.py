"""The analysis of one file: its clustering, the cluster profiles and the validation."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from kmx.analysis.fit import Clustering, fit_clustering, preprocess_file
from kmx.analysis.profiles.profiler import Profiler
from kmx.analysis.request import Request
from kmx.analysis.splitting import SplitValidator, split_cluster
from kmx.analysis.validation.k_selection import KCandidate, select_k
from kmx.analysis.validation.stability import MIN_FAIRLY_STABLE, MIN_STABLE
from kmx.analysis.validation.validator import Validator
from kmx.numeric.disclosure import MIN_DISCLOSED_SIZE
from kmx.readers.loaded_file import LoadedFile

if TYPE_CHECKING:
    from kmx.analysis.rules.rule_set import RuleSet

_WITHHELD = "withheld by --no-rows"

Verdict = Literal["clear", "useful", "weak", "none", "unchecked"]


@dataclass(frozen=True, eq=False)
class Analysis:
    clustering: Clustering
    profiles: Profiler
    validation: Validator
    show_rows: bool = True
    """False for `--no-rows`: no member then names a row, or has a value from which a row's could be derived."""

    def withhold_rows(self) -> Analysis:
        """Return the analysis as `--no-rows` shows it."""
        if not self.show_rows:
            return self
        return replace(self, profiles=Profiler(self.clustering, show_rows=False), show_rows=False)

    @property
    def file(self) -> LoadedFile:
        return self.clustering.file

    @cached_property
    def verdict(self) -> Verdict:
        structure, stability = self.validation.structure, self.validation.stability
        if self.clustering.n_clusters < 2:
            return "none"
        if structure == "none" or self.clustering.fit.outcome.converged is False:
            return "weak"
        if stability is None:
            return "unchecked"
        if structure == "separate" and stability.overall >= MIN_STABLE:
            return "clear"
        return "useful" if stability.overall >= MIN_FAIRLY_STABLE else "weak"

    @cached_property
    def scores(self) -> dict[str, float | str]:
        """The value of each metric, or the reason that it is undefined."""
        return self.compute_scores(list(self.clustering.metrics))

    def compute_scores(self, names: list[str]) -> dict[str, float | str]:
        """Return the value of each metric in `names`, or the reason that it is undefined."""
        scores = self.clustering.compute_scores(names)
        if not self.profiles.has_withheld_rows:
            return scores
        # A score of distances, such as Calinski-Harabasz, gives the distance of a small cluster from the others.
        metrics = self.clustering.metrics
        return {name: scores[name] if metrics[name].requires_labels_true else _WITHHELD for name in scores}

    @cached_property
    def k_table(self) -> list[KCandidate]:
        """The candidates of `validation`. Without `show_rows`, the scores that would locate a few rows are None."""
        candidates = self.validation.k_table
        if self.show_rows:
            return candidates
        has_withheld_rows = self.profiles.has_withheld_rows
        return [
            replace(candidate, sse=None, silhouette=None, score=None)
            if has_withheld_rows or candidate.smallest_cluster < MIN_DISCLOSED_SIZE
            else candidate
            for candidate in candidates
        ]

    @property
    def notes(self) -> list[str]:
        """The notes on the input and the fit. Without `show_rows`, those that may quote cells are omitted."""
        notes = self.clustering.notes if self.show_rows else self.clustering.fit.outcome.diagnostics.notes
        return [*notes, *self.file.describe_ambiguous_dates()]

    @cached_property
    def rules(self) -> RuleSet | None:
        """A decision tree that approximates the clusters; None if there are none, or if vectors determine them."""
        from kmx.analysis.rules.rule_set import build_rule_set

        return build_rule_set(self)

    def build_detail_columns(self) -> dict[str, Any]:
        """Return the per-row columns of `--details`, by the suffix of their name."""
        confidence = self.validation.confidence
        columns = {} if confidence is None else {"confidence": confidence.round(3)}
        return {**columns, "unusual": self.clustering.is_outlier}


def analyze_file(file: LoadedFile, request: Request) -> Analysis:
    """Cluster `file` as `request` specifies. Profiles and validation are computed on first use."""
    preprocessed, method, candidates = preprocess_file(file, request), request.method, None
    if request.needs_k_search:
        k, candidates = select_k(preprocessed, request)
        method = request.build_method(k)
    clustering = fit_clustering(preprocessed, request, method)
    validator = Validator(clustering, candidates)
    if request.refinements.splits:
        for cluster, n_parts in request.refinements.splits:
            clustering = split_cluster(clustering, cluster, n_parts)
        validator = SplitValidator(clustering, validator)
    request.refinements.validate_names(clustering.n_clusters)
    return Analysis(clustering, Profiler(clustering), validator)
