"""The keys of a saved model that give each feature's type and the reshaping of the file."""

import math
from typing import Any, get_args

from kmx.column_types import SECONDS_PER_UNIT, ColumnType, TypeName

_DEFAULTS = {"levels": (), "period": 0, "notation": "", "axis": "", "location": ""}


def dump_column_type(column_type: ColumnType) -> str | dict[str, Any]:
    """Return the name of `column_type`, or an object with the name and the fields that are set."""
    fields = {key: value for key, default in _DEFAULTS.items() if (value := getattr(column_type, key)) != default}
    return {"name": column_type.name, **fields} if fields else column_type.name


def parse_stored_type(stored: Any) -> ColumnType:
    """Invert `dump_column_type`; raise ValueError or TypeError if `stored` is invalid."""
    fields: dict[str, Any] = _DEFAULTS | ({"name": stored} if isinstance(stored, str) else stored)
    column_type = ColumnType(
        fields["name"],
        tuple(map(str, fields["levels"])),
        float(fields["period"]),
        str(fields["notation"]),
        fields["axis"],
        str(fields["location"]),
    )
    notations = {"duration": SECONDS_PER_UNIT, "date": ("", "day first", "month first")}
    if (
        column_type.name not in get_args(TypeName)
        or column_type.notation not in notations.get(column_type.name, ("", "clock", "date"))
        or not 0 <= column_type.period < math.inf
        or (column_type.name == "cyclic" and not column_type.period)
    ):
        raise ValueError(f"{stored!r} is not a column type")
    return column_type
