"""Parse the values of a grid or a sweep: lists, and ranges such as `{from: 2, to: 50}`."""

import json
import math
from collections.abc import Iterator, Mapping
from decimal import Decimal
from itertools import product
from typing import Annotated, Any

import numpy as np
from annotated_types import Ge, Gt
from pydantic import Field

from kmx.config.document import MAX_VALUES, KeyPath
from kmx.config.redaction import redact_value
from kmx.config.schema import Section
from kmx.config.validation import ErrorCollector
from kmx.errors import KmxError


def iterate_combinations(grid: Mapping[str, list[Any]]) -> Iterator[dict[str, Any]]:
    """Yield the Cartesian product of `grid`. An empty `grid` yields one empty combination."""
    return (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))


def sample_combinations(grid: Mapping[str, list[Any]], max_count: int | None) -> list[dict[str, Any]]:
    """Return at most `max_count` combinations of `grid`, in its order.

    They are evenly spaced if only one parameter varies, and otherwise a fixed random sample.
    """
    sizes = [len(values) for values in grid.values()]
    if max_count is None or (total_count := math.prod(sizes)) <= max_count:
        return list(iterate_combinations(grid))
    if total_count in sizes:
        combinations = list(iterate_combinations(grid))
        positions = np.linspace(0, total_count - 1, max_count) if max_count > 1 else [total_count // 2]
        return [combinations[round(position)] for position in positions]
    random, sampled = np.random.RandomState(0), set[tuple[int, ...]]()
    while len(sampled) < max_count:
        # As in a Latin hypercube, each parameter's values are covered as evenly as the count allows.
        count = max_count - len(sampled)
        columns = [((random.permutation(count) + random.random_sample()) * size / count).astype(int) for size in sizes]
        sampled.update(zip(*(column.tolist() for column in columns), strict=True))
    return [{key: grid[key][index] for key, index in zip(grid, indices, strict=True)} for indices in sorted(sampled)]


def format_params(params: Mapping[str, Any]) -> str:
    """Format `params` as `damping=0.7, init=random`, with absolute paths redacted."""
    values = redact_value(dict(params))
    texts = {key: v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for key, v in values.items()}
    return ", ".join(f"{key}={text}" for key, text in texts.items())


class Range(Section):
    """An inclusive range. With `log`, `step` is the ratio between consecutive values."""

    first: int | float = Field(alias="from")
    last: int | float = Field(alias="to")
    step: Annotated[int, Gt(0)] | Annotated[float, Gt(0)] | None = None
    count: Annotated[int, Ge(2)] | None = None
    log: bool = False

    @property
    def _has_integer_bounds(self) -> bool:
        return isinstance(self.first, int) and isinstance(self.last, int)

    def count_values(self) -> int:
        """Validate the range and return its length without generating the values."""
        if self.first > self.last:
            raise KmxError(f"'from' must not exceed 'to'; got {self.first} and {self.last}.", "Swap them.")
        if self.step and self.count:
            raise KmxError("The range has both 'step' and 'count'.", "Keep one.")
        if self.log and self.first <= 0:
            raise KmxError(f"With 'log', 'from' must be > 0; got {self.first}.", "Increase it, or list the values.")
        if self.log and self.step and self.step <= 1:
            raise KmxError(f"With 'log', 'step' is a ratio and must be > 1; got {self.step}.", "Increase it.")
        if self.count:
            return self.count
        if self.log:
            return int((math.log(self.last) - math.log(self.first)) / math.log(self.step or 10) + 1e-9) + 1
        if not self.step and not self._has_integer_bounds:
            raise KmxError("A range with non-integer bounds has no default step.", "Add 'step' or 'count'.")
        return (
            int(
                (_convert_to_decimal(self.last) - _convert_to_decimal(self.first)) / _convert_to_decimal(self.step or 1)
            )
            + 1
        )

    def generate_values(self) -> list[int] | list[float]:
        # Decimal arithmetic gives 0.3 where floats give 0.30000000000000004, and is platform-independent.
        first, last, n = _convert_to_decimal(self.first), _convert_to_decimal(self.last), self.count_values()
        if not self.count:
            step = self.step or (10 if self.log else 1)
            exact = [
                first * _convert_to_decimal(step) ** i if self.log else first + i * _convert_to_decimal(step)
                for i in range(n)
            ]
            if isinstance(self.first, int) and isinstance(step, int):
                return [int(value) for value in exact]
            return [float(f"{value:.15g}") for value in exact]
        ratio = (last / first) ** (Decimal(1) / (n - 1)) if self.log else Decimal(1)
        exact = [first * ratio**i if self.log else first + (last - first) * i / (n - 1) for i in range(n)]
        integers = [round(value) for value in exact]
        if self._has_integer_bounds and len(set(integers)) == n:
            return integers
        for digits in (4, 8, 15):
            rounded = [float(first), *(float(f"{value:.{digits}g}") for value in exact[1:-1]), float(last)]
            if len(set(rounded)) == n:
                break
        return rounded


def _convert_to_decimal(number: float) -> Decimal:
    return Decimal(repr(number))


class GridParser:
    """Parses the grids and sweeps of one config, whose ranges share the MAX_VALUES limit."""

    def __init__(self, errors: ErrorCollector) -> None:
        self._errors = errors
        self._value_count = 0

    def parse_grid(self, grid: Mapping[str, Any], key_path: KeyPath) -> dict[str, list[Any]]:
        """Return `grid` with its ranges expanded and its invalid keys omitted."""
        expanded = {}
        for key, value in grid.items():
            with self._errors.capture_error((*key_path, key)):
                if values := self._parse_values(key, value, (*key_path, key)):
                    expanded[key] = values
        return expanded

    def _parse_values(self, key: str, values: Any, key_path: KeyPath) -> list[Any]:
        if isinstance(values, dict):
            fields, error_count = {name.lower(): value for name, value in values.items()}, len(self._errors)
            value_range = self._errors.validate_section(Range, fields, key_path)
            if value_range is None or len(self._errors) > error_count:
                return []
            if (total_count := self._value_count + value_range.count_values()) > MAX_VALUES:
                problem = f"With this range, the config's ranges have over {MAX_VALUES:,} values."
                raise KmxError(problem, "Use a larger 'step', or give a 'count'.")
            self._value_count, values = total_count, value_range.generate_values()
        if not isinstance(values, list) or not values:
            remedy = "It must be a list such as [a, b], or a range such as {from: 2, to: 10}."
            raise KmxError(f"Invalid value {values!r:.60} in '{key}'.", remedy)
        if len({format_params({key: value}) for value in values}) < len(values):
            if len(set(map(repr, values))) == len(values) and redact_value(values) != values:
                problem = f"Two absolute paths in '{key}' have the same file name, which is all that tables show."
                raise KmxError(problem, "Give relative paths.")
            raise KmxError(f"A value of '{key}' is listed twice.", "List each value once.")
        return values
