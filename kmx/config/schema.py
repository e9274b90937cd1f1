"""The pydantic models of a config's sections. docs/config.md describes each key."""

import dataclasses
import math
import re
from decimal import Decimal
from typing import Annotated, Any, Literal, get_type_hints

from annotated_types import Ge, Gt, Le, Lt, MinLen
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    StringConstraints,
    create_model,
)
from pydantic_core import PydanticCustomError

from kmx.config.redaction import redact_paths
from kmx.datasets.synthetic import GENERATORS
from kmx.datasets.variations import Variation
from kmx.preprocessing import ScaleMethod
from kmx.readers.options import FileOptions

MAX_RUNS = 1_000_000
RUN_COLUMNS = ("dataset", "algorithm", "params", "seed", "status", "converged")


def _coerce_to_string(value: Any) -> Any:
    return str(value) if type(value) in (int, float) else value


def coerce_to_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _convert_infinity_to_none(value: Any) -> Any:
    return None if value == math.inf else value


def _lowercase_string(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _parse_quoted_score(value: Any) -> Any:
    """Parse `value`, a number or a string such as `0.80 ± 0.02`, into (mean, standard deviation, decimal places)."""
    parts = re.split(r"±|\+/?-", value, maxsplit=1) if isinstance(value, str) else [value]
    try:
        if not isinstance(value, bool):
            decimals = -int(Decimal(str(parts[0]).strip()).as_tuple().exponent)
            return float(parts[0]), float(parts[1]) if parts[1:] else None, decimals
    except TypeError, ValueError, ArithmeticError:
        pass
    raise PydanticCustomError("quote", "It should be a number, or a mean and deviation such as 0.80 ± 0.02")


def _validate_callable(value: Any) -> Any:
    if not callable(value) and not isinstance(_coerce_to_string(value), str):
        raise PydanticCustomError("code", "It should be a name, a dotted path or file.py:Name")
    return _coerce_to_string(value)


def expand_shorthand(value: Any) -> Any:
    """Add the `use` key to a `value` in one of the short forms `kmeans` and `{name: kmeans}`."""
    if isinstance(value, str) or callable(value):
        return {"use": value}
    if isinstance(value, dict) and "name" in value:
        return {"use": value["name"], **value}
    return value


def format_callable(use: Any) -> str:
    """Format `use` for reports: a string with its absolute path redacted, or a callable's `__name__`."""
    return redact_paths(use) if isinstance(use, str) else getattr(use, "__name__", type(use).__name__)


def get_callable_name(use: Any) -> str:
    return re.split("[.:]", format_callable(use))[-1] or format_callable(use)


CaseInsensitive = BeforeValidator(_lowercase_string)
Name = Annotated[str, StringConstraints(min_length=1, max_length=120), BeforeValidator(_coerce_to_string)]
Names = Annotated[list[Name], BeforeValidator(coerce_to_list)]
Text = Annotated[str, BeforeValidator(_coerce_to_string)]
Texts = Annotated[list[Text], BeforeValidator(coerce_to_list)]
QuotedScore = Annotated[tuple[float, Annotated[float, Ge(0)] | None, int], BeforeValidator(_parse_quoted_score)]
Use = Annotated[Any, PlainValidator(_validate_callable)]
"""A string or, in a dict config, a class or function."""
Entries = Annotated[list[Any], BeforeValidator(coerce_to_list)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True, extra="forbid", allow_inf_nan=False, defer_build=True)


def _create_section_model(settings: type) -> Any:
    """Create a Section with the fields of the dataclass `settings`, so that each option is declared once."""
    hints = get_type_hints(settings, include_extras=True)
    fields: dict[str, Any] = {}
    for field in dataclasses.fields(settings):
        if field.default_factory is not dataclasses.MISSING:
            default = Field(default_factory=field.default_factory)
        else:
            default = Field() if field.default is dataclasses.MISSING else Field(field.default)
        fields[field.name] = (hints[field.name], default)
    return create_model(settings.__name__, __base__=Section, **fields)


FileSection = _create_section_model(FileOptions)
VariationSection = _create_section_model(Variation)
GENERATOR_SECTIONS = {name: _create_section_model(generator) for name, generator in GENERATORS.items()}


Seeds = Annotated[int, Ge(1), Le(MAX_RUNS)] | Annotated[list[Annotated[int, Ge(0), Lt(2**32)]], MinLen(1)]


class SelectionEntry(Section):
    """The protocol of every algorithm that has `select`. docs/tuning.md describes each key."""

    scope: Annotated[Literal["dataset", "global", "leave-one-out"], CaseInsensitive] = "dataset"
    seeds: Annotated[Seeds | Literal["reported"] | None, CaseInsensitive] = None
    trials: Annotated[int, Ge(1), Le(10_000)] | None = None


class Header(Section):
    """The top level. List items are validated separately, so that one error does not mask another."""

    name: Name | None = None
    title: Text = ""
    description: Text = ""
    seeds: Seeds = 10
    selection: dict[str, Any] = {}
    time_limit: Annotated[Annotated[float, Gt(0)] | None, BeforeValidator(_convert_infinity_to_none)] = None
    reference: Name | None = None
    noise: Annotated[Literal["group", "singletons", "nearest", "exclude"], CaseInsensitive] = "group"
    defaults: dict[str, Any] = {}
    datasets: Annotated[Entries, MinLen(1)]
    algorithms: Annotated[Entries, MinLen(1)]
    metrics: Annotated[Entries, MinLen(1)] = ["iterations", "compactness", "accuracy", "silhouette"]
    tables: Entries = []
    claims: Entries = []
    statistics: Names | None = None
    latex_notes: bool = True
    figures: Entries = ["pdf"]
    draw_rows: bool = True


class CallableEntry(Section):
    name: Name | None = None
    use: Use
    params: dict[str, Any] = {}

    @property
    def is_external(self) -> bool:
        """Whether `use` is an import path, a file or an object rather than a built-in name."""
        return not isinstance(self.use, str) or "." in self.use

    @property
    def label(self) -> str:
        """The display name: `name`, or the last component of `use`."""
        return self.name or get_callable_name(self.use)


class DatasetEntry(FileSection):  # type: ignore[valid-type, misc]
    """Generator sections and `steps` are validated separately; after parsing, each step is a CallableEntry."""

    name: Name | None = None
    use: Name | None = None
    file: Text | None = None
    files: Annotated[Texts, MinLen(1)] | None = None
    suite: Annotated[Names, MinLen(1)] | None = None
    exclude: Names = Field(default_factory=list)
    max_rows: Annotated[int, Ge(1)] | None = None
    labeling: Annotated[int, Ge(0)] | None = None
    uci: Name | None = None
    openml: Name | None = None
    version: Annotated[int, Ge(1)] | None = None
    loader: Use = None
    params: dict[str, Any] = Field(default_factory=dict)
    x: Any = None
    y: Any = None
    matrix: Text | None = None
    edges: Text | None = None
    holds: Annotated[Literal["similarities", "distances"] | None, CaseInsensitive] = None
    symmetric: bool = False
    labels_file: Text | None = None
    scale: Annotated[ScaleMethod, CaseInsensitive] = "none"
    steps: Entries = Field(default_factory=list)
    sweep: dict[str, Any] = Field(default_factory=dict)
    redraw: bool = False


class AlgorithmEntry(CallableEntry):
    variant_of: Name | None = None
    steps: Entries = []
    grid: dict[str, Any] = {}
    select: Name | None = None
    per_dataset: dict[str, dict[str, Any]] = {}
    per_dataset_grid: dict[str, dict[str, Any]] = {}
    datasets: Names | None = None
    note: Text = ""
    labels: Text | Annotated[dict[str, Any], MinLen(1)] | None = None
    """Precomputed labels: a file name pattern, or a file or array per data set."""
    noise_label: str | int | float = -1
    quoted: dict[str, dict[str, QuotedScore]] = {}
    """Published scores, by metric and data set."""


class MetricEntry(CallableEntry):
    better: Literal["higher", "lower"] | None = None
    unitless: bool | None = None
