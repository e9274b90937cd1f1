"""The models of a config's tables and claims. docs/tables.md describes each key."""

from typing import Annotated, Literal

from annotated_types import Ge, Gt, Le, MaxLen, MinLen
from pydantic import BeforeValidator, Field

from kmx.config.schema import Name, Names, Section, Text, Texts, coerce_to_list

PARAMETERS_TABLE = "parameters"
"""The name of the default table of selected parameters."""
ABLATION_TABLE = "ablation"

Statistic = Literal["best", "mean", "median", "worst", "min", "max"]


class LatexEntry(Section):
    caption: Text = ""
    span: Literal["column", "page", "sideways"] | None = None
    spread: Literal["beside", "below", "none"] | None = None
    size: Literal["normalsize", "small", "footnotesize", "scriptsize"] | None = None
    max_columns: Annotated[int, Ge(1)] | None = None
    max_rows: Annotated[int, Ge(1)] | None = None


class TableEntry(Section):
    name: Name
    title: Text = ""
    show: Literal["metrics", "datasets", "sizes", "parameters", "ablation"] = "metrics"
    metrics: Annotated[Names, MinLen(1)] | None = None
    datasets: Annotated[Names, MinLen(1)] | None = None
    algorithms: Annotated[Names, MinLen(1)] | None = None
    rows: Literal["datasets", "algorithms"] | None = None
    digits: Annotated[int, Ge(0), Le(10)] | None = None
    baseline: bool = False
    notes: Annotated[Texts, MaxLen(50)] = Field(default_factory=list)
    reference: Name | None = None
    test: Literal["t", "wilcoxon"] = "t"
    summary: bool | list[Literal["mean", "median", "rank", "wins", "p"]] | None = None
    cells: Annotated[list[Statistic], MinLen(1), BeforeValidator(coerce_to_list)] = Field(
        default_factory=lambda: list[Statistic](["mean"])
    )
    gain_over: Name | None = None
    gain: Literal["difference", "percent"] = "difference"
    second_best: bool | None = None
    percent: bool | list[Name] = False
    latex: LatexEntry = Field(default_factory=LatexEntry)


class ClaimEntry(Section):
    claim: Text
    metric: Name
    subject: Name
    relation: Literal["lower", "higher", "close"] = Field(alias="is")
    versus: Annotated[Names, MinLen(1)] | None = None
    versus_metric: Name | None = None
    versus_value: float | None = None
    versus_datasets: Annotated[Names, MinLen(1)] | None = None
    margin: Annotated[float, Ge(0)] = 0
    factor: Annotated[float, Gt(0)] = 1
    datasets: Annotated[Names, MinLen(1)] | None = None
    readings: Annotated[dict[Name, Annotated[Names, MinLen(1)]], MinLen(1)] | None = None
    beside: Name | None = None
    over: Literal["each", "mean"] = "each"
    note: Text = ""
