"""A figure as a LaTeX float, with its caption."""

from kmx.report.figures.rendered import RenderedFigure
from kmx.report.tables.latex_text import escape_latex, format_label

_MAX_SINGLE_COLUMN_WIDTH = 3.75


def render_figure_latex(figure: RenderedFigure, study_name: str) -> str:
    kind = "figure*" if figure.width > _MAX_SINGLE_COLUMN_WIDTH else "figure"
    width = rf"\ifdim{figure.width:.2f}in>\linewidth\linewidth\else{figure.width:.2f}in\fi"
    # These are the only characters in a stem that are special to LaTeX.
    name = figure.stem.replace("%", r"\csname @percentchar\endcsname ").replace("~", r"\string~")
    label = format_label("fig", study_name, figure.stem)
    return rf"""% Needs \usepackage{{graphicx}}, and this file's directory in \graphicspath.
\begin{{{kind}}}[tp]\centering
\includegraphics[width={width}]{{{name}.pdf}}
\caption{{{escape_latex(figure.caption)}}}\label{{{label}}}
\end{{{kind}}}
"""
