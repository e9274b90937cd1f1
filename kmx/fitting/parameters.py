"""Inspect and validate the constructor parameters of a class without calling user code."""

import inspect
import re
import warnings
from annotationlib import Format
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from kmx.errors import KmxError, suggest_name
from kmx.parameters import find_parameter_error

_SEED_NAMES = ("random_state", "seed", "random_seed", "rand_seed", "rng_seed", "rng")
# Such as randomState, seed_value and init_seed, but not seeds, n_seed or seed_points.
_SEED_PATTERN = re.compile(r"(?!n_|num|max|min)\w*seed(_?(val|value|num|number))?|(rand|random|rng)_?state", re.I)


def get_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature of a user's `function`, whose annotations may name what it never imports."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


@cache
def _inspect_constructor(cls: type) -> tuple[dict[str, inspect.Parameter], bool]:
    """Return the named constructor parameters of `cls`, and whether it accepts arbitrary keywords."""
    named, accepts_kwargs = _inspect_initializers(cls)
    if named and not accepts_kwargs:
        return named, False
    # `__signature__`, a metaclass or `__new__` may declare parameters that `__init__` does not, as pydantic does.
    try:
        declared = get_signature(cls).parameters.values()
    except TypeError, ValueError:
        return named, accepts_kwargs
    keywords = {p.name: p for p in declared if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    is_open = any(p.kind == p.VAR_KEYWORD for p in declared)
    if keywords and not is_open:
        return keywords, False
    accepts_kwargs = accepts_kwargs or (is_open and bool(keywords))
    # `**kwargs` may also override annotated class attributes.
    attributes = _list_annotated_attributes(cls) if accepts_kwargs else {}
    return attributes | keywords | named, accepts_kwargs


def _list_annotated_attributes(cls: type) -> dict[str, inspect.Parameter]:
    """Return the public annotated class attributes of `cls` whose value is a number, as keyword parameters."""
    names = [name for base in cls.__mro__ for name in inspect.get_annotations(base, format=Format.FORWARDREF)]
    return {
        name: inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=value)
        for name in names
        if name == name.strip("_") and isinstance(value := getattr(cls, name, None), int | float)
    }


def _inspect_initializers(cls: type) -> tuple[dict[str, inspect.Parameter], bool]:
    """Return the named parameters of the `__init__` chain of `cls`, and whether it accepts arbitrary keywords."""
    named: dict[str, inspect.Parameter] = {}
    # `**kwargs` is assumed to be forwarded to the base class.
    constructors = [base for base in cls.__mro__[:-1] if "__init__" in vars(base)]
    for base in constructors:
        try:
            parameters = list(get_signature(vars(base)["__init__"]).parameters.values())[1:]
        except TypeError, ValueError:
            break
        for parameter in parameters:
            if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                inherited = base is not constructors[0] and parameter.default is parameter.empty
                named.setdefault(parameter.name, parameter.replace(default=...) if inherited else parameter)
        if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters):
            return named, False
    return named, bool(constructors)


def get_parameter_names(cls: type) -> list[str]:
    """Return the constructor parameter names of `cls`, including the seed."""
    return list(_inspect_constructor(cls)[0])


def get_default(cls: type, name: str) -> Any:
    """Return the default of the parameter `name` of `cls`, or `Parameter.empty`."""
    return _inspect_constructor(cls)[0][name].default


@cache
def get_seed_names(cls: type) -> tuple[str, ...]:
    """Return the seed parameter of `cls`, or the three most common seed names if it accepts `**kwargs`."""
    named, accepts_kwargs = _inspect_constructor(cls)
    return tuple(name for name in _SEED_NAMES if name in named)[:1] or _SEED_NAMES[: 3 if accepts_kwargs else 0]


@cache
def get_nonstandard_seed_names(function: Callable[..., Any]) -> tuple[str, ...]:
    """Return the parameters of `function` whose name matches `_SEED_PATTERN` and whose default is None or an int."""
    try:
        is_class = isinstance(function, type)
        parameters = _inspect_constructor(function)[0] if is_class else get_signature(function).parameters
    except TypeError, ValueError:
        # A compiled method may have no signature.
        return ()
    matches = (parameter for name, parameter in parameters.items() if _SEED_PATTERN.fullmatch(name))
    return tuple(match.name for match in matches if match.default is None or type(match.default) is int)


def is_stochastic(cls: type) -> bool:
    """Return False if `cls` sets `uses_seed = False`, or is a kmx or scikit-learn class without a seed parameter."""
    if cls.__module__.startswith(("sklearn.", "kmx.")):
        return bool(get_seed_names(cls))
    return getattr(cls, "uses_seed", True) is not False


@cache
def get_scalar_defaults(cls: type) -> dict[str, Any]:
    """Return the constructor defaults of `cls` that are numbers, strings or None."""
    parameters = _inspect_constructor(cls)[0].values()
    return {p.name: p.default for p in parameters if isinstance(p.default, int | float | str | None)}


def validate_parameters(cls: type, params: Mapping[str, Any]) -> list[tuple[str, KmxError]]:
    """Return (name, error) for each parameter of `cls` that is unknown, invalid or missing in `params`."""
    (named, accepts_kwargs), seeds = _inspect_constructor(cls), get_seed_names(cls)
    errors = []
    for name, value in params.items():
        error: KmxError | None = None
        if name in seeds:
            remedy = "Remove it, and list its values under `seeds`."
            error = KmxError(f"{name} is set for each run.", remedy)
        elif cls.__module__.startswith("kmx."):
            error = find_parameter_error(cls, name, value)
        elif name not in named and not accepts_kwargs:
            remedy = suggest_name(name, [other for other in named if other not in seeds]) or "It takes none."
            error = KmxError(f"{cls.__name__} has no parameter '{name}'.", remedy)
        elif cls.__module__.startswith("sklearn."):
            error = _validate_sklearn_parameter(cls, name, value)
        if error:
            errors.append((name, error))
    for name, parameter in named.items():
        if parameter.default is parameter.empty and name not in params and name not in seeds:
            problem = f"{cls.__name__} needs the parameter '{name}'."
            errors.append((name, KmxError(problem, "Add it under `params`.")))
    return errors


def _validate_sklearn_parameter(cls: type, name: str, value: Any) -> KmxError | None:
    """Validate `value` by calling `fit(None)`: scikit-learn estimators check their parameters before their input."""
    try:
        with warnings.catch_warnings(action="ignore"):
            cls(**{name: value}).fit(None)
    except Exception as error:
        if f"'{name}' parameter" in str(error):
            return KmxError(str(error))
    return None
