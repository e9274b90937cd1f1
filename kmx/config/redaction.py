"""Redact a config for publication: drop its comments and the directories of its absolute paths."""

import re
from typing import Any

import yaml

_ROOT = r"(?:~[\w.-]*/|/|[A-Za-z]:[\\/]|\\\\)"
_ENTIRE_STRING_PATH = re.compile(_ROOT + r"(?!\s)(?:[^\n]*[\\/])?(?=[^\\/\n]+[\\/]?\Z)")
_QUOTED_PATH = re.compile(r"(?<=['\"])" + _ROOT + r"(?!\s)[^'\"\n]*[\\/](?=[^'\"\n]*['\"])")
_PATH_IN_TEXT = re.compile(r"(?<![^\s=(\[{,;'\"`])" + _ROOT + r"(?:[^\s\\/]+[\\/]+)+")


def redact_paths(text: str) -> str:
    """Replace each absolute path in `text` by its file name."""
    if match := _ENTIRE_STRING_PATH.match(text):
        return text[match.end() :]
    return _PATH_IN_TEXT.sub("", _QUOTED_PATH.sub("", text))


def redact_value(value: Any) -> Any:
    """Recursively redact the paths in `value`, and replace arrays and classes by placeholders."""
    if isinstance(value, dict):
        return {redact_paths(key): redact_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [redact_value(item) for item in value]
    if isinstance(value, str):
        return redact_paths(value)
    if isinstance(value, int | float | None):
        return value
    if hasattr(value, "shape") and not isinstance(value, type):
        return f"<{' x '.join(map(str, value.shape))} values>"
    return f"<{getattr(value, '__name__', type(value).__name__)}>"


class _Dumper(yaml.SafeDumper):
    """Writes each list item in flow style, on one line."""

    def represent_sequence(self, tag: str, sequence: Any, flow_style: bool | None = None) -> Any:
        node = super().represent_sequence(tag, sequence, flow_style)
        for item in node.value:
            if isinstance(item, yaml.CollectionNode):
                item.flow_style = True
        return node


def format_config(values: Any) -> str:
    options: dict[str, Any] = {"sort_keys": False, "allow_unicode": True, "default_flow_style": None}
    return str(yaml.dump(redact_value(values), Dumper=_Dumper, width=110, **options))
