"""Reading and writing model files, and the migrations from versions 1 and 2."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from kmx.errors import KmxError
from kmx.persistence.model_schema import FORMAT, NATIVE_PREDICTOR, VERSION, ModelDocument


def format_document(document: ModelDocument) -> str:
    """Serialize `document` as JSON with one top-level key per line."""
    lines = (
        f'  "{key}": {json.dumps(value, default=lambda array: np.asarray(array).tolist())}'
        for key, value in document.items()
    )
    return "{\n" + ",\n".join(lines) + "\n}\n"


def read_document(path: Path) -> ModelDocument:
    """Read the UTF-8 model file at `path`, and migrate it to the current version."""
    remedy = "Write one with `kmx cluster FILE --save-model MODEL.json`, and pass it before the data file."
    try:
        document = json.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise KmxError(f"Cannot read the model: {error.strerror or error}.", remedy, path=path) from error
    except ValueError, RecursionError:
        document = None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        problem = f"This is not a kmx model; expected UTF-8 JSON with format '{FORMAT}'."
        raise KmxError(problem, remedy, path=path)
    if (version := document.get("version")) not in range(1, VERSION + 1):
        problem = f"The model has format version {version!r}; expected 1 to {VERSION}."
        raise KmxError(problem, "Upgrade kmx, or save the model again.", path=path)
    with translate_schema_errors(path):
        migrated: Any = document
        for migrate in (_migrate_version_1, _migrate_version_2)[int(document["version"]) - 1 :]:
            migrated = migrate(migrated)
    return migrated


@contextmanager
def translate_schema_errors(path: Path) -> Iterator[None]:
    """Convert the errors that an invalid document raises into a KmxError located at `path`."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"the key {error} is missing or unknown" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise KmxError(f"The model is invalid: {cause}.", "Save it again.", path=path) from error


def _migrate_version_1(document: dict[str, Any]) -> dict[str, Any]:
    """Convert a `document` of release 0.1.0, which has one scaling and the algorithm's arrays at the top level."""
    n_clusters, n_features = len(document["cluster_centers"]), len(document["features"])
    scaling = {"offset_": {"array": document["offset"]}, "factor_": {"array": document["factor"]}}
    return document | {
        "version": 2,
        "descriptions": [""] * n_clusters,
        "levels": [[]] * n_features,
        "missing_codes": [[]] * n_features,
        "reading": {"mixed": False, "missing": None, "decimal": None},
        "fills": {"mean": document["feature_means"]},
        "preparation": [{"step": "zscore", "params": {}, "fitted": scaling}],
        "rule": NATIVE_PREDICTOR,
        "state": document,
        "own_numbers": list(range(n_clusters)),
        "exceptions": {},
        "reach": None,
    }


def _migrate_version_2(document: dict[str, Any]) -> dict[str, Any]:
    """Convert a `document` of release 0.2.0, by giving each key that version 3 added its neutral value."""
    return document | {
        "version": 3,
        "names": [""] * len(document["descriptions"]),
        "agreement": 1.0,
        "splits": [],
        "summary": None,
    }
