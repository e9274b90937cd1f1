"""Import libraries that are not installed on every Python version."""

import sys
from importlib import import_module
from types import ModuleType

from kmx.errors import KmxError


def import_optional(module_name: str, feature: str, alternative: str) -> ModuleType:
    """Import `module_name`, or raise a KmxError that names the `feature` and an `alternative` to it."""
    try:
        return import_module(module_name)
    except ModuleNotFoundError as error:
        version = "{}.{}".format(*sys.version_info)
        raise KmxError(
            f"{feature} requires the package {error.name}, which is not installed. kmx installs it only on "
            f"Python 3.14, as it had no wheel for later versions; this is Python {version}.",
            f"{alternative}, run `pip install {error.name}`, or use Python 3.14.",
        ) from None
