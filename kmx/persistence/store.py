"""Schema of the run store, format 1: its SQL tables and the encoding of a fit.

The stored keys are literals here, so renaming a field of `Outcome`, `Diagnostics` or `Curve` cannot change them.
"""

import json
import sqlite3
import zlib
from typing import Any

import numpy as np

from kmx.records import Curve, Diagnostics, Outcome

FORMAT_VERSION = 1

_CREATE_TABLES = f"""
BEGIN;
CREATE TABLE fits (
    key TEXT, seed INTEGER, labels BLOB, label_bytes INTEGER, centers BLOB, center_columns INTEGER,
    iterations INTEGER, converged INTEGER, seconds REAL, diagnostics TEXT, scores TEXT,
    PRIMARY KEY (key, seed)
);
CREATE TABLE entries (dataset TEXT, algorithm TEXT, params TEXT, key TEXT, seeds TEXT);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
# Stores of 0.1.0 lack this table. That release ignores it, so adding it needs no new format version.
_ADD_INPUTS = "CREATE TABLE IF NOT EXISTS inputs (code TEXT, number INTEGER, digests TEXT, PRIMARY KEY (code, number))"
_EMPTY_DIAGNOSTICS = Diagnostics()


def read_format_version(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def migrate_store(database: sqlite3.Connection) -> None:
    """Create the tables that an empty or older `database` lacks. One of an unknown format is left unchanged."""
    if read_format_version(database) == 0 and not database.execute("SELECT 1 FROM sqlite_master").fetchone():
        database.executescript(_CREATE_TABLES)
    if read_format_version(database) == FORMAT_VERSION:
        database.execute(_ADD_INPUTS)


def encode_fit(key: str, seed: int, outcome: Outcome) -> tuple[object, ...]:
    """Return the row of the `fits` table that stores `outcome` under `key` and `seed`."""
    labels, centers = outcome.labels, outcome.centers
    assert labels is not None
    return (
        key,
        seed,
        zlib.compress(labels.astype(f"<i{labels.itemsize}", copy=False).tobytes(), 1),
        labels.itemsize,
        None if centers is None else centers.astype("<f8", copy=False).tobytes(),
        None if centers is None else centers.shape[1],
        outcome.iterations,
        outcome.converged,
        outcome.seconds,
        None if outcome.diagnostics == _EMPTY_DIAGNOSTICS else _encode_diagnostics(outcome.diagnostics),
        json.dumps(outcome.scores),
    )


def decode_fit(row: sqlite3.Row) -> Outcome:
    """Return the outcome stored in a `row` of the `fits` table."""
    column_count = row["center_columns"]
    return Outcome(
        "ok",
        labels=np.frombuffer(zlib.decompress(row["labels"]), f"<i{row['label_bytes']}").copy(),
        centers=np.frombuffer(row["centers"], "<f8").reshape(-1, column_count).copy() if column_count else None,
        iterations=row["iterations"],
        converged=None if row["converged"] is None else bool(row["converged"]),
        seconds=row["seconds"],
        diagnostics=_decode_diagnostics(row["diagnostics"]) if row["diagnostics"] else _EMPTY_DIAGNOSTICS,
        scores=json.loads(row["scores"]),
    )


def _encode_diagnostics(diagnostics: Diagnostics) -> str:
    curves = {kind: _encode_curve(curve) for kind, curve in diagnostics.curves.items()}
    document = {"facts": diagnostics.facts, "curves": curves, "notes": diagnostics.notes}
    return json.dumps(document, default=lambda numpy_value: numpy_value.tolist())


def _decode_diagnostics(text: str) -> Diagnostics:
    document = json.loads(text)
    curves = {kind: _decode_curve(curve) for kind, curve in document["curves"].items()}
    return Diagnostics(facts=document["facts"], curves=curves, notes=tuple(document["notes"]))


def _encode_curve(curve: Curve) -> dict[str, Any]:
    return {
        "x_label": curve.x_label,
        "y_label": curve.y_label,
        "x": curve.x,
        "y": curve.y,
        "chosen_x": curve.chosen_x,
        "rule": curve.rule,
        "threshold": curve.threshold,
    }


def _decode_curve(document: dict[str, Any]) -> Curve:
    return Curve(
        x_label=document["x_label"],
        y_label=document["y_label"],
        x=document["x"],
        y=document["y"],
        chosen_x=document["chosen_x"],
        # Curves of 0.1.0 lack these two keys.
        rule=document.get("rule", ""),
        threshold=document.get("threshold"),
    )
