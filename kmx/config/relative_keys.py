"""Parameter keys that are relative to a data set's scale, such as `eps/neighbor_distance`."""

import re

from kmx.errors import KmxError, suggest_name

NEIGHBOR_RANK = 4
SCALE_DESCRIPTIONS = {
    "neighbor_distance": f"the median distance from a row to its {NEIGHBOR_RANK}th nearest distinct row",
    "median_distance": "the median distance between distinct rows",
    "squared_distance": "the median squared distance between distinct rows",
}

_RELATIVE_KEY = re.compile(r"(.*?)\s*([/*])\s*(.*)", re.DOTALL)


def split_key(key: str) -> tuple[str, str, str]:
    """Return the parameter, operator and scale name of `key`. The last two are empty for a plain parameter."""
    match = _RELATIVE_KEY.fullmatch(key)
    return (match[1], match[2], match[3]) if match else (key, "", "")


def get_parameter_name(key: str) -> str:
    return split_key(key)[0]


def validate_relative_key(key: str, values: list[object]) -> None:
    """Raise KmxError if `key` has an operator, and its scale is unknown or one of `values` is not a number."""
    _, operator, scale_name = split_key(key)
    if operator and scale_name not in SCALE_DESCRIPTIONS:
        raise KmxError(f"'{key}' names an unknown scale.", suggest_name(scale_name, SCALE_DESCRIPTIONS))
    if operator and not all(type(value) in (int, float) for value in values):
        raise KmxError(f"The values of '{key}' must be numbers.", f"For other values, use '{get_parameter_name(key)}'.")


def convert_to_absolute(value: float, operator: str, scale: float) -> float:
    """Solve `parameter <operator> scale == value`, to four significant digits so that processors agree."""
    return float(f"{value * scale if operator == '/' else value / scale:.4g}")
