"""Exceptions for invalid user input."""

from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from pathlib import PurePath


class KmxError(ValueError):
    """Invalid input, with its location and a remedy. The command line prints it without a traceback.

    Parameters
    ----------
    problem : str
        What is invalid, with the value received.
    remedy : str, optional
        How to correct it.
    location : str, optional
        The position of the input, such as `study.yaml:3`.
    path : pathlib.Path, optional
        The file or directory concerned.

    Examples
    --------
    >>> from kmx import KmxError
    >>> str(KmxError("k must be positive; got 0.", "Increase it.", "study.yaml:3"))
    'study.yaml:3: k must be positive; got 0. Increase it.'
    """

    def __init__(self, problem: str, remedy: str = "", location: str = "", path: PurePath | None = None) -> None:
        super().__init__(problem, remedy, location, path)
        self.problem, self.remedy, self.location, self.path = problem, remedy, location, path

    def __str__(self) -> str:
        return self.format_message()

    def format_message(self, *, redact_path: bool = False) -> str:
        """Join the fields into one line.

        Parameters
        ----------
        redact_path : bool, default=False
            Reduce `path` to its file name, for messages that are stored or published.

        Returns
        -------
        str

        Examples
        --------
        >>> from pathlib import Path
        >>> from kmx import KmxError
        >>> KmxError("The file is empty.", path=Path("/data/a.csv")).format_message(redact_path=True)
        'a.csv: The file is empty.'
        """
        path = self.path.name if self.path and redact_path else self.path
        parts = (self.location, path, f"{self.problem} {self.remedy}".strip())
        return ": ".join(str(part) for part in parts if part)


class ValidationErrors(KmxError):
    """Several validation errors, reported together."""

    def __init__(self, errors: Sequence[KmxError]) -> None:
        super().__init__("\n".join(map(str, errors)))
        self.errors = list(errors)
        self.args = (self.errors,)


class InsufficientMemoryError(KmxError):
    """A job needs more memory than is available. A study retries such a run with no other run beside it."""


def suggest_name(name: object, choices: Iterable[str], synonyms: Mapping[str, str] | None = None) -> str:
    """Return a remedy for the unknown `name`: its synonym or closest match in `choices`, or else all choices."""
    by_folded, folded = {choice.casefold(): choice for choice in choices}, str(name).casefold()
    if synonyms and synonyms.get(folded) in by_folded:
        folded = synonyms[folded]
    if matches := get_close_matches(folded, by_folded, n=1):
        return f"Did you mean '{by_folded[matches[0]]}'?"
    names = list(by_folded.values())
    suffix = ", ..." if len(names) > 25 else "."
    return f"Choose from: {', '.join(names[:25])}{suffix}" if names else ""
