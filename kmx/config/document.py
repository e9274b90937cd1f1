"""Parse YAML or a dict into builtin values, with the line number of every key.

Scalar resolution differs from YAML 1.1: `1e-4` is a float, `010` is the integer 10, and `no`, `2:10` and dates are
strings. A duplicate key is an error.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike, fspath
from pathlib import Path
from typing import Any, ClassVar

import yaml

from kmx.errors import KmxError, ValidationErrors

MAX_BYTES = 256_000
MAX_DEPTH = 20
MAX_VALUES = 100_000
MAX_CHARACTERS = 2_000_000

KeyPath = tuple[str | int, ...]
"""The keys and list indices that lead from the root of a config to a value."""

_TAG_PREFIX = "tag:yaml.org,2002:"
_SCALAR_TYPES: dict[str, tuple[str, Any]] = {
    "null": (r"~|null|", lambda _: None),
    "bool": (r"true|false", lambda text: text.lower() == "true"),
    "int": (r"[-+]?\d{1,30}(_\d{3}){0,9}", int),
    "float": (
        r"[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|\.inf)|\.nan",
        lambda text: float(text.replace(".", "") if text[-1].isalpha() else text),
    ),
}
_SCALAR_PATTERNS = {
    tag: re.compile(f"(?:{pattern})\\Z", re.IGNORECASE | re.ASCII) for tag, (pattern, _) in _SCALAR_TYPES.items()
}


@dataclass(frozen=True)
class Document:
    """The values of a config and their source locations."""

    values: Any
    origin: str = "config"
    line_numbers: dict[KeyPath, int] = field(default_factory=dict)

    def get_line_number(self, key_path: KeyPath) -> int:
        """Return the line of the longest existing prefix of `key_path`, or 0 for a dict config."""
        while key_path and key_path not in self.line_numbers:
            key_path = key_path[:-1]
        return self.line_numbers.get(key_path, 0)

    def format_location(self, key_path: KeyPath) -> str:
        """Format `key_path` as `file:line`, or as subscripts for a dict config."""
        if self.line_numbers:
            return f"{self.origin}:{self.get_line_number(key_path)}"
        return self.origin + "".join(f"[{key!r}]" for key in key_path)


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        None: [(_TAG_PREFIX + tag, pattern) for tag, pattern in _SCALAR_PATTERNS.items()]
    }

    def fetch_more_tokens(self) -> None:
        # Checked while scanning, because PyYAML's time and stack usage both grow with the nesting depth.
        if self.flow_level + len(self.indents) > MAX_DEPTH:
            raise yaml.MarkedYAMLError(problem=f"it nests over {MAX_DEPTH} levels", problem_mark=self.get_mark())
        super().fetch_more_tokens()


def _describe_exceeded_limit(depth: int, value_count: int, character_count: int) -> str:
    if depth > MAX_DEPTH:
        return f"nests over {MAX_DEPTH} levels"
    if value_count > MAX_VALUES:
        return f"has over {MAX_VALUES:,} values"
    return f"has over {MAX_CHARACTERS:,} characters" if character_count > MAX_CHARACTERS else ""


def _is_quoted_score(key_path: KeyPath) -> bool:
    """Return whether `key_path` has the form (algorithms, index, quoted, metric, data set)."""
    return len(key_path) == 5 and [str(key).lower() for key in key_path[0:3:2]] == ["algorithms", "quoted"]


class _ValueBuilder:
    """Converts YAML nodes to values, expanding aliases within the size limits."""

    def __init__(self, origin: str) -> None:
        self.origin = origin
        self.line_numbers: dict[KeyPath, int] = {}
        self.errors: dict[str, KmxError] = {}
        self.value_count = self.character_count = 0

    def build_error(self, node: yaml.Node, problem: str, remedy: str) -> KmxError:
        return KmxError(problem, remedy, f"{self.origin}:{node.start_mark.line + 1}")

    def build_value(self, node: yaml.Node, key_path: KeyPath, depth: int = 0) -> Any:
        self.value_count += 1
        if isinstance(node, yaml.ScalarNode):
            self.character_count += len(node.value)
        if limit := _describe_exceeded_limit(depth, self.value_count, self.character_count):
            raise self.build_error(node, f"With aliases expanded, the config {limit}.", "Split or simplify it.")
        self.line_numbers.setdefault(key_path, node.start_mark.line + 1)
        tag = node.tag.removeprefix(_TAG_PREFIX)
        if isinstance(node, yaml.MappingNode) and tag == "map":
            return self.build_mapping(node, key_path, depth + 1)
        if isinstance(node, yaml.SequenceNode) and tag == "seq":
            return [self.build_value(item, (*key_path, index), depth + 1) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.ScalarNode) and tag == "str":
            # An escape such as "\ud800" yields a lone surrogate, which no output file can encode.
            return node.value.encode(errors="replace").decode()
        if isinstance(node, yaml.ScalarNode) and tag in _SCALAR_TYPES and _SCALAR_PATTERNS[tag].match(node.value):
            # The trailing zeros of a quoted score state its precision, and a float would lose them.
            if tag == "float" and _is_quoted_score(key_path):
                return node.value
            return _SCALAR_TYPES[tag][1](node.value)
        raise self.build_error(node, f"The tag '{tag}' is not supported here.", "Remove it, or quote the text.")

    def build_mapping(self, node: yaml.MappingNode, key_path: KeyPath, depth: int) -> dict[str, Any]:
        key_nodes: dict[str, yaml.Node] = {}
        values = {}
        for key_node, value_node in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                problem = f"A key must be a scalar; got a {key_node.id}."
                raise self.build_error(key_node, problem, "Check the brackets on this line.")
            string_node = yaml.ScalarNode(_TAG_PREFIX + "str", key_node.value, key_node.start_mark)
            key, line = self.build_value(string_node, key_path, depth), key_node.start_mark.line + 1
            if key in key_nodes:
                problem = f"The key '{key}' is given twice, on lines {key_nodes[key].start_mark.line + 1} and {line}."
                error = self.build_error(key_node, problem, "Remove one, or make the entries a list.")
                self.errors[str(error)] = error
            key_nodes[key] = key_node
            self.line_numbers[(*key_path, key)] = line
            values[key] = self.build_value(value_node, (*key_path, key), depth)
        merged = values.pop("<<", [])
        for defaults in merged if isinstance(merged, list) else [merged]:
            if not isinstance(defaults, dict):
                problem = f"'<<' must refer to a mapping; got {defaults!r:.60}."
                raise self.build_error(key_nodes["<<"], problem, "Use the anchor of a mapping.")
            values = defaults | values
        return values


def parse_yaml(text: str, origin: str) -> Document:
    """Parse `text` as one YAML document. `origin` identifies it in error locations."""
    try:
        root = yaml.compose(text, _Loader)
    except yaml.MarkedYAMLError as error:
        mark, start = error.problem_mark or error.context_mark, error.context_mark
        context = f" ({error.context} from line {start.line + 1})" if start and error.context else ""
        remedy = "Check indentation and brackets, and quote text that contains ': ' or starts with a symbol."
        if "'\\t'" in str(error.problem):
            remedy = "Use spaces, not tabs."
        elif "\xa0" in text:
            line = text.count("\n", 0, text.index("\xa0")) + 1
            remedy = f"Line {line} has a no-break space (U+00A0), common in text pasted from a web page: retype it."
        location = f"{origin}:{mark.line + 1 if mark else 1}"
        raise KmxError(f"Invalid YAML: {error.problem}{context}.", remedy, location) from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        remedy = "Remove it, and check that the file is saved as UTF-8."
        raise KmxError("Invalid YAML: found a non-printable character.", remedy, f"{origin}:{line}") from None
    builder = _ValueBuilder(origin)
    values = None if root is None else builder.build_value(root, ())
    if builder.errors:
        raise ValidationErrors(list(builder.errors.values()))
    return Document(values, origin, {(): 1} | builder.line_numbers)


def read_yaml(path: Path) -> Document:
    """Parse the UTF-8 file at `path`. A byte-order mark is ignored."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise KmxError(f"Cannot read the config: {error.strerror}.", "Check the path.", path=path) from None
    if len(content) > MAX_BYTES:
        problem = f"A config may have at most {MAX_BYTES // 1000} kB."
        raise KmxError(problem, "Split it; to cluster a data file, use `kmx cluster`.", path=path)
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = len(error.object[: error.start + 1].splitlines())
        problem = f"A config must be encoded as UTF-8; got the invalid byte 0x{error.object[error.start]:02X}."
        remedy = "Open the file in a text editor and save it with the encoding UTF-8."
        raise KmxError(problem, remedy, f"{path}:{line}") from None
    return parse_yaml(text, str(path))


