"""Sphinx settings. The source directory is the repository root, so that links from the README are checked too."""

from typing import Any

from sphinx.application import Sphinx

from kmx import __version__

project = "kmx"
release = __version__
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "docs/*.rst", "data/README.md", "results/*/*.md"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

myst_heading_anchors = 4
myst_enable_extensions = ["html_image"]
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_rtype = False
autodoc_typehints = "none"
default_role = "code"
# Pygments has no lexer for CSV, and the result tables are linked from pages instead of from the contents.
suppress_warnings = ["misc.highlighting_failure", "toc.not_included"]

html_theme = "furo"
html_title = f"kmx {release}"
html_show_copyright = False


def skip_inherited_member(_app: Sphinx, _kind: str, _name: str, member: Any, *_: Any) -> bool | None:
    """Skip the methods that estimators inherit from scikit-learn, and their algorithms' internal hooks."""
    module = getattr(member, "__module__", None) or ""
    return module.startswith(("sklearn.", "kmx.algorithms.")) or None


def setup(app: Sphinx) -> None:
    app.connect("autodoc-skip-member", skip_inherited_member)
