"""The `kmx data` commands, which list, describe and download named data sets."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from kmx.datasets.description import DatasetDescription

_names_argument = click.argument("names", nargs=-1, required=True, metavar="NAME...")


@click.group(invoke_without_command=True)
@click.pass_context
def data(context: click.Context) -> None:
    """List, describe and download data sets.

    NAME is a data set (digits, sipu/flame), a collection of the benchmark suite (fcps, all), or an id or a name in a
    repository (uci:545, openml:61, openml:iris).
    """
    if context.invoked_subcommand is None:
        context.invoke(list_datasets)


@data.command("list")
@click.argument("names", nargs=-1, metavar="[NAME]...")
def list_datasets(names: tuple[str, ...]) -> None:
    """Show the size, terms and citations of the named data sets (default: all)."""
    from kmx.cli.listing import show_datasets
    from kmx.datasets.named import list_dataset_names

    show_datasets([_describe_dataset(name) for name in _expand_collections(names or list_dataset_names())])


@data.command("show")
@_names_argument
@click.option("--bibtex", is_flag=True, help="Print only the citations, as BibTeX.")
def show_descriptions(names: tuple[str, ...], bibtex: bool) -> None:
    """Show data sets with their full citations. A UCI or OpenML data set is downloaded first."""
    from kmx.cli.console import escape_text, stdout_console

    descriptions = [_describe_dataset(name) for name in _expand_collections(names)]
    if bibtex:
        from kmx.report.bibtex import render_bibtex

        click.echo(render_bibtex(citation for entry in descriptions for citation in entry.citations), nl=False)
        return
    for entry in descriptions:
        stdout_console.print(escape_text(": ".join(filter(None, [entry.name, entry.summary])), "bold"))
        citations = (f"Cite:  {citation.format_text()}" for citation in entry.citations)
        for line in (f"Size:  {entry.format_size()}", f"Terms: {entry.terms}", *citations):
            stdout_console.print(escape_text(f"  {line}"), soft_wrap=True)


@data.command("fetch")
@_names_argument
def fetch_datasets(names: tuple[str, ...]) -> None:
    """Download data sets into the cache, and print the path of each.

    A number is a UCI id, and a bundled name such as wine fetches UCI's copy.
    """
    from kmx.cli.console import show_notice
    from kmx.datasets import named, openml, suite, uci
    from kmx.datasets.catalog import BUNDLED_DATASETS

    expanded = _expand_collections(names)
    directory = suite.fetch_suite_files(named.select_suite_names(expanded))
    for text in expanded:
        if reference := _parse_reference(text):
            click.echo((uci if reference[0] == "uci" else openml).fetch_dataset(reference[1]))
        elif (name := named.resolve_dataset_name(text)) in BUNDLED_DATASETS:
            click.echo(uci.fetch_dataset(name))
        elif name in suite.read_suite_index():
            click.echo(directory / f"{name}.data.gz")
        else:
            show_notice(f"{name} is installed with scikit-learn, and needs no download.")


def _expand_collections(names: Iterable[str]) -> list[str]:
    from kmx.datasets.suite import COLLECTIONS, list_collection

    groups = (list_collection(name) if name.lower().strip("/") in (*COLLECTIONS, "all") else [name] for name in names)
    return list(dict.fromkeys(name for group in groups for name in group))


def _parse_reference(text: str) -> tuple[str, str] | None:
    from kmx.datasets.named import parse_repository_reference

    return ("uci", text) if text.strip().isdecimal() else parse_repository_reference(text)


def _describe_dataset(text: str) -> DatasetDescription:
    from kmx.datasets.named import describe_named_dataset, describe_repository_dataset

    reference = _parse_reference(text)
    return describe_repository_dataset(*reference) if reference else describe_named_dataset(text)
