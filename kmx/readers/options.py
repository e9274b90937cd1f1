"""Reader options, set on the command line or in a config."""

import json
import re
import shlex
from dataclasses import dataclass
from typing import Any, Literal

ColumnKey = str | int
"""A case-insensitive column name, or a one-based position (-1 is the last)."""
ColumnKeys = ColumnKey | list[ColumnKey] | None


@dataclass(frozen=True)
class FileOptions:
    """Overrides for the reader. An option that is None is inferred from the file."""

    label: ColumnKey | None = None
    """The column of true classes; `none` for no such column."""
    id: ColumnKeys = None
    """Identifier columns; `none` disables their detection."""
    features: ColumnKeys = None
    """The only columns to cluster on."""
    ignore: ColumnKeys = None
    """Columns to exclude."""
    type: dict[ColumnKey, str] | list[str] | str | None = None
    """The type of columns, as a mapping or as COLUMN=TYPE."""
    embedding_model: str | None = None
    """The model that embeds columns of type text: a name on the Hugging Face Hub, or a directory."""
    transpose: bool | None = None
    """Whether the file's columns are the samples."""
    group_by: ColumnKey | None = None
    """The column that has one value for each sample, in a long table or a log of events."""
    missing: Literal["stop", "drop", "mean", "median", "error"] | None = None
    """The policy for missing and non-numeric feature values. `error` is an alias of `stop`."""
    missing_codes: str | float | list[str | float] | None = None
    """Numbers that encode a missing value, such as -99; `none` disables their detection."""
    header: bool | int | None = None
    """The line number of the header; 0 or false for none."""
    delimiter: str | None = None
    """One character, `tab` or `space`."""
    decimal: Literal[".", ",", "point", "comma"] | None = None
    encoding: str | None = None
    sheet: str | int | None = None
    """A workbook's sheet, by name or one-based position."""
    noise_label: str | int | float | None = None
    """The label that marks noise, such as -1 or 0."""


def convert_to_list(value: Any) -> list[Any]:
    """Convert an option's `value`, which is None, a scalar or a list, to a list."""
    return value if isinstance(value, list) else [] if value is None else [value]


def format_option(key: str, value: object) -> str:
    """Format `key` and `value` as a command-line option and as a config setting, for a remedy."""
    text = str(value)
    yaml_text = text if re.fullmatch(r"[\w.-]+( [\w.-]+)*", text) else json.dumps(text, ensure_ascii=False)
    return f"--{key.replace('_', '-')} {shlex.quote(text)} (config: `{key}: {yaml_text}`)"


def format_type_option(column_name: str, type_text: str) -> str:
    """Format the option that gives the column `column_name` the type `type_text`, for a remedy."""
    return format_option("type", f"{column_name}={type_text}")


def list_text_keys(options: FileOptions) -> list[str]:
    """Return the column keys to which `options.type` gives the type text, before there is a table to resolve them."""
    if isinstance(options.type, dict):
        pairs = list(options.type.items())
    else:
        pairs = [str(setting).rpartition("=")[::2] for setting in convert_to_list(options.type)]
    return [str(key).strip() for key, type_text in pairs if str(type_text).strip().lower() == "text"]
