"""Import the class or function that a CallableReference refers to, and validate its interface."""

import io
import pickle
import sys
import traceback
import warnings
from collections.abc import Callable, Collection, Mapping
from contextlib import redirect_stderr, redirect_stdout
from functools import cache, wraps
from importlib import import_module
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from kmx.algorithms import load_algorithm_class
from kmx.errors import KmxError, suggest_name
from kmx.fitting.parameters import get_signature
from kmx.fitting.references import LIVE_OBJECTS, PickledReference, PrecomputedLabels, is_builtin, is_builtin_step
from kmx.fitting.sklearn_aliases import SKLEARN_ALIASES
from kmx.fitting.user_files import FileReference, activate_imports, get_import_state, is_library_path
from kmx.preprocessing import get_transformer_class
from kmx.records import CallableReference

_METRIC_ROLES = {
    "X": "X",
    "labels": "labels",
    "labels_pred": "labels",
    "y_pred": "labels",
    "truth": "truth",
    "labels_true": "truth",
    "y_true": "truth",
    "centers": "centers",
    "centres": "centers",
    "cluster_centers": "centers",
}


def _list_user_frames(error: BaseException) -> list[tuple[str, int]]:
    """Return (file name, line) for each frame of user code in the traceback of `error`."""
    frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    return [(Path(file).name, line) for file, line in frames if not (file[:1] == "<" or is_library_path(file))]


def format_exception(error: BaseException) -> str:
    """Format `error` on one line with its innermost user frame. A KmxError's `path` is reduced to its file name."""
    frames = _list_user_frames(error)
    text = error.format_message(redact_path=True) if isinstance(error, KmxError) else str(error)
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        frames.append((Path(error.filename).name, error.lineno))
        text = error.msg
    text = " ".join(text.split()).encode(errors="backslashreplace").decode()
    if not isinstance(error, KmxError):
        text = f"{type(error).__name__}: {text}" if text else type(error).__name__
    return "{} ({}, line {})".format(text, *frames[-1]) if frames else text


def _import_longest_prefix(parts: list[str]) -> tuple[Any, list[str]]:
    """Import the longest module prefix of `parts`. Return the module and the remaining attribute names."""
    if find_spec(parts[0]) is None:
        remedy = suggest_name(parts[0], ["sklearn"]) if parts[0].startswith(("sk", "sci")) else ""
        raise KmxError(f"The package '{parts[0]}' is not installed.", remedy or "Install it in kmx's environment.")
    module = import_module(parts[0])
    for depth in range(1, len(parts) - 1):
        name = ".".join(parts[: depth + 1])
        if not hasattr(module, "__path__") or find_spec(name) is None:
            return module, parts[depth:]
        module = import_module(name)
    return module, parts[-1:]


def _import_file(code: FileReference) -> ModuleType:
    if "." in code.module or code.path.stem == "__init__":
        return import_module(code.module)
    # Imported by path, since the module name may not be an identifier or may already be in use.
    spec = spec_from_file_location(code.module, get_import_state(code).path)
    assert spec and spec.loader
    module = module_from_spec(spec)
    sys.modules.setdefault(code.module, module)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        if sys.modules.get(code.module) is module:
            del sys.modules[code.module]
        raise
    return module


