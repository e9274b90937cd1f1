"""The locations of the bundled data sets and configs."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# They are inside the package in a wheel, and next to it in a source checkout.
_ROOT = _PACKAGE / "_bundled" if (_PACKAGE / "_bundled").is_dir() else _PACKAGE.parent

DATA_DIRECTORY = _ROOT / "data"
CONFIG_DIRECTORY = _ROOT / "configs"


def list_config_paths() -> dict[str, Path]:
    """Return the paths of the bundled configs by name."""
    return {path.stem: path for path in sorted(CONFIG_DIRECTORY.glob("*.yaml"))}
