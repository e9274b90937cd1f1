"""The Method record: a clusterer with its parameters and transformers."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from kmx.algorithms import AlgorithmTags, resolve_params
from kmx.errors import KmxError
from kmx.fitting.loading import load_clusterer, load_step
from kmx.fitting.parameters import get_default, get_parameter_names, is_stochastic, validate_parameters
from kmx.fitting.references import PrecomputedLabels, is_builtin
from kmx.records import CallableReference, Dataset, Run, TransformerSpec

CLASSES = "classes"
"""As a parameter's value: the number of classes in the data set."""

_CLUSTER_COUNT_NAMES = ("n_clusters", "num_clusters", "n_cluster", "nclusters", "n_components", "k")
_DEFAULT_TAGS = AlgorithmTags()


class MissingClusterCountError(KmxError):
    """A method needs a number of clusters, and the data set has no classes to count."""

    def __init__(self, use: str, dataset: str, parameter: str) -> None:
        problem = f"{use} needs the number of clusters, and {dataset} has no classes."
        remedy = f"Give {parameter} a number, or give the data set's 'label' column or 'labels_file'."
        super().__init__(problem, remedy)
        self.parameter = parameter


@dataclass(frozen=True)
class Method:
    """All inputs of a fit except the data and the seed."""

    code: CallableReference
    params: Mapping[str, Any] = field(default_factory=dict)
    steps: tuple[TransformerSpec, ...] = ()
    """Transformers applied in order before the clusterer."""

    @classmethod
    def from_run(cls, run: Run) -> Method:
        return cls(run.code, run.params, run.steps)

    @property
    def clusterer(self) -> Any:
        """The clusterer's class."""
        return load_clusterer(self.code)

    @property
    def is_builtin(self) -> bool:
        return is_builtin(self.code)

    @property
    def tags(self) -> AlgorithmTags:
        return self.clusterer.tags if self.is_builtin else _DEFAULT_TAGS

    @property
    def accepts_similarities(self) -> bool:
        """Whether it clusters similarities rather than points."""
        required = self.tags.pairwise_params if self.is_builtin else {"affinity": "precomputed"}
        return bool(required) and all(self.params.get(name) == value for name, value in required.items())

    @cached_property
    def count_parameter(self) -> str | None:
        """The name of the parameter that sets the number of clusters, if any."""
        names = get_parameter_names(self.clusterer)
        return getattr(self.clusterer, "count_parameter", next((n for n in _CLUSTER_COUNT_NAMES if n in names), None))

    @cached_property
    def needs_cluster_count(self) -> bool:
        """Whether the clusterer requires a number of clusters and `params` lacks one."""
        name, clusterer = self.count_parameter, self.clusterer
        if name is None or name in self.params or isinstance(self.params.get("init"), list):
            return False
        if self.is_builtin:
            return self.tags.requires_n_clusters and self.params.get("distance_threshold") is None
        if hasattr(clusterer, "count_parameter"):
            return True
        # `k` may also denote a neighbor count, and `n_components` a dimension.
        if name == "k" or (name == "n_components" and not hasattr(clusterer, "predict_proba")):
            return False
        return get_default(self.clusterer, name) is not None and self.params.get("distance_threshold") is None

    def uses_seed(self, n_rows: int) -> bool:
        """Return False only if the clusterer and all steps declare that they are deterministic for `n_rows`."""
        if any(is_stochastic(load_step(step.code)) for step in self.steps):
            return True
        if self.is_builtin and hasattr(self.clusterer, "uses_seed"):
            return self.clusterer(**self.params).uses_seed(n_rows)
        return is_stochastic(self.clusterer)

    @property
    def deviating_params(self) -> dict[str, Any]:
        """The parameters that differ from the published method of this name, for column headings."""
        published = self.tags.paper_params
        values = {name: self.params.get(name, get_default(self.clusterer, name)) for name in published}
        return {name: value for name, value in values.items() if value != published[name]}

    def list_departures(self) -> list[str]:
        """Return a clause for each way in which the method differs from the paper that names it."""
        if not self.tags.departures:
            return []
        params = resolve_params(self.clusterer(**self.params))
        return [departure.description for departure in self.tags.departures if departure.applies(params)]

    def describe_departures(self, name: str) -> str:
        """Return `list_departures` as plain text about `name`, for a table's notes; empty if there are none."""
        if not (clauses := self.list_departures()):
            return ""
        text = f"{name} departs from {self.tags.paper}: it {'; it '.join(clauses)}."
        if self.tags.published_params and not self.params.get("published"):
            text += " For the published form, set published: true."
        return text

    def validate_params(self) -> list[tuple[str, KmxError]]:
        """Return (name, error) for each unknown, invalid or missing parameter in `params` and `steps`."""
        # 2 is a placeholder for the class count, which depends on the data set.
        params = _substitute_class_count(self.params, 2)
        if self.needs_cluster_count and self.count_parameter:
            params[self.count_parameter] = 2
        errors = [] if isinstance(self.code, PrecomputedLabels) else validate_parameters(self.clusterer, params)
        if not errors and params.get("published"):
            errors = self._find_overridden_params()
        for step in self.steps:
            step_errors = validate_parameters(load_step(step.code), _substitute_class_count(step.params, 2))
            errors += [(f"{step.code.use}.{name}", error) for name, error in step_errors]
        return errors

    def _find_overridden_params(self) -> list[tuple[str, KmxError]]:
        """Return (name, error) for each entry of `params` that equals a default which `published` replaces."""
        published = self.tags.published_params
        remedy = f"Remove it, or replace published with the values that you need from {dict(published)}."
        return [
            (name, KmxError(f"published replaces {name}={value} with {published[name]}.", remedy))
            for name, value in self.params.items()
            if name in published and np.array_equal(value, get_default(self.clusterer, name))
        ]

    def bind_to_dataset(self, dataset: Dataset) -> Method:
        """Return the method with the class count and pairwise parameters of `dataset` substituted."""
        params, count = dict(self.params), self.count_parameter
        if self.needs_cluster_count and count:
            params[count] = CLASSES
        elif count and count not in params and isinstance(params.get("init"), list):
            params[count] = len(params["init"])
        if params.get("distance_threshold") is not None and count == "n_clusters":
            # Agglomerative clustering rejects its default n_clusters together with a threshold.
            params.setdefault(count, None)
        if dataset.pairwise:
            params = {**self.tags.pairwise_params, **params}
        if params.keys() == self.params.keys() and not (
            self.steps or any(map(_is_class_count_placeholder, params.values()))
        ):
            return self
        all_params = [params, *(step.params for step in self.steps)]
        dependent_names = [
            name for values in all_params for name, value in values.items() if _is_class_count_placeholder(value)
        ]
        if not (n_classes := len(dataset.class_sizes)) and dependent_names:
            raise MissingClusterCountError(self.code.use, dataset.name, dependent_names[0])
        steps = tuple(replace(step, params=_substitute_class_count(step.params, n_classes)) for step in self.steps)
        return Method(self.code, _substitute_class_count(params, n_classes), steps)


def _is_class_count_placeholder(value: object) -> bool:
    return isinstance(value, str) and value == CLASSES


def _substitute_class_count(params: Mapping[str, Any], n_classes: int) -> dict[str, Any]:
    return {name: n_classes if _is_class_count_placeholder(value) else value for name, value in params.items()}
