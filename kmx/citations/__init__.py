"""The publications behind kmx's named data sets, algorithms and metrics, which `references.toml` lists."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Citation:
    """A BibTeX entry whose `fields` are plain text. Authors are separated by ` and `."""

    key: str
    entry_type: str
    fields: Mapping[str, str]

    def format_text(self) -> str:
        """Return the citation as one line of plain text."""
        get_field = self.fields.get
        authors = (get_field("author") or "").replace(" and others", " et al.").replace(" and ", "; ")
        volume = (get_field("volume") or "") + (f"({get_field('number')})" if get_field("number") else "")
        venue = get_field("journal") or get_field("booktitle") or get_field("howpublished") or get_field("publisher")
        parts = [
            f"{authors} ({get_field('year')})".strip() if get_field("year") else authors,
            get_field("title"),
            ", ".join(filter(None, [venue, volume, get_field("pages", "").replace("--", "-")])),
            get_field("note"),
            f"doi:{get_field('doi')}" if get_field("doi") else get_field("url"),
        ]
        return ". ".join(part.rstrip(".") for part in parts if part)


@cache
def _read_references() -> dict[str, dict[str, Any]]:
    import tomllib

    return tomllib.loads(Path(__file__).with_name("references.toml").read_text("utf-8"))


def get_citation(key: str) -> Citation:
    fields = _read_references()[key]
    return Citation(key, fields["type"], {name: str(fields[name]) for name in fields if name not in ("type", "cites")})


def find_method_citations(names: Iterable[str]) -> list[Citation]:
    """Return the citations of the algorithms, metrics, classes and packages in `names`. Unknown names have none."""
    requested = set(names)
    return [get_citation(key) for key, fields in _read_references().items() if requested & {*fields.get("cites", ())}]
