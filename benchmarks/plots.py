"""The figure of docs/performance.md, drawn from its speed table."""

import re

import numpy as np
from matplotlib.figure import Figure

from benchmarks.page import PERFORMANCE_PAGE, read_speed_groups

_BLUE, _RED, _GRAY = "#1f6fb2", "#c0392b", "#777777"


def draw_speed_plot() -> None:
    """Plot the speed ratio of every case, one row for each benchmark module."""
    speeds = {}
    for title_row, *lines in read_speed_groups().values():
        if ratios := re.findall(r"\| \*\*([\d.]+)x\*\* \|", "\n".join(lines)):
            speeds[re.search(r"\[(.*)\]", title_row)[1].replace("`", "")] = np.array(ratios, dtype=float)
    figure = Figure((7, 0.9 + 0.32 * len(speeds)), layout="constrained")
    axes = figure.subplots()
    for position, ratios in enumerate(speeds.values()):
        axes.scatter(ratios, [position] * len(ratios), c=np.where(ratios < 1, _RED, _BLUE), alpha=0.7, linewidths=0)
    ticks = [0.03, 0.1, 0.3, 1, 3, 10, 30, 100]
    axes.set(xscale="log", xlabel="Times as fast as the fastest peer; one dot a case")
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.set_yticks(range(len(speeds)), list(speeds))
    axes.axvline(1, color=_GRAY, linewidth=1)
    axes.grid(axis="y", alpha=0.3)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(PERFORMANCE_PAGE.with_name("speed.png"), dpi=110, metadata={"Software": None})
