"""The log file that receives the output, warnings and tracebacks of runs."""

from contextlib import suppress
from pathlib import Path

from kmx.records import Run

_MAX_CHARACTERS = 5_000_000


class OutputLog:
    """A text file that the first run with any output truncates."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._character_count = 0

    def append_output(self, run: Run, seed: int, output: str) -> None:
        if self._character_count > _MAX_CHARACTERS:
            return
        name = " ".join(filter(None, [run.algorithm, run.combination]))
        text = f"--- {name} on {run.dataset.name}, seed {seed}\n{output.rstrip()}\n"
        mode = "a" if self._character_count else "w"
        self._character_count += len(text)
        if self._character_count > _MAX_CHARACTERS:
            text += f"--- The log exceeds {_MAX_CHARACTERS:,} characters; further output is discarded.\n"
        # On a full disk, the store reports the error.
        with suppress(OSError), self.path.open(mode, encoding="utf-8") as file:
            file.write(text)
