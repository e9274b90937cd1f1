"""The command line. Each command imports its dependencies when called, so that `--help` needs only click."""

import atexit
import gc
import io
import os
import sys
from contextlib import suppress
from typing import Any

import click

from kmx import __version__
from kmx.cli import cluster, data, study


class _ErrorHandlingGroup(click.Group):
    """A command group that converts exceptions to messages and exit codes."""

    def main(self, *args: Any, **kwargs: Any) -> Any:
        try:
            try:
                return super().main(*args, **kwargs)
            finally:
                if sys.stdout:
                    sys.stdout.flush()
        except BrokenPipeError:
            _discard_output()
        except OSError as error:
            _discard_output()
            location = f"{error.filename}: " if error.filename else ""
            _exit_with_error(f"{location}{error.strerror or error}. Check the free space and permissions.", 2)

    def invoke(self, ctx: click.Context) -> Any:
        from kmx.errors import KmxError

        # Garbage collection would repeatedly scan the many objects that imports create, and again at exit.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        if isinstance(sys.stdout, io.TextIOWrapper):
            # A character that the terminal cannot encode, such as ±, must not abort the command.
            sys.stdout.reconfigure(errors="replace")
        try:
            return super().invoke(ctx)
        except KmxError as error:
            _exit_with_error(str(error), 2)
        except MemoryError:
            _exit_with_error("Out of memory. Use fewer rows or fewer --jobs.", 2)
        except KeyboardInterrupt:
            _exit_with_error("Interrupted.", 130)
        except BrokenPipeError:
            # The consumer, such as `head`, has closed the pipe.
            _discard_output()


def _discard_output() -> None:
    """Redirect unwritable standard output to the null device, so that the flush at exit does not fail again."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _exit_with_error(message: str, status: int) -> None:
    from kmx.cli.console import show_error

    with suppress(OSError):
        show_error(message)
    sys.exit(status)


@click.group(cls=_ErrorHandlingGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="kmx")
def main() -> None:
    """Cluster a file, or run clustering experiments and write paper-style tables.

    \b
    kmx cluster data.csv    cluster your own file
    kmx run svd-sap         reproduce a bundled paper
    kmx init                start a study of your own
    """


for _command in (*study.COMMANDS, data.data, *cluster.COMMANDS):
    main.add_command(_command)