def parse_value(text: str) -> Any:
    """Parse the command-line argument `text` as one YAML value."""
    return parse_yaml(text, repr(text)).values


def convert_dict(values: Mapping[str, Any]) -> Document:
    """Convert a dict config to builtin values under the same limits as a file. Arrays and callables are kept."""
    value_count = character_count = 0

    def convert_value(value: Any, key_path: KeyPath) -> Any:
        nonlocal value_count, character_count
        value_count += 1
        character_count += len(value) if isinstance(value, str) else 0
        if limit := _describe_exceeded_limit(len(key_path), value_count, character_count):
            raise KmxError(f"The config {limit}.", "Split or simplify it.")
        if isinstance(value, PathLike):
            return fspath(value)
        if _is_opaque_value(value, key_path):
            return _convert_to_array(value, key_path) if isinstance(value, list | tuple | range) else value
        if isinstance(value, Mapping):
            return {str(key): convert_value(item, (*key_path, str(key))) for key, item in value.items()}
        if isinstance(value, list | tuple | range):
            return [convert_value(item, (*key_path, index)) for index, item in enumerate(value)]
        if hasattr(value, "tolist") and not isinstance(value, type):
            return value.tolist()
        if isinstance(value, str | int | float | None):
            return value
        remedy = "Pass an array as a data set's 'X', and a class, not an instance, as 'use' with its 'params'."
        problem = f"Expected a number, string, list or dict; got a {type(value).__name__}."
        raise KmxError(problem, remedy, Document(None).format_location(key_path))

    return Document(convert_value(values, ()))


def _convert_to_array(rows: Any, key_path: KeyPath) -> Any:
    """Convert `rows` to an array, which counts as one value and is never listed in a report."""
    import numpy as np

    try:
        return np.array(rows)
    except ValueError:
        location = Document(None).format_location(key_path)
        raise KmxError("The rows differ in length.", "Give every row the same length.", location) from None


def _is_opaque_value(value: Any, key_path: KeyPath) -> bool:
    """Return whether `value` is an array or a callable and `key_path` accepts one."""
    keys = [key.lower() for key in key_path if isinstance(key, str)]
    if callable(value):
        is_parameter = {"params", "grid", "per_dataset", "sweep"} & {*keys}
        return not is_parameter and keys[-1:] in (["use"], ["loader"], ["algorithms"], ["metrics"], ["steps"])
    if keys[:2] == ["algorithms", "labels"]:
        return len(keys) == 3 and not isinstance(value, str)
    return keys in (["datasets", "x"], ["datasets", "y"])
