"""Convert the `curves_` attribute of a custom clusterer to Curve records."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kmx.errors import KmxError
from kmx.records import Curve

_CURVE_KEYS = {"x", "y", "x_label", "y_label", "chosen_x", "rule", "threshold"}
_REMEDY = 'Map each name to a list of numbers, or to {"x": [...], "y": [...]} of equal lengths.'


def extract_curves(model: Any) -> dict[str, Curve]:
    value = getattr(model, "curves_", {})
    if not isinstance(value, Mapping):
        raise KmxError(f"curves_ must be a mapping; got a {type(value).__name__}.", _REMEDY)
    return {str(name): _parse_curve(str(name), values) for name, values in value.items()}


def _parse_curve(name: str, value: Any) -> Curve:
    fields = value if isinstance(value, Mapping) else {"y": value}
    if unknown := fields.keys() - _CURVE_KEYS:
        problem = f"The curve '{name}' has the unknown key {unknown.pop()!r}."
        raise KmxError(problem, f"Its keys can be: {', '.join(sorted(_CURVE_KEYS))}.")
    invalid_error = KmxError(f"The curve '{name}' is not a 1-D numeric series.", _REMEDY)
    try:
        y = np.array(fields["y"], dtype=float)
        x = np.array(fields.get("x", range(1, len(y) + 1)), dtype=float)
        markers = {key: float(fields[key]) for key in ("chosen_x", "threshold") if fields.get(key) is not None}
    except KeyError, TypeError, ValueError:
        raise invalid_error from None
    if y.ndim != 1 or x.shape != y.shape:
        raise invalid_error
    # An objective often starts at infinity, so non-finite points are dropped.
    is_finite = np.isfinite(x) & np.isfinite(y)
    is_k = name == "k"
    return Curve(
        str(fields.get("x_label", "clusters" if is_k else "iteration")),
        str(fields.get("y_label", "score" if is_k else name)),
        x[is_finite].tolist(),
        y[is_finite].tolist(),
        markers.get("chosen_x"),
        str(fields.get("rule", "")),
        markers.get("threshold"),
    )
