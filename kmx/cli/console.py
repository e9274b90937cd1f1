"""Terminal output shared by all commands: results on standard output, the rest on standard error."""

from rich.console import Console
from rich.text import Text

from kmx.formatting.escaping import escape_control_characters

# Markup is off, so that user-supplied names are never parsed as styles.
stdout_console = Console(markup=False, emoji=False, highlight=False)
stderr_console = Console(markup=False, emoji=False, highlight=False, stderr=True)


def escape_text(text: str, style: str = "") -> Text:
    """Return `text` in `style`, with its control characters and terminal escape sequences escaped."""
    return Text(escape_control_characters(text), style=style)


def show_notice(text: str, style: str = "yellow") -> None:
    stderr_console.print(escape_text(text, style), soft_wrap=True)


def show_error(text: str) -> None:
    show_notice(text, "red")


def enable_compile_notices() -> None:
    """Show one notice if a kernel has to be compiled."""
    from kmx.numeric.jit.compiled import register_compile_callback

    register_compile_callback(lambda text: show_notice(text, "dim"))
