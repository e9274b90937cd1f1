"""The output of `kmx list`."""

import inspect
import sys
from collections.abc import Iterable, Sequence

from rich.table import Table

from kmx.algorithms import list_algorithm_names, load_algorithm_class
from kmx.cli.console import escape_text, stdout_console
from kmx.config.document import read_yaml
from kmx.config.ranges import format_params
from kmx.datasets.description import DatasetDescription
from kmx.datasets.named import describe_named_dataset, list_dataset_names
from kmx.datasets.synthetic import GENERATORS
from kmx.datasets.variations import VARIATION_SETTINGS
from kmx.errors import KmxError
from kmx.fitting import SKLEARN_ALIASES
from kmx.formatting.phrases import quote_text
from kmx.metrics.registry import collect_all_metrics
from kmx.parameters import describe_type_hint, get_parameter_fields
from kmx.preprocessing import get_transformer_class, list_transformer_names
from kmx.system import bundled


def _show_section(title: str, rows: Iterable[tuple[str, str]]) -> None:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True)
    for name, text in rows:
        grid.add_row(escape_text(f"  {name}", "cyan"), escape_text(text))
    stdout_console.print(escape_text(title, "bold"))
    stdout_console.print(grid, "")


def _get_summary(documented: object) -> str:
    return " ".join((inspect.getdoc(documented) or "").partition("\n\n")[0].split())


def _describe_parameters(cls: type) -> list[tuple[str, str]]:
    fields = [field for field in get_parameter_fields(cls).values() if field.name != "random_state"]
    return [(format_params({field.name: field.default}), describe_type_hint(field.type)) for field in fields]


def _describe_transformer(name: str) -> str:
    cls = get_transformer_class(name)
    settings = ", ".join(setting for setting, _ in _describe_parameters(cls))
    return _get_summary(sys.modules[cls.__module__]) + (f" Parameters: {settings}." if settings else "")


def show_datasets(descriptions: Sequence[DatasetDescription]) -> None:
    """Print the size, terms and citation keys of each of `descriptions`, and then each citation once."""

    def format_row(entry: DatasetDescription) -> tuple[str, str]:
        keys = ", ".join(citation.key for citation in entry.citations)
        parts = [entry.summary, entry.format_size(), f"terms: {entry.terms}", f"cite: {keys}"]
        return entry.name, "; ".join(filter(None, parts))

    _show_section("Data sets", map(format_row, descriptions))
    citations = {citation.key: citation.format_text() for entry in descriptions for citation in entry.citations}
    _show_section("Citations of the data sets", sorted(citations.items()))


def _show_algorithm(name: str) -> None:
    algorithm = load_algorithm_class(name)
    _show_section(f"Algorithm {name}: {_get_summary(algorithm)}", _describe_parameters(algorithm))


def _show_sklearn_aliases(names: Iterable[str]) -> None:
    _show_section(
        "Algorithms from scikit-learn, with their classes' parameters",
        ((name, f"{SKLEARN_ALIASES[name].summary} {SKLEARN_ALIASES[name].path}") for name in names),
    )


def _show_algorithms() -> None:
    for name in list_algorithm_names():
        _show_algorithm(name)
    _show_sklearn_aliases(SKLEARN_ALIASES)


def _show_steps() -> None:
    _show_section(
        "Steps, for a data set or before an algorithm",
        ((n, _describe_transformer(n)) for n in list_transformer_names()),
    )


def _show_metrics() -> None:
    directions = {"higher": " Higher is better.", "lower": " Lower is better.", None: ""}
    _show_section(
        "Metrics",
        ((n, f"{m.description.rstrip('.')}.{directions[m.better]}") for n, m in collect_all_metrics().items()),
    )


def _show_dataset_sources() -> None:
    show_datasets([*map(describe_named_dataset, list_dataset_names())])
    _show_section(
        "Generated data sets",
        (
            (name, f"{_get_summary(cls)} Keys: {', '.join(get_parameter_fields(cls))}.")
            for name, cls in GENERATORS.items()
        ),
    )
    _show_section("Settings to sweep on any data set", VARIATION_SETTINGS.items())


def _show_configs() -> None:
    _show_section(
        "Bundled configs",
        ((n, read_yaml(path).values["title"]) for n, path in bundled.list_config_paths().items()),
    )


_TOPICS = {
    "algorithms": _show_algorithms,
    "steps": _show_steps,
    "metrics": _show_metrics,
    "datasets": _show_dataset_sources,
    "configs": _show_configs,
}


def show_listing(topic: str | None) -> None:
    """Print `topic`, which is a key of `_TOPICS` or an algorithm name. None prints every topic."""
    if topic is None:
        for show_topic in _TOPICS.values():
            show_topic()
        stdout_console.print(f"To show one part, add {_describe_topics()}.")
    elif topic in _TOPICS:
        _TOPICS[topic]()
    elif topic in SKLEARN_ALIASES:
        _show_sklearn_aliases([topic])
    elif topic in list_algorithm_names():
        _show_algorithm(topic)
    else:
        raise KmxError(f"Unknown topic {quote_text(topic)}.", f"Use {_describe_topics()}.")


def _describe_topics() -> str:
    return f"{', '.join(_TOPICS)} or an algorithm's name"
