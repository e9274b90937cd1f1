"""Number formatting, best-value ranking and footnote lettering for table cells."""

from collections.abc import Mapping, Sequence
from itertools import count, product
from string import ascii_lowercase

from kmx.records import MetricDirection


class Footnotes:
    """Assigns a letter to each distinct warning in a table."""

    def __init__(self) -> None:
        self._letters: dict[str, str] = {}
        self._unused_letters = ("".join(word) for n in count(1) for word in product(ascii_lowercase, repeat=n))

    def assign_letters(self, warnings: Mapping[str, str]) -> str:
        if not warnings:
            return ""
        texts = [text.rstrip(".") + (f" ({fraction})." if fraction else ".") for text, fraction in warnings.items()]
        for text in texts:
            if text not in self._letters:
                self._letters[text] = next(self._unused_letters)
        return ",".join(sorted(self._letters[text] for text in texts))

    @property
    def texts(self) -> dict[str, str]:
        return {letter: text for text, letter in self._letters.items()}


def format_number(value: float, digits: int, scale: float) -> str:
    """Format `value` with `digits` decimals, in scientific notation if `scale` is too large or small for them."""
    if digits and value and (scale >= 1e10 or 1e-30 < scale < 10.0**-digits):
        return f"{value:.{max(digits, 2)}e}"
    return f"{value:z.{digits}f}"


def format_p_value(p: float, prefix: str = "") -> str:
    """Format `p` as `0.032` or `<0.001`; with `prefix`, as `p = 0.032` or `p < 0.001`."""
    if p < 0.001:
        return f"{prefix}< 0.001" if prefix else "<0.001"
    return f"{prefix}= {p:.3f}" if prefix else f"{p:.3f}"


def merge_rounding_ties(
    texts: Sequence[str], values: Sequence[float | None], rounding_errors: Sequence[float], better: MetricDirection
) -> list[str]:
    """Return `texts` with each quoted value, and all that round to it, replaced by the best among them."""
    merged = list(texts)
    for quoted, text, error in zip(values, texts, rounding_errors, strict=True):
        if error and text and quoted is not None:
            tied = [
                j for j, value in enumerate(values) if texts[j] and value is not None and abs(value - quoted) <= error
            ]
            best = (min if better == "lower" else max)((merged[j] for j in tied), key=float)
            merged = [best if j in tied else other for j, other in enumerate(merged)]
    return merged


def rank_best_values(texts: Sequence[str], better: MetricDirection, *, mark_second: bool) -> list[int]:
    """Return 1 for the best of `texts`, 2 for the second best if `mark_second`, else 0. Equal texts tie."""
    values = [float(text) if text else None for text in texts]
    defined_values = [value for value in values if value is not None]
    if better is None or len(defined_values) < 2:
        return [0] * len(texts)
    # A tie for first rank leaves no second rank.
    top = sorted(defined_values, reverse=better == "higher")[: 2 if mark_second and len(defined_values) > 2 else 1]
    return [top.index(value) + 1 if value is not None and value in top else 0 for value in values]
