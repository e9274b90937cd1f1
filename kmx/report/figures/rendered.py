"""A rendered figure. This module does not import matplotlib."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class RenderedFigure:
    stem: str
    caption: str
    files: dict[str, bytes]
    """File content by suffix. HTML pages require `svg`."""

    @property
    def width(self) -> float:
        """The width in inches."""
        return float(re.findall(rb'width="([\d.]+)pt"', self.files["svg"][:1000])[0]) / 72
