"""Decode the bytes of a data file."""


def decode_text(data: bytes, encoding: str | None = None) -> str:
    """Decode `data` as `encoding`, or else by its byte-order mark, as UTF-8 if valid, or as Windows-1252.

    Only an explicit `encoding` can raise: LookupError if it is unknown, UnicodeError if `data` is invalid in it.
    """
    if encoding:
        return data.decode(encoding).removeprefix("\ufeff")
    # Statistical detectors are unsuitable: they misclassify short files of valid UTF-8.
    from bs4 import UnicodeDammit

    return UnicodeDammit(data, user_encodings=["utf-8", "windows-1252", "latin-1"]).unicode_markup or ""
