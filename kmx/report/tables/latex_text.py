"""Escaping of user text for LaTeX without additional packages."""

import re
import unicodedata
from functools import lru_cache

from pylatexenc.latexencode import unicode_to_latex

from kmx.formatting.escaping import encode_file_stem

# pylatexenc either leaves these unescaped, so that the default font renders them wrongly or a table row parses
# them as an option, or maps them to a command that requires a package.
_OVERRIDES = {
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    '"': r"\texttt{\char34}",
    "`": r"\`{}",
    "‑": "-",
    "•": r"$\bullet$",
    "◦": r"$\circ$",
    "▪": r"\mbox{\,\rule[.2ex]{.8ex}{.8ex}\,}",
    "▫": r"\mbox{\,\raisebox{.2ex}{\protect\frame{\rule{0pt}{.8ex}\rule{.8ex}{0pt}}}\,}",
    "±": r"$\pm$",
    "≤": r"$\leq$",
    "ŉ": "'n",
    "϶": r"$\ni$",
    "ΐ": r"$\acute{\ddot{\iota}}$",
}
_ACCENTS = {
    **dict(zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307", "`'^~=u.", strict=True)),
    **dict(zip("\u0308\u030a\u030b\u030c\u0323\u0327\u0328\u0331", '"rHvdckb', strict=True)),
    "\u0326": "textcommabelow",
}
# Vietnamese diacritics, which LaTeX's default fonts lack.
_COMPOSED_DIACRITICS = {
    "\u031b": r"\mbox{%s\kern-.1em\lower.15ex\hbox{'}\kern-.1em}",
    "\u0309": r"{\protect\ooalign{%s\crcr\hfil\raise.3ex\hbox{'}\hfil}}",
}
# Without amssymb, LaTeX defines these commands to raise an error.
_FROM_AMSSYMB = {r"\sqsubset", r"\sqsupset", r"\mho", r"\Box", r"\Diamond", r"\leadsto", r"\Join"}
_NEEDS_T1 = re.compile(r"\\(k|DH|dh|TH|th|DJ|dj|NG|ng|guil\w+|quote\w+base)\b")


def format_label(prefix: str, study_name: str, stem: str) -> str:
    return re.sub("[^A-Za-z0-9:-]", "-", f"{prefix}:{encode_file_stem(study_name)}:{stem}")


@lru_cache(maxsize=4096)
def escape_latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", "".join(map(_escape_character, unicodedata.normalize("NFC", text))))


@lru_cache(maxsize=1024)
def _escape_character(character: str) -> str:
    if character in _OVERRIDES:
        return _OVERRIDES[character]
    if not character.isprintable():
        return " "
    base, *marks = list(unicodedata.normalize("NFKD", character))
    script = unicodedata.name(base, "").partition(" ")[0]
    if script == "LATIN" and all(mark in _ACCENTS or mark in _COMPOSED_DIACRITICS for mark in marks):
        latex = _apply_accents(_encode_character(base), marks)
    elif script == "GREEK":
        latex = _encode_character(character if marks or character in "ϑϕϖϱϵ" else base)
    elif script != "LATIN" and (character.isalpha() or script in ("CJK", "IDEOGRAPHIC", "FULLWIDTH")):
        # Other scripts are left unchanged, for an engine or package that supports them.
        return character
    else:
        latex = _encode_character(character)
    if _NEEDS_T1.search(latex):
        return rf"{{\fontencoding{{T1}}\selectfont{latex}}}"
    commands = re.findall(r"\\(?!ensuremath)[a-zA-Z]{3,}", latex)
    is_letter = script == "GREEK" or (script == "LATIN" and marks)
    if latex.isascii() and (ord(character) < 0x180 or is_letter or not commands):
        return latex
    # Fall back to the code point if the document's packages and engine lack the command.
    required_command = commands[-1] if commands else r"\Umathchar"
    required_command = r"\varnothing" if required_command in _FROM_AMSSYMB else required_command
    return rf"\ifdefined{required_command}{{}}{latex}\else{{U+{ord(character):04X}}}\fi{{}}"


def _encode_character(character: str) -> str:
    return unicode_to_latex(character, unknown_char_warning=False)


def _apply_accents(letter: str, marks: list[str]) -> str:
    # Apply marks below the letter last, since TeX places an accent above only on a single letter.
    for n, mark in enumerate(sorted(marks, key=lambda mark: unicodedata.combining(mark) != 230)):
        is_above = unicodedata.combining(mark) == 230
        letter = r"\i" if letter == "i" and is_above else letter
        if mark in _COMPOSED_DIACRITICS:
            letter = _COMPOSED_DIACRITICS[mark] % f"{{{letter}}}"
        elif n and is_above:
            accent = rf"\{_ACCENTS[mark]}{{}}"
            letter = rf"{{\protect\ooalign{{{letter}\crcr\hfil\raise.45ex\hbox{{{accent}}}\hfil}}}}"
        else:
            letter = rf"\{_ACCENTS[mark]}{{{letter}}}"
    return letter
