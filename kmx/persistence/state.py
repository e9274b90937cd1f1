"""Conversion between an object's fitted attributes and JSON values, driven by an explicit schema.

A schema maps each stored key to the attribute that holds its value, so renaming an attribute cannot change a format.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

# Squared distances between larger values overflow.
MAX_COORDINATE = 1e140


@dataclass(frozen=True)
class Value:
    """An attribute that is a JSON value. `parse` converts the stored value and raises on a wrong type."""

    attribute: str
    parse: Callable[[Any], Any]


@dataclass(frozen=True)
class Array:
    """An attribute that is an ndarray."""

    attribute: str
    dimensions: tuple[str, ...] | None
    """A name for each axis. Axes with the same name have the same length; None accepts any shape."""
    dtype: type = float
    max_magnitude: float = float(np.finfo(float).max)
    is_tagged: bool = False
    """Whether it is stored as `{"array": values}`."""


@dataclass(frozen=True)
class Nested:
    """An attribute that is an object with a schema of its own."""

    attribute: str
    schema: Schema


type Schema = Mapping[str, Value | Array | Nested]


def make_list_parser[T](parse: Callable[[Any], T]) -> Callable[[Any], list[T]]:
    """Return a function that applies `parse` to each item of a list."""
    return lambda items: [parse(item) for item in items]


def dump_state(source: Any, schema: Schema) -> dict[str, Any]:
    """Return the attributes of `source` that `schema` lists, as JSON values under their stored keys."""
    stored = {}
    for key, field in schema.items():
        value = getattr(source, field.attribute)
        if isinstance(field, Nested):
            value = dump_state(value, field.schema)
        elif isinstance(field, Array):
            value = {"array": value.tolist()} if field.is_tagged else value.tolist()
        stored[key] = value
    return stored


def restore_state(target: Any, schema: Schema, stored: Mapping[str, Any], **lengths: int) -> None:
    """Set the attributes of `target` from `stored`. `lengths` fixes the length of axes by name.

    Kernels do not check bounds, so invalid state raises here: KeyError, TypeError, ValueError or OverflowError.
    """
    for key, field in schema.items():
        if isinstance(field, Nested):
            restore_state(getattr(target, field.attribute), field.schema, stored[key])
        elif isinstance(field, Array):
            setattr(target, field.attribute, parse_array(key, field, stored[key], lengths))
        else:
            setattr(target, field.attribute, field.parse(stored[key]))


def load_state(schema: Schema, stored: Mapping[str, Any], **lengths: int) -> dict[str, Any]:
    """Return the values in `stored` by attribute name, validated as in `restore_state`."""
    attributes = SimpleNamespace()
    restore_state(attributes, schema, stored, **lengths)
    return vars(attributes)


def parse_array(key: str, field: Array, stored: Any, lengths: dict[str, int]) -> np.ndarray:
    """Validate `stored` against `field`, and add the lengths of its axes to `lengths`."""
    array = np.array(stored["array"] if field.is_tagged else stored, float)
    if field.dimensions is not None:
        for name, length in zip(field.dimensions, array.shape, strict=False):
            lengths.setdefault(name, length)
        if array.shape != tuple(map(lengths.get, field.dimensions)) or not array.size:
            expected = ", ".join(f"{lengths[name]} {name}" if lengths.get(name) else name for name in field.dimensions)
            raise ValueError(f"'{key}' has shape {array.shape}; expected ({expected})")
    if not (abs(array) <= field.max_magnitude).all():
        raise ValueError(f"'{key}' has a value that is not finite or exceeds {field.max_magnitude:.2g}")
    return array.astype(field.dtype, copy=False)
