"""File formats other than delimited text, one per module.

Each defines `matches_content(content)` and `parse_content(content, source, sheet)`. A module that sets `IS_TEXT`
receives UTF-8 with LF line endings, and one that supports the `sheet` option sets `HAS_SHEETS`.
"""

import pkgutil
from importlib import import_module
from types import ModuleType


def detect_format(content: bytes, is_text: bool) -> ModuleType | None:
    """Return the module that parses `content`: a text format if `is_text`, and otherwise a binary one."""
    modules = (import_module(f"{__name__}.{info.name}") for info in pkgutil.iter_modules(__path__))
    candidates = (module for module in modules if hasattr(module, "IS_TEXT") == is_text)
    return next((module for module in candidates if module.matches_content(content)), None)
