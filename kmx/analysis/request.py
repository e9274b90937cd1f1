"""The options of `kmx cluster` and `kmx.cluster`, validated before any file is read."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from pathlib import Path
from typing import Any, get_args

from kmx import fitting
from kmx.analysis.capabilities import SelfConfiguring
from kmx.analysis.refinements import Refinements
from kmx.errors import KmxError, ValidationErrors, suggest_name
from kmx.fitting import Method
from kmx.fitting.parameters import get_seed_names
from kmx.metrics.registry import find_metric
from kmx.parameters import validate_parameters
from kmx.preprocessing import ScaleMethod, Transformer, get_transformer_class
from kmx.records import CallableReference, Metric, NoisePolicy

DEFAULT_ALGORITHM = "auto"


@dataclass(frozen=True)
class Request:
    method: Method
    k_range: tuple[int, int] | None
    scale: ScaleMethod
    steps: Sequence[Transformer]
    """Unfitted transformers that follow the scaling."""
    metrics: Sequence[Metric]
    """Metrics in addition to the default ones."""
    noise: NoisePolicy
    seed: int
    quick: bool
    """Whether to skip cluster validation."""
    refinements: Refinements = field(default_factory=Refinements)

    @property
    def uses_mixed_features(self) -> bool:
        """Whether categorical columns are features and missing values are imputed by default."""
        return "auto" in (self.scale, _get_default_scale(self.method))

    @property
    def needs_k_search(self) -> bool:
        """Whether there is a `k_range` that the algorithm does not search itself."""
        return self.k_range is not None and not isinstance(self.method.clusterer, SelfConfiguring)

    @property
    def source_files(self) -> list[Path]:
        """The files with the user's code, which no output may replace."""
        functions = [metric.function for metric in self.metrics if isinstance(metric.function, CallableReference)]
        return [path for reference in (self.method.code, *functions) for path in fitting.list_source_files(reference)]

    def build_method(self, k: int) -> Method:
        """Return `method` with its number of clusters set to `k`."""
        return replace(self.method, params={**self.method.params, str(self.method.count_parameter): k})


def build_request(
    algorithm: Any = None,
    k: Any = None,
    params: Mapping[str, Any] | None = None,
    scale: Any = None,
    steps: Sequence[tuple[str, Mapping[str, Any]]] = (),
    metrics: Sequence[str] = (),
    noise: Any = "group",
    seed: int = 0,
    quick: bool = False,
    refinements: Refinements | None = None,
) -> Request:
    """Validate the options. `k` is an integer, a pair, a range, or text such as `3` or `2-8`."""
    min_k, max_k = (0, 0) if k is None else _parse_k(k)
    method = _build_method(algorithm or DEFAULT_ALGORITHM, min_k, max_k, dict(params or {}))
    scale = scale or _get_default_scale(method)
    _validate_choice("scale", scale, get_args(ScaleMethod))
    _validate_choice("noise", noise, get_args(NoisePolicy))
    if not (isinstance(seed, Integral) and 0 <= seed < 2**32):
        raise KmxError(f"seed must be an integer from 0 to {2**32 - 1}; got {seed!r}.")
    if method.accepts_similarities and (scale != "none" or steps or min_k != max_k):
        remedy = "Remove --scale and --step, and give -k a single number."
        raise KmxError("A similarity matrix has no coordinates.", remedy)
    for name, step_params in steps:
        validate_parameters(get_transformer_class(name), step_params)
    transformers = [get_transformer_class(name)(**step_params) for name, step_params in steps]
    k_range = (min_k, max_k) if min_k != max_k else None
    resolved_metrics = [_resolve_metric(metric, noise) for metric in metrics]
    return Request(
        method, k_range, scale, transformers, resolved_metrics, noise, seed, quick, refinements or Refinements()
    )


def _get_default_scale(method: Method) -> ScaleMethod:
    return method.clusterer.default_scale if isinstance(method.clusterer, SelfConfiguring) else "none"


def _validate_choice(name: str, value: Any, choices: Sequence[str]) -> None:
    if value not in choices:
        raise KmxError(f"{name} has no option {value!r}.", suggest_name(value, choices))


def _parse_k(k: Any) -> tuple[int, int]:
    """Return the minimum and the maximum that `k` specifies."""
    bounds: list[Any] = [k]
    if isinstance(k, str) and (match := re.fullmatch(r"\s*(\d{1,9})\s*(?:(?:[-–:]|\.\.)\s*(\d{1,9})\s*)?", k)):
        bounds = [int(bound) for bound in match.groups() if bound]
    elif isinstance(k, range) or (isinstance(k, tuple | list) and len(k) == 2):
        bounds = [*k[:1], *k[-1:]]
    if not (bounds and all(isinstance(bound, Integral) for bound in bounds) and 1 <= bounds[0] <= bounds[-1]):
        raise KmxError(f"k must be an integer ≥ 1 or a range such as 2-8; got {k!r}.")
    return int(bounds[0]), int(bounds[-1])


def _build_method(algorithm: Any, min_k: int, max_k: int, params: dict[str, Any]) -> Method:
    """Resolve `algorithm` and validate `params`. `min_k` and `max_k` are 0 if k is unspecified."""
    method = validated = Method(fitting.resolve_reference(algorithm, Path()), params)
    for seed_name in params.keys() & {"random_state", *get_seed_names(method.clusterer)}:
        raise KmxError(f"{seed_name} cannot be given with --set.", "Use --seed.")
    if min_k:
        if (name := method.count_parameter) is None:
            raise KmxError(f"{method.code.use} takes no number of clusters.", "Remove -k, or remove -a.")
        if name in params and (params[name], params[name]) != (min_k, max_k):
            requested = min_k if min_k == max_k else f"{min_k}-{max_k}"
            raise KmxError(f"-k {requested} conflicts with --set {name}={params[name]}.", "Give only one.")
        validated = replace(method, params={**params, name: max_k})
        if min_k == max_k:
            method = validated
        elif isinstance(method.clusterer, SelfConfiguring):
            method = validated = replace(method, params={**params, method.clusterer.range_parameter: [min_k, max_k]})
    if errors := validated.validate_params():
        for parameter, error in errors:
            if parameter not in validated.params:
                error.remedy = f"Add it with --set {parameter}=VALUE."
            elif method.code.use == DEFAULT_ALGORITHM:
                error.remedy += " To set another algorithm's parameters, name it with -a."
        raise ValidationErrors([error for _, error in errors])
    return method


def _resolve_metric(name: str, noise: NoisePolicy) -> Metric:
    """Return the built-in metric `name`, or the user's function if `name` is a dotted or file path."""
    if "." not in name:
        return find_metric(name.lower(), noise=noise)
    reference = fitting.resolve_reference(name, Path())
    name = re.split("[.:]", name)[-1]
    return Metric(
        name, None, f"The value of {name}", fitting.metric_requires_labels_true(reference), function=reference
    )
