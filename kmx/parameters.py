"""Validation of a dataclass's parameters against the type hints of its fields."""

import dataclasses
from collections.abc import Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import numpy as np
from annotated_types import Ge, Gt, Le, Lt

from kmx.errors import KmxError, suggest_name

PositiveInt = Annotated[int, Ge(1)]
PositiveFloat = Annotated[float, Gt(0)]
Probability = Annotated[float, Ge(0), Le(1)]
Array = np.ndarray | list
RandomStateLike = Annotated[int, Ge(0), Lt(2**32)] | np.random.RandomState | np.random.Generator | None

_BOUND_SYMBOLS = {Ge: "≥", Gt: ">", Le: "≤", Lt: "<"}
_TYPE_NAMES = {int: "an integer", float: "a number", bool: "a boolean", str: "a string", list: "a list"}


@cache
def get_parameter_fields(cls: type) -> dict[str, dataclasses.Field[Any]]:
    """Return the constructor fields of the dataclass `cls` by name."""
    return {field.name: field for field in dataclasses.fields(cls) if field.init}


def describe_type_hint(hint: Any) -> str:
    """Describe the values that `hint` allows, such as `an integer ≥ 1`."""
    origin, args = get_origin(hint), get_args(hint)
    if origin is Annotated:
        bounds = [f"{_BOUND_SYMBOLS[type(bound)]} {dataclasses.astuple(bound)[0]}" for bound in args[1:]]
        return f"{describe_type_hint(args[0])} {' and '.join(bounds)}"
    if origin is Literal:
        return " or ".join(map(repr, args))
    if origin in (Union, UnionType):
        return " or ".join(filter(None, map(describe_type_hint, args)))
    return "null" if hint is NoneType else _TYPE_NAMES.get(origin or hint, "")


@cache
def _build_validator(cls: type, name: str) -> Any:
    # Imported lazily, since a fit with default parameters needs no validation.
    from pydantic import ConfigDict, TypeAdapter

    config = ConfigDict(strict=True, arbitrary_types_allowed=True, allow_inf_nan=False)
    hint: Any = get_parameter_fields(cls)[name].type
    return TypeAdapter(hint, config=config).validator


def find_parameter_error(cls: type, name: str, value: Any) -> KmxError | None:
    """Return the validation error for `value` as the parameter `name` of `cls`, or None if it is valid."""
    fields = get_parameter_fields(cls)
    if name not in fields:
        return KmxError(f"{cls.__name__} has no parameter '{name}'.", suggest_name(name, fields))
    if value is fields[name].default:
        return None
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, np.ndarray | bytes) and (isinstance(value, tuple) or hasattr(value, "__array__")):
        value = np.asarray(value)
    if _build_validator(cls, name).isinstance_python(value):
        return None
    is_quoted_number = isinstance(value, str) and value.strip("+-.0123456789e") == "" != value
    problem = f"{name} must be {describe_type_hint(fields[name].type)}; got {value!r:.60}."
    return KmxError(problem, "Write the number without quotes." if is_quoted_number else "")


def validate_parameters(cls: type, params: Mapping[str, Any]) -> None:
    """Raise KmxError for the first entry of `params` that is not a valid parameter of `cls`."""
    for name, value in params.items():
        if error := find_parameter_error(cls, name, value):
            raise error


def to_integer_seed(random_state: RandomStateLike) -> int:
    """One integer below 2**32 from any kind of `random_state`; None draws from NumPy's global state."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**32))
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int((random_state or np.random).randint(2**32, dtype=np.int64))
    return int(random_state)
