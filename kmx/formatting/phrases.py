"""Format counts, lists and user-supplied text for messages."""

import re
from collections.abc import Sequence
from itertools import groupby


def quote_text(text: str) -> str:
    """Quote `text`, truncated to 40 characters."""
    return f"'{text}'" if len(text) <= 40 else f"'{text[:37]}...'"


def format_list(items: Sequence[str], max_items: int = 6, total_count: int | None = None) -> str:
    """Join the first `max_items` of `items`, and append how many of `total_count` are omitted."""
    joined, omitted_count = ", ".join(items[:max_items]), (total_count or len(items)) - max_items
    return f"{joined} and {omitted_count:,} more" if omitted_count > 0 else joined


def join_names(items: Sequence[str], max_items: int = 8) -> str:
    """Join `items` as `A, B and C`, abbreviated to `max_items` entries."""
    entries = [*items[: max_items - 1], f"{len(items) - max_items + 1:,} more"] if len(items) > max_items else items
    return f"{', '.join(entries[:-1])} and {entries[-1]}" if len(entries) > 1 else "".join(entries)


def format_count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def format_cluster(cluster: int, names: Sequence[str]) -> str:
    """Refer to `cluster` by its number and by its entry in `names`, if that is not empty. A negative one is noise."""
    if cluster < 0:
        return "no cluster (-1)"
    return f"cluster {cluster} ({names[cluster]})" if names[cluster] else f"cluster {cluster}"


def collapse_components(names: Sequence[str]) -> list[str]:
    """Replace each run of more than three `names` such as `text[1]`, `text[2]` by `text (384 components)`."""
    collapsed: list[str] = []
    for base, group in groupby(names, lambda name: re.sub(r"\[\d+\]$", "", name)):
        run = list(group)
        collapsed += [f"{base} ({len(run):,} components)"] if len(run) > 3 and run[0] != base else run
    return collapsed
