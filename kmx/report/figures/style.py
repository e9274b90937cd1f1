"""Matplotlib settings, colors, text fitting and file output shared by all figures."""

import colorsys
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.patheffects import Normal
from matplotlib.text import Text
from rich.cells import cell_len

COLUMN_WIDTH = 3.4
"""The width of a journal column, in inches."""
PAGE_WIDTH = 7.0
SCREEN_WIDTH = 5.0
"""The maximum width that stays legible when scaled to a phone screen."""
TEXT_COLOR = "#222222"
MUTED_COLOR = "#555555"
GRAY = "#888888"
OUTLIER_STYLE: dict[str, Any] = {"linestyle": "", "marker": "x", "color": TEXT_COLOR, "markeredgewidth": 0.7}

# The first six are from the Okabe-Ito palette, which is color-blind safe.
PALETTE = [
    *["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7b52ab", "#a6a61c", "#8c564b"],
    *(colorsys.hls_to_rgb(i * 0.382 % 1, (0.68, 0.35, 0.52)[i % 3], 0.6) for i in range(22)),
]
_CHINESE_FONTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "PingFang SC", "Microsoft YaHei", "WenQuanYi Zen Hei")
_INSTALLED_FONTS = {font.name for font in fontManager.ttflist}
_MAX_OUTLINED_CHARACTERS = 700
_PATH_COMMAND = re.compile(rb"\n([ML]) (\d+\.\d\d)\d* (\d+\.\d\d)\d* ")
_ZERO_LENGTH_SEGMENT = re.compile(rb"M([\d.]+ [\d.]+)L\1(?=[M\n])")
_RC_PARAMS = {
    "font.family": ["sans-serif", *[font for font in _CHINESE_FONTS if font in _INSTALLED_FONTS][:1]],
    # The viewer lays out SVG text, and Verdana has the same character widths as DejaVu Sans.
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "font.size": 7.5,
    "text.color": TEXT_COLOR,
    "text.parse_math": False,
    "axes.titlesize": 8,
    "axes.titley": 1.0,
    "axes.edgecolor": GRAY,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-3, 5),
    "axes.formatter.offset_threshold": 6,
    "xtick.labelsize": 6.5,
    "ytick.labelsize": 6.5,
    "legend.frameon": False,
    "legend.fontsize": 6.5,
    "legend.borderpad": 0.1,
    "legend.columnspacing": 1.2,
    "legend.handletextpad": 0.5,
    "legend.labelspacing": 0.3,
    "lines.linewidth": 1.2,
    "svg.fonttype": "none",
    "svg.hashsalt": "kmx",
    "pdf.fonttype": 42,
    "savefig.dpi": 200,
}


@contextmanager
def apply_figure_style() -> Iterator[None]:
    """Override the user's rcParams within the context; `text.usetex` would pass user text to LaTeX."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_RC_PARAMS)  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def create_figure(width: float, height: float) -> Figure:
    """Create a `width` by `height` inch figure with constrained layout. Requires `apply_figure_style`."""
    return Figure((width, height), layout="constrained")


def render_figure(figure: Figure, formats: Sequence[str], digest: str = "") -> dict[str, bytes]:
    """Return `figure` in each of `formats`, with `digest` and no timestamp. Requires `apply_figure_style`."""
    if engine := figure.get_layout_engine():
        for axes in figure.axes:
            # Measuring a spine or positioning a label, even an empty one, iterates over all ticks again.
            axes.spines[:].set_in_layout(False)
            for axis in (axes.xaxis, axes.yaxis):
                if not axis.get_label_text():
                    axis.set_label_coords(0.5, 0.5)
        # Run the layout once; otherwise savefig draws the figure twice per format.
        engine.execute(figure)
        figure.set_layout_engine(None)
    metadata: dict[str, dict[str, Any]] = {
        "svg": {"Date": None, "Identifier": digest},
        "pdf": {"CreationDate": None, "Keywords": digest},
        "png": {"Comment": digest},
    }
    # In a PDF, short text is faster as outlines, and long text is smaller with an embedded TrueType font.
    # Type 3 fonts would be both fast and small, but publishers reject them.
    texts = figure.findobj(Text) if "pdf" in formats else []
    outlined = texts if sum(len(text.get_text()) for text in texts) <= _MAX_OUTLINED_CHARACTERS else []
    files = {}
    for suffix in formats:
        for text in outlined:
            text.set_path_effects([Normal()] if suffix == "pdf" else [])
        content = BytesIO()
        figure.savefig(content, format=suffix, metadata=metadata.get(suffix))
        files[suffix] = content.getvalue()
    if "svg" in files:
        # matplotlib writes coordinates with six decimals, which would triple the page size.
        files["svg"] = _PATH_COMMAND.sub(rb"\1\2 \3", files["svg"])
        files["svg"] = _ZERO_LENGTH_SEGMENT.sub(rb"M\1h.01", files["svg"])
    return files


def get_color(index: int) -> Any:
    return PALETTE[index % len(PALETTE)]


def truncate_text(text: str, width: int) -> str:
    """Return `text` as one printable line of at most `width` cells, elided in the middle to keep both ends."""
    if len(text) > 2 * width:
        text = text[:width] + text[-width:]
    text = truncated = "".join(character if character.isprintable() else " " for character in text)
    half = width // 2
    while cell_len(truncated) > width:
        truncated = f"{text[:half]}…{text[len(text) - half :]}"
        half -= 1
    return truncated


def wrap_text(text: str, width: int, max_lines: int, separator: str = "") -> list[str]:
    """Wrap `text` to `width` characters, splitting at `separator` first, and truncate it to `max_lines` lines."""
    pieces = []
    for part in text.split(separator) if separator and len(text) > width else [text]:
        # A slightly overlong word is more legible truncated than split.
        is_unspaced = max(map(len, part.split()), default=0) > 1.5 * width
        pieces += textwrap.wrap(part, width, break_on_hyphens=False, break_long_words=is_unspaced)
    pieces[max_lines - 1 :] = [" ".join(pieces[max_lines - 1 :])]
    return [truncate_text(piece, width) for piece in pieces if piece]


def estimate_character_count(width: float, font_size: float) -> int:
    """Estimate how many characters of `font_size` points fit in `width` inches."""
    return max(3, int(width * 72 / (0.58 * font_size)))


def resolve_width(width: float | str | None, default: float) -> float:
    """Convert a configured `width` ("column", "page", a number or None for `default`) to inches."""
    if isinstance(width, str):
        return COLUMN_WIDTH if width == "column" else PAGE_WIDTH
    return width or default
