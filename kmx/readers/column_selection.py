"""Resolving the columns that `FileOptions` names."""

from collections.abc import Iterator, Mapping

from kmx.column_types import ColumnType, parse_column_type
from kmx.errors import KmxError
from kmx.formatting.phrases import quote_text
from kmx.readers.options import ColumnKeys, FileOptions, convert_to_list
from kmx.readers.table import Column, Table


def is_disabled(table: Table, keys: ColumnKeys) -> bool:
    """Return whether `keys` is [] or "none", and `table` has no column named none."""
    names = [str(key).lower() for key in convert_to_list(keys)]
    return keys is not None and names in ([], ["none"]) and not table.find_columns("none")


def iterate_column_keys(table: Table, options: FileOptions, role: str) -> Iterator[str]:
    """Yield each name or position in the option `role`, splitting comma-separated lists."""
    keys = getattr(options, role)
    for key in [] if is_disabled(table, keys) else convert_to_list(keys):
        is_list = role != "label" and "," in str(key) and not table.find_columns(str(key))
        yield from (name.strip() for name in (str(key).split(",") if is_list else [str(key)]))


def resolve_explicit_roles(table: Table, options: FileOptions) -> dict[Column, str]:
    """Map each column that `options` selects to the name of the option that selects it."""
    roles: dict[Column, str] = {}
    for role in ("label", "id", "ignore", "features"):
        for column in map(table.get_column, iterate_column_keys(table, options, role)):
            if roles.setdefault(column, role) != role:
                problem = f"{quote_text(column.name)} is selected by both {roles[column]} and {role}."
                raise KmxError(problem, "Keep one of the two.", table.source)
    return roles


def split_type_settings(table: Table, options: FileOptions) -> dict[str, str]:
    """Return the text of the type that `options.type` gives to each column name or position."""
    if isinstance(options.type, Mapping):
        settings = [(str(key), str(text)) for key, text in options.type.items()]
    else:
        settings = [_split_setting(table, str(setting)) for setting in convert_to_list(options.type)]
    texts: dict[str, str] = {}
    for key, text in settings:
        is_list = "," in key and not table.find_columns(key)
        texts |= dict.fromkeys([name.strip() for name in key.split(",")] if is_list else [key.strip()], text)
    return texts


def _split_setting(table: Table, setting: str) -> tuple[str, str]:
    """Split `setting` at an equals sign. Both a column's name and a level, such as <=5, may contain others."""
    indices = [index for index, character in enumerate(setting) if character == "="]
    if not indices:
        raise KmxError(f"type expects COLUMN=TYPE, such as hour=cyclic:24; got {quote_text(setting)}.")
    index = next((index for index in indices if table.find_columns(setting[:index])), indices[0])
    return setting[:index], setting[index + 1 :]


def resolve_requested_types(table: Table, options: FileOptions) -> dict[Column, ColumnType]:
    """Map each column that `options.type` names to its type."""
    return {table.get_column(key): parse_column_type(text) for key, text in split_type_settings(table, options).items()}
