"""The model of a config's figures. docs/reports.md describes each key."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal

from annotated_types import Ge, Le, MinLen
from pydantic import Field

from kmx.config.document import KeyPath
from kmx.config.schema import CaseInsensitive, Name, Names, Section, Text
from kmx.config.validation import ErrorCollector
from kmx.records import Dataset

if TYPE_CHECKING:
    from kmx.config.loading import Config

FORMATS = ("svg", "pdf", "png")
SIZE_AXES = ("rows", "columns")

NonEmptyNames = Annotated[Names, MinLen(1)]
Inches = Annotated[float, Ge(1), Le(20)]
Scale = Annotated[Literal["linear", "log"], CaseInsensitive]


class FigureEntry(Section):
    name: Name
    show: Annotated[
        Literal["parameter", "heatmap", "sweep", "clusters", "curves", "spread", "box", "scaling"], CaseInsensitive
    ]
    title: Text = ""
    datasets: NonEmptyNames | None = None
    algorithms: NonEmptyNames | None = None
    metrics: Names | None = None
    x: Name | None = None
    y: Name | None = None
    at: dict[str, Any] = Field(default_factory=dict)
    over: Literal["each", "mean", "seeds"] | None = None
    curves: NonEmptyNames | None = None
    rows: Literal["datasets", "algorithms"] = "datasets"
    truth: bool = True
    seed: int | None = None
    width: Literal["column", "page"] | Inches | None = None
    height: Inches | None = None
    columns: Annotated[int, Ge(1), Le(12)] | None = None
    x_label: Text | None = None
    y_label: Text | None = None
    x_scale: Scale | None = None
    y_scale: Scale | None = None


def parse_figure(errors: ErrorCollector, value: Any, key_path: KeyPath) -> FigureEntry | None:
    """Parse `value`, an item of `figures`. Return None if it is a file format or is invalid."""
    if not isinstance(value, str):
        return errors.validate_section(FigureEntry, value, key_path)
    if value.lower() not in FORMATS:
        remedy = f"List any of {', '.join(FORMATS)}, or figures such as {{name: shapes, show: clusters}}."
        errors.add(key_path, f"Invalid value {value!r:.60} in 'figures'.", remedy)
    return None


def get_figure_formats(config: Config) -> list[str]:
    """Return SVG and the formats under `figures` in `config`; PDF is added if only figure entries are listed."""
    listed = [item.lower() for item in config.header.figures if isinstance(item, str)]
    return list(dict.fromkeys(["svg", *(listed or (["pdf"] if config.figures else []))]))


def get_axis_parameters(figure: FigureEntry, grid: Mapping[str, list[Any]]) -> list[str]:
    """Return the axis parameters of `figure`, by default the first that vary in `grid`; empty if one is missing."""
    named = [figure.x, figure.y] if figure.show == "heatmap" else [figure.x]
    unassigned = [key for key, values in grid.items() if len(values) > 1 and key not in (*named, *figure.at)]
    keys = [key or (unassigned.pop(0) if unassigned else "") for key in named]
    return keys if set(keys) <= grid.keys() else []


def get_size_axis(figure: FigureEntry, datasets: list[Dataset]) -> str:
    """Return `figure.x`, or by default the first of SIZE_AXES, on which `datasets` differ; "" if there is none."""
    varying = [name for axis, name in enumerate(SIZE_AXES) if len({d.X.shape[axis] for d in datasets}) > 1]
    return next((name for name in varying if figure.x in (None, name)), "")


def has_size_sweep(datasets: list[Dataset]) -> bool:
    """Return whether a sweep among `datasets` varies the shape of X, in which case its figure needs timings."""
    shapes = {(dataset.sweep_name, dataset.X.shape) for dataset in datasets if dataset.sweep_name}
    return len(shapes) > len({sweep_name for sweep_name, _ in shapes})


def get_undrawable_reason(dataset: Dataset) -> str:
    if not dataset.redistributable:
        return "Its rows may not be redistributed."
    return "It holds similarities and no points." if dataset.pairwise else ""
