"""Run the benchmark modules and write their sections of the docs."""

import re
import sys
import time
import traceback
from collections.abc import Iterator
from importlib import import_module

import click

from benchmarks import page, plots
from benchmarks.harness import Case, Observation, Row, UnavailableError

MODULES = (
    "quality",
    "auto",
    "cluster",
    "follow_up",
    "startup",
    "kmeans",
    "ap",
    "baselines",
    "find_k",
    "metrics",
    "files",
    "columns",
    "text",
    "study",
    "tuning",
    "report",
)


def _run_case(case: Case, failures: list[str]) -> Iterator[Row]:
    """Yield the rows of `case`. If it raises, add its name to `failures` and yield a row that says so."""
    try:
        measured = case.measure()
        yield from [measured] if isinstance(measured, Row) else measured
    except UnavailableError as reason:
        yield Observation(case.name, f"not run: {reason}")
    except Exception as error:
        traceback.print_exc()
        failures.append(case.name)
        yield Observation(case.name, f"FAILED with {type(error).__name__}")


def _run_module(name: str, only: str, failures: list[str], *, quick: bool, write: bool) -> None:
    module, rows = import_module(f"benchmarks.{name}"), []
    for case in module.list_cases():
        if re.search(only, case.name) and not (quick and case.long):
            for row in _run_case(case, failures):
                rows.append(row)
                print(page.format_row(row), flush=True)
    if write:
        page.write_rows(module, rows, MODULES)
        page.write_section("machine", page.describe_machine())
        plots.draw_speed_plot()


@click.command()
@click.argument("modules", nargs=-1, type=click.Choice(MODULES))
@click.option("--quick", is_flag=True, help="Leave out the long cases.")
@click.option("--only", default="", help="Run only the cases whose name matches this regular expression.")
@click.option("--write", is_flag=True, help="Replace the modules' sections of the docs.")
def main(modules: tuple[str, ...], quick: bool, only: str, write: bool) -> None:
    """Measure kmx beside its peers. Run nothing else meanwhile."""
    failures: list[str] = []
    for name in modules or MODULES:
        start = time.perf_counter()
        try:
            _run_module(name, only, failures, quick=quick, write=write)
        except Exception:
            traceback.print_exc()
            failures.append(f"the module {name}")
        print(f"{name} took {time.perf_counter() - start:.0f} s.", file=sys.stderr)
    if failures:
        raise click.ClickException(f"These failed: {'; '.join(failures)}.")


if __name__ == "__main__":
    main()
