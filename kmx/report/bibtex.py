"""Citations as a BibTeX file."""

from collections.abc import Iterable
from urllib.parse import quote

from kmx.citations import Citation
from kmx.report.tables.latex_text import escape_latex

_URL_CHARACTERS = "/:()?=&;+#"


def render_bibtex(citations: Iterable[Citation]) -> str:
    """Render each distinct entry of `citations`, sorted by key."""
    by_key = {citation.key: citation for citation in citations}
    return "\n".join(_render_entry(by_key[key]) for key in sorted(by_key))


def _render_entry(citation: Citation) -> str:
    lines = [f"  {name} = {{{_escape_field(name, text)}}},\n" for name, text in citation.fields.items() if text]
    return f"@{citation.entry_type}{{{citation.key},\n{''.join(lines)}}}\n"


def _escape_field(name: str, text: str) -> str:
    if name in ("doi", "url"):
        return quote(text, safe=_URL_CHARACTERS)
    if name == "pages":
        return text
    # BibTeX counts even escaped braces, and treats an accent as one letter only inside braces.
    characters = text.translate(str.maketrans("{}", "()"))
    escaped = "".join(escape_latex(c) if c.isascii() else f"{{{escape_latex(c)}}}" for c in characters)
    # The extra braces keep the capitals of a title.
    return f"{{{escaped}}}" if name == "title" else escaped
