"""Plot specifications as plain data. This module does not import matplotlib."""

from dataclasses import dataclass, field

from kmx.records import Floats, Ints


@dataclass(frozen=True)
class Size:
    """Figure dimensions in inches and the number of panels per row. None selects the default."""

    width: float | str | None = None
    height: float | None = None
    columns: int | None = None
    is_for_screen: bool = False
    """Whether a multi-panel figure may be wider than a journal column."""


@dataclass(frozen=True)
class ClusterPanel:
    heading: str
    notes: list[str]
    """Text lines below the panel."""
    points: Floats | None = None
    labels: Ints | None = None
    converged: bool = True


@dataclass(frozen=True)
class ClusterPlot:
    panels: list[ClusterPanel]
    size: Size
    row_names: list[str] = field(default_factory=list)
    """Set for a labeled grid of panels, in which only the first row has headings."""


@dataclass(frozen=True)
class Line:
    name: str
    x: Floats
    y: Floats
    std: Floats | None = None
    chosen_x: float | None = None
    is_constant: bool = False
    """Whether y is independent of x; such a line is drawn as a baseline."""


@dataclass(frozen=True)
class Scale:
    label: str
    is_log: bool = False
    ticks: dict[float, str] = field(default_factory=dict)
    """Tick labels by position; empty for automatic ticks."""


@dataclass(frozen=True)
class LinePanel:
    title: str
    x: Scale
    y: Scale
    lines: list[Line]
    is_step_plot: bool = False
    threshold: float | None = None
    chosen_prefix: str | None = None
    """If set, each `chosen_x` is annotated with this prefix."""


@dataclass(frozen=True)
class LinePlot:
    panels: list[LinePanel]
    style_indices: dict[str, int]
    """The color and marker index of each legend entry; an algorithm has the same index in every figure."""
    size: Size
    reference: str | None
    """The name of the line that is drawn thicker and on top."""


@dataclass(frozen=True)
class HeatmapPanel:
    title: str
    x_names: list[str]
    y_names: list[str]
    values: Floats
    """Shape (len(y_names), len(x_names)); NaN for a missing value."""
    chosen: tuple[int, int] | None
    """The column and row that `select` chose."""


@dataclass(frozen=True)
class Heatmap:
    panels: list[HeatmapPanel]
    x_label: str
    y_label: str
    value_label: str
    digits: int
    lower_is_better: bool
    size: Size


@dataclass(frozen=True)
class BoxPlot:
    names: list[str]
    quartiles: dict[str, Floats]
    """By panel title, the five-number summary for each of `names`; NaN if there are no values."""
    size: Size
    values: dict[str, Floats] = field(default_factory=dict)
    """By panel title, the points to draw, with one row for each of `names`."""


@dataclass(frozen=True)
class RankDiagram:
    label: str
    names: list[str]
    ranks: list[float]
    cliques: list[list[int]]
    """Indices into `names`. Two algorithms share a clique unless they differ significantly."""
    cliques_label: str


Plot = ClusterPlot | LinePlot | Heatmap | BoxPlot | RankDiagram


@dataclass(frozen=True)
class Chart:
    caption: str
    plot: Plot
