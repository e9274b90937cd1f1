"""Encoding a label column as class codes."""

import re
import unicodedata

import numpy as np

from kmx.formatting.phrases import format_count, format_list, quote_text
from kmx.readers.arrow_arrays import Mask, factorize_text
from kmx.readers.options import format_option
from kmx.readers.patterns import PADDING, normalize_cell
from kmx.readers.table import Column
from kmx.records import OUTLIER, Ints

_NOISE_WORDS = ("noise", "outlier", "outliers")


def encode_labels(
    column: Column, row_mask: Mask, notes: list[str], noise_label: object = None
) -> tuple[Ints, tuple[str, ...]]:
    """Return class codes for `row_mask` and sorted class names. Blank, ? and noise get OUTLIER; NA is a class."""
    cells, codes = factorize_text(column.text)
    codes = codes[row_mask]
    counts = np.bincount(codes, minlength=len(cells))
    names = [_normalize_integer(unicodedata.normalize("NFC", cell.strip(PADDING))) for cell in cells]
    missing_marker = "?" if column.text_mask.any() else "nan"
    names = ["" if name == missing_marker else name for name in names]
    variants: dict[str, list[str]] = {}
    for i in np.argsort(-counts, kind="stable"):
        if counts[i] and names[i]:
            variants.setdefault(normalize_cell(names[i]).rstrip(".").casefold(), []).append(names[i])
    # Class names that the file declares are exact, so they are never merged.
    canonical = {
        name: group[0] if column.declared != "categories" and _are_case_variants(group) else name
        for group in variants.values()
        for name in group
    }
    if merged := [
        f"{quote_text(name)} as {quote_text(target)}" for name, target in canonical.items() if name != target
    ]:
        notes.append(f"In {column.title}, read {format_list(merged)}.")
    classes = sorted(set(canonical.values()), key=_compute_sort_key)
    noise_classes = _find_noise_classes(column, classes, noise_label, notes)
    classes = [name for name in classes if name not in noise_classes]
    code_by_class = {name: code for code, name in enumerate(classes)}
    names = [canonical.get(name, "") for name in names]
    for unlabeled in ("", *noise_classes):
        if row_count := sum(count for name, count in zip(names, counts, strict=True) if name == unlabeled):
            value = quote_text(unlabeled) if unlabeled else "a missing value"
            notes.append(f"{format_count(int(row_count), 'row')} with {value} in {column.title} will have no class.")
    return np.array([code_by_class.get(name, OUTLIER) for name in names], np.int64)[codes], tuple(classes)


def _normalize_integer(name: str) -> str:
    """Rewrite a `name` such as 1.0 or NumPy's 1.000000000000000000e+00 as 1."""
    if re.fullmatch(r"-?\d+[.,]0|-?\d\.\d+e\+0\d", name) and float(name.replace(",", ".")).is_integer():
        return name[:-2] if "e" not in name else str(int(float(name)))
    return name


def _find_noise_classes(column: Column, classes: list[str], noise_label: object, notes: list[str]) -> list[str]:
    """Return the `classes` that equal `noise_label` or, if it is None, are a conventional name for noise."""
    if noise_label is not None:
        key = str(noise_label).strip().casefold().removesuffix(".0")
        # Not an error: one setting often applies to many files, of which only some contain noise.
        if not (matches := [name for name in classes if name.casefold() == key]):
            notes.append(f"No row has the noise label {quote_text(str(noise_label))}, so every label is a class.")
        return matches
    # In a binary labeling, such as signal and noise or -1 and 1, both are classes.
    if len(classes) <= 2:
        return []
    if "-1" in classes:
        remedy = format_option("noise_label", -1)
        notes.append(f"Read -1 in {column.title} as a class. If it marks noise, use {remedy}.")
    return [name for name in classes if name.casefold() in _NOISE_WORDS]


def _are_case_variants(names: list[str]) -> bool:
    """Return whether `names` are one word in inconsistent case, unlike letters (A, a) or genotypes (AaBb, AABB)."""
    words = [normalize_cell(name) for name in names]
    return all(
        len(word) > 3 or word.lower() in ("yes", "no") or words[0].rstrip(".") == word.rstrip(".") for word in words
    ) and all(word in (word.lower(), word.upper(), word.title(), word.capitalize()) for word in words)


def _compute_sort_key(name: str) -> tuple[float, str]:
    return (float(name) if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", name) else np.inf), name
