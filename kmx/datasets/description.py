"""The facts that `kmx list`, `kmx data` and `kmx archive` report about a named data set."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from kmx.citations import Citation
from kmx.formatting.phrases import format_count

if TYPE_CHECKING:
    from kmx.readers.table import Table


@dataclass(frozen=True)
class DatasetDescription:
    name: str
    n_rows: int
    n_features: int
    class_counts: tuple[int, ...]
    """The number of classes in each reference labeling."""
    terms: str
    citations: tuple[Citation, ...]
    summary: str = ""

    @classmethod
    def from_table(
        cls, name: str, table: Table, terms: str | None, citations: tuple[Citation, ...]
    ) -> DatasetDescription:
        """Describe `table`, whose columns have a repository's declared roles. The first citation has its title."""
        labels = [column for column in table.columns if column.declared == "the classes"]
        n_features = sum(column.declared not in ("the classes", "not a feature") for column in table.columns)
        class_counts = tuple(len({*column.text.to_pylist()} - {None, "", "?"}) for column in labels)
        title = citations[0].fields["title"]
        return cls(name, table.n_rows, n_features, class_counts, terms or "none stated", citations, title)

    def format_size(self) -> str:
        counts = " or ".join(map(str, dict.fromkeys(self.class_counts))) or "no"
        labelings = f" in {len(self.class_counts)} labelings" if len(self.class_counts) > 1 else ""
        columns = format_count(self.n_features, "column")
        return f"{format_count(self.n_rows, 'row')}, {columns}, {counts} classes{labelings}"