@cache
def _import_module_of(code: CallableReference) -> tuple[Any, list[str]]:
    """Import the module of `code`. Return it and the attribute names that lead to the referenced object."""
    with (
        activate_imports(code),
        redirect_stdout(io.StringIO()),
        redirect_stderr(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        if isinstance(code, FileReference):
            return _import_file(code), code.name.split(".")
        if isinstance(code, PickledReference):
            return LIVE_OBJECTS.get(code) or pickle.loads(code.source or b""), []
        return _import_longest_prefix(code.use.split("."))


def _load_object(code: CallableReference, is_valid: Callable[[Any], bool], kind: str, remedy: str) -> Any:
    """Import the object that `code` refers to, without calling it. Raise KmxError unless it passes `is_valid`."""
    type_error = KmxError(f"'{code.use}' is not {kind}.", remedy)
    if type(code) is CallableReference and code.use.partition(".")[0] in sys.stdlib_module_names:
        raise type_error
    try:
        target, names = _import_module_of(code)
        for name in names:
            if not hasattr(target, name):
                public = [other for other in dir(target) if not other.startswith("_")]
                usable = [other for other in public if is_valid(vars(target).get(other))]
                raise KmxError(f"There is no '{name}' in '{code.use}'.", suggest_name(name, usable or public))
            target = getattr(target, name)
    except (Exception, SystemExit) as error:
        if isinstance(error, KmxError) and not _list_user_frames(error):
            raise
        raise KmxError(f"Loading '{code.use}' failed: {format_exception(error)}") from None
    if not is_valid(target):
        raise type_error
    return target


def _is_clusterer(candidate: Any) -> bool:
    if not isinstance(candidate, type):
        return False
    if hasattr(candidate, "fit_predict"):
        return True
    if not callable(getattr(candidate, "fit", None)):
        return False
    # scikit-learn's clusterers all have fit_predict; its classifiers and scalers have only fit.
    if candidate.__module__.startswith("sklearn."):
        return False
    try:
        get_signature(candidate.fit).bind(None, None)  # type: ignore[attr-defined]
    except TypeError, ValueError:
        return False
    return True


@cache
def load_clusterer(code: CallableReference) -> Any:
    """Return the class that `code` refers to. Raise KmxError unless it has a clusterer's methods."""
    if is_builtin(code):
        return load_algorithm_class(code.use)
    if isinstance(code, PrecomputedLabels):
        return PrecomputedLabels
    if type(code) is CallableReference and code.use in SKLEARN_ALIASES:
        code = CallableReference(SKLEARN_ALIASES[code.use].path)
    remedy = "Name a class with fit_predict(X), or with fit(X) and then labels_ or predict(X)."
    return _load_object(code, _is_clusterer, "a clusterer", remedy)


@cache
def load_step(code: CallableReference) -> Any:
    """Return the class that `code` refers to. Raise KmxError unless it has a transformer's methods."""

    def is_transformer(candidate: Any) -> bool:
        has_both = hasattr(candidate, "fit") and hasattr(candidate, "transform")
        return isinstance(candidate, type) and (has_both or hasattr(candidate, "fit_transform"))

    if is_builtin_step(code):
        return get_transformer_class(code.use)
    remedy = "Name a class with fit_transform(X), or with fit(X) and transform(X)."
    return _load_object(code, is_transformer, "a transformer", remedy)


def load_function(code: CallableReference) -> Callable[..., Any]:
    """Return the function that `code` refers to, wrapped so that it can import sibling modules when called."""
    function = _load_object(code, callable, "a function", "Name a function, as in mine.py:load.")

    @wraps(function)
    def call_with_imports(*args: Any, **keywords: Any) -> Any:
        with activate_imports(code):
            return function(*args, **keywords)

    return call_with_imports


def map_metric_arguments(function: Callable[..., Any], bound_params: Collection[str] = ()) -> dict[str, str]:
    """Map each parameter of `function` not in `bound_params` to its role; empty for a non-metric."""
    try:
        parameters = get_signature(function).parameters.values()
    except TypeError, ValueError:
        return {}
    roles: dict[str, str] = {}
    for parameter in (p for p in parameters if p.name not in bound_params):
        role = _METRIC_ROLES.get(parameter.name)
        optional = parameter.default is not parameter.empty
        if role and role not in roles.values() and parameter.kind != parameter.POSITIONAL_ONLY:
            roles[parameter.name] = role
        elif not optional and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            return {}
    return roles if {"labels", "centers"} & {*roles.values()} else {}


def load_metric(code: CallableReference, bound_params: Collection[str] = ()) -> Callable[..., float]:
    """Return the function that `code` refers to. Raise KmxError unless it is a metric once `bound_params` are bound."""
    remedy = "Name a function that takes `labels`, and any of `X`, `truth` and `centers`. Put others in `params`."

    def is_metric(candidate: Any) -> bool:
        is_function = callable(candidate) and not isinstance(candidate, type)
        return is_function and bool(map_metric_arguments(candidate, bound_params))

    return _load_object(code, is_metric, "a metric", remedy)


def metric_requires_labels_true(code: CallableReference, params: Mapping[str, Any] | None = None) -> bool:
    """Return whether the custom metric `code` takes the true labels. Raise KmxError if it rejects `params`."""
    function = load_metric(code, bound_params := params or {})
    try:
        get_signature(function).bind_partial(**bound_params)
    except TypeError as error:
        raise KmxError(f"'{code.use}' {error}.", "Check its `params`.") from None
    return "truth" in map_metric_arguments(function, bound_params).values()
