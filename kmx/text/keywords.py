"""The words that distinguish each group of texts from the others."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from math import log

MAX_KEYWORDS = 8
_MAX_CHARACTERS = 5000
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
"""Kana and Chinese characters, which are written without spaces, so that character bigrams stand for words."""
_MARKS = "\u0300-\u036f\u0900-\u0963\u0981-\u0e4e"
"""Combining accents and the vowel signs of Indic scripts, which are not word characters in `re`."""
_WORD = re.compile(rf"(?:[^\W_{_UNSPACED}]|[{_MARKS}])+(?:['’]\w+)?")
_BIGRAM = re.compile(f"(?=([{_UNSPACED}]{{2}}))")
_MARKUP = re.compile(r"https?://\S+|</?\w+ ?/?>|&\w+;")
_CONTRACTION = re.compile(r"\w+n['’]t$|['’](?:s|m|d|re|ve|ll)$")
_TOPICAL_STOP_WORDS = frozenset(["amount", "bill", "call", "detail", "fire", "interest", "name", "system", "top"])
"""scikit-learn lists these as stop words, but they can be a topic."""
_EXTRA_STOP_WORDS = frozenset(["did", "does", "just", "got"])


def find_keywords(groups: Sequence[Sequence[str]], sizes: Sequence[int], min_count: int = 1) -> list[list[str]]:
    """Return the keywords of each of `groups`, best first. A group is a sample from a cluster of `sizes` texts.

    A word that is in the fraction p of a cluster's texts and q of the others' scores p log(p / q), its term of the
    Kullback-Leibler divergence. It must be in at least `min_count` texts of the group.
    """
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    stop_words = ENGLISH_STOP_WORDS - _TOPICAL_STOP_WORDS | _EXTRA_STOP_WORDS
    counts = [Counter(word for text in group for word in _extract_words(text) - stop_words) for group in groups]
    weights = [size / max(1, len(group)) for group, size in zip(groups, sizes, strict=True)]
    totals: dict[str, float] = {}
    for group_counts, weight in zip(counts, weights, strict=True):
        for word, count in group_counts.items():
            totals[word] = totals.get(word, 0) + weight * count
    keywords, total_size = [], sum(sizes)
    for group_counts, weight, size in zip(counts, weights, sizes, strict=True):
        # A word in one text does not describe a cluster, unless no word repeats.
        threshold = max(min_count, min(2, max(group_counts.values(), default=0)))
        scores = {}
        for word, count in group_counts.items():
            inside = weight * count / size
            outside = (totals[word] - weight * count + 0.5) / (total_size - size + 1) if total_size > size else 1e-9
            if count >= threshold and inside > outside:
                scores[word] = round(inside * log(inside / outside), 12)
        keywords.append(_select_distinct_words(sorted(scores, key=lambda word: (-scores[word], word))))
    return keywords


def _extract_words(text: str) -> set[str]:
    text = _MARKUP.sub(" ", unicodedata.normalize("NFKC", text[:_MAX_CHARACTERS]).lower())
    words = {_CONTRACTION.sub("", word) if not word.isalnum() else word for word in _WORD.findall(text)}
    return {word for word in words if len(word) > 1 and not word.isdigit()}.union(_BIGRAM.findall(text))


def _select_distinct_words(ranked: list[str]) -> list[str]:
    """Return the first `MAX_KEYWORDS` of `ranked`, skipping the plural or the singular of an earlier word."""
    selected: dict[str, str] = {}
    for word in ranked[: 2 * MAX_KEYWORDS]:
        selected.setdefault(word.removesuffix("s"), word)
    return list(selected.values())[:MAX_KEYWORDS]
