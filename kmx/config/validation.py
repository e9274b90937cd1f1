"""Collect the validation errors of a config, so that all are reported together with their line numbers."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from kmx.config.document import Document, KeyPath
from kmx.errors import KmxError, ValidationErrors, suggest_name

MAX_REPORTED_ERRORS = 50
_PYDANTIC_REPLACEMENTS = {
    "a valid dictionary": "a mapping such as {key: value}",
    "a valid list": "a list such as [a, b]",
    "a valid string": "a string",
    "a valid integer": "an integer",
    "a valid number": "a number",
    "a valid boolean": "true or false",
    " after validation": "",
}
_KEY_SYNONYMS = {
    "runs": "seeds",
    "repeats": "seeds",
    "trials": "seeds",
    "caption": "title",
    "labels": "labels_file",
    "start": "from",
    "stop": "to",
    "end": "to",
    "num": "count",
}


def _suggest_key(key: Any, valid_keys: list[str]) -> str:
    if "defaults" in valid_keys and key in ("scale", "missing", "label", "noise_label"):
        return f"It belongs to a data set; to set it for all of them, write defaults: {{{key}: ...}}."
    has_params = "params" in valid_keys and "loader" not in valid_keys
    return suggest_name(key, valid_keys, _KEY_SYNONYMS) + (" Parameters go under 'params'." if has_params else "")


def _format_constraint(error: ErrorDetails) -> str:
    text = error["msg"].partition(" should ")[2] or error["msg"]
    for phrase, replacement in _PYDANTIC_REPLACEMENTS.items():
        text = text.replace(phrase, replacement)
    return text


class ErrorCollector:
    """The distinct validation errors found so far in one document."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._errors: dict[str, tuple[int, KmxError]] = {}

    def __len__(self) -> int:
        return len(self._errors)

    def add(self, key_path: KeyPath, problem: str, remedy: str = "") -> None:
        self.add_error(key_path, KmxError(problem, remedy))

    def add_error(self, key_path: KeyPath, error: KmxError) -> None:
        """Record `error` with the location of `key_path` prepended to its own."""
        location = ": ".join(filter(None, [self._document.format_location(key_path), error.location]))
        error = KmxError(error.problem, error.remedy, location, error.path)
        self._errors[str(error)] = (self._document.get_line_number(key_path), error)

    @contextmanager
    def capture_error(self, key_path: KeyPath) -> Iterator[None]:
        """Suppress a KmxError raised in the block, and record it at `key_path`."""
        try:
            yield
        except KmxError as error:
            self.add_error(key_path, error)

    def validate_names(self, key_path: KeyPath, kind: str, names: Iterable[str] | None, valid: Collection[str]) -> None:
        """Record an error at `key_path` for each of `names` that is not in `valid`."""
        for name in names or ():
            if name not in valid:
                # Fuzzy matching is slow, and only the first errors are reported.
                remedy = suggest_name(name, valid) if len(self) < 2 * MAX_REPORTED_ERRORS else ""
                self.add(key_path, f"The study has no {kind} '{name}'.", remedy)

    def validate_section[Model: BaseModel](
        self, model: type[Model], values: Any, key_path: KeyPath, extra_keys: Iterable[str] = ()
    ) -> Model | None:
        """Return `values` as a `model` without the invalid keys, or None if a required key is invalid.

        `extra_keys` are accepted and left for the caller to validate.
        """
        valid_keys = [*(field.alias or name for name, field in model.model_fields.items()), *extra_keys]
        if not isinstance(values, dict):
            received = "no value" if values is None else f"{values!r:.40}"
            self.add(key_path, f"Expected a mapping; got {received}.", f"The keys are: {', '.join(valid_keys)}.")
            return None
        values = {key: value for key, value in values.items() if key not in extra_keys}
        try:
            return model.model_validate(values)
        except ValidationError as failure:
            errors_by_key: dict[Any, list[ErrorDetails]] = {}
            for error in failure.errors():
                errors_by_key.setdefault(error["loc"][0], []).append(error)
        for key, errors in errors_by_key.items():
            self._add_pydantic_errors(key_path, key, errors, valid_keys)
        try:
            return model.model_validate({key: value for key, value in values.items() if key not in errors_by_key})
        except ValidationError:
            return None

    def _add_pydantic_errors(self, key_path: KeyPath, key: Any, errors: list[ErrorDetails], keys: list[str]) -> None:
        if errors[0]["type"] in ("extra_forbidden", "invalid_key"):
            self.add((*key_path, key), f"Unknown key '{key}'.", _suggest_key(key, keys))
        elif errors[0]["type"] == "missing":
            self.add(key_path, f"The required key '{key}' is missing.", "Add it.")
        else:
            # A union fails once per member; a member that passed the type check is the intended one.
            relevant = [error for error in errors if not error["type"].endswith("_type")] or errors
            deepest = max(relevant, key=lambda error: len(error["loc"]))
            expected = dict.fromkeys(_format_constraint(e) for e in relevant if e["input"] is deepest["input"])
            problem = f"Invalid value {deepest['input']!r:.60} in '{key}'."
            self.add((*key_path, *deepest["loc"]), problem, f"It must {' or '.join(expected)}.")

    def build_exception(self) -> ValidationErrors:
        """Combine the recorded errors, sorted by line number."""
        errors = [error for _, error in sorted(self._errors.values(), key=lambda item: item[0])]
        if len(errors) > MAX_REPORTED_ERRORS:
            errors[MAX_REPORTED_ERRORS:] = [KmxError(f"... and {len(errors) - MAX_REPORTED_ERRORS} more errors.")]
        return ValidationErrors(errors)
