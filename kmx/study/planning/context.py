"""The mutable state shared by the stages of planning."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kmx import fitting
from kmx.config.loading import Config
from kmx.config.validation import ErrorCollector
from kmx.records import CallableReference


@dataclass(frozen=True)
class PlanningContext:
    config: Config
    errors: ErrorCollector
    seeds: list[int]
    input_files: set[Path]
    """The data and source files that the study reads, found so far."""
    selection_seeds: list[int]

    def resolve_reference(self, use: Any, *, is_step: bool = False) -> CallableReference:
        """Resolve `use` against the config's directory, and add its source files to `input_files`."""
        reference = (fitting.resolve_step if is_step else fitting.resolve_reference)(use, self.config.directory)
        self.input_files.update(fitting.list_source_files(reference))
        return reference
