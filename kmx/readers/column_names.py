"""What a column's name implies about its type. Each function takes the name's `patterns.split_words`."""

import re
from collections.abc import Sequence

from kmx.column_types import ColumnType, build_geographic_type


def _make_word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


PRICE_WORDS = _make_word_set("price prices cost fee fare tariff msrp preis prix precio")
AMOUNT_WORDS = _make_word_set(
    "amount amt total sales revenue spend spent spending payment paid value sum subtotal turnover betrag umsatz"
)
COUNT_WORDS = _make_word_set("n num count counts qty quantity units items anzahl menge")
_QUANTITY_WORDS = (
    PRICE_WORDS
    | AMOUNT_WORDS
    | COUNT_WORDS
    | _make_word_set(
        """per pro mean avg average median peak min max pct percent share rate ratio freq frequency score points
        income salary wage wages budget profit balance assets debt rent gdp cap pop population size length width
        height weight depth area volume mass distance dist elevation altitude mileage miles km kg mm cm sqft age
        years months weeks days hours minutes seconds ms duration elapsed speed temp temperature pressure dose
        energy power bytes views clicks votes followers visits orders purchases calls children kids rooms bedrooms
        employees lines usd eur gbp"""
    )
)
_RELATION_WORDS = _make_word_set("per pro to from in at on by of since until with")
"""In a name such as distance_to_store, the last word is not what the column holds."""
_CODE_WORDS = _make_word_set(
    """code cd type category store shop branch outlet region zone district county state province country
    ward department dept division site station warehouse channel brand vendor supplier
    occupation industry sector race ethnicity marital diagnosis icd naics sic nace fips mcc filiale"""
)
_NUMBERING_WORDS = _make_word_set("no nr num number key")
_DURATION_WORDS = _make_word_set(
    """duration elapsed length runtime pace lap split wait waiting delay spent total avg average mean net chip gun
    hours minutes dauer"""
)
_CLOCK_WORDS = _make_word_set(
    """clock hour start started end ended begin arrival arrive departure depart bedtime bed wake wakeup waketime
    open opens close closes login logout checkin checkout pickup dropoff at tod uhrzeit sunrise sunset"""
)
_UNIT_WORDS = {
    "milliseconds": _make_word_set("ms msec millis milliseconds"),
    "minutes": _make_word_set("min mins minutes"),
    "hours": _make_word_set("h hh hr hrs hours"),
    "days": _make_word_set("days"),
}
_ANGLE_WORDS = _make_word_set(
    "bearing heading azimuth direction dir winddir wdir wd aspect hue course cog yaw angle phase orientation"
)
_ANGLE_UNITS = _make_word_set("deg degree degrees rad radians")
_PERIOD_BY_NAME = {
    **dict.fromkeys(["hour", "hr", "hourofday", "houroftheday", "timeofday", "stunde"], 24),
    **dict.fromkeys(["weekday", "dayofweek", "dow", "wday", "wochentag"], 7),
    **dict.fromkeys(["month", "mnth", "monthofyear", "monat"], 12),
    **dict.fromkeys(["weekofyear", "isoweek"], 53),
    **dict.fromkeys(["dayofyear", "doy", "yday"], 366),
}
_LATITUDE_WORDS = _make_word_set("lat latitude breitengrad latitud")
_LONGITUDE_WORDS = _make_word_set("lon lng long longitude längengrad longitud")


def has_quantity_name(words: Sequence[str]) -> bool:
    return not _QUANTITY_WORDS.isdisjoint(words)


def has_count_name(words: Sequence[str]) -> bool:
    """Return whether `words` are a quantity's name or a plural noun, such as nights or seats."""
    return has_quantity_name(words) or (len(words) == 1 and bool(re.fullmatch("[a-z]{2,}[^aisu]s", words[0])))


def has_additive_name(words: Sequence[str]) -> bool:
    """Return whether `words` name an amount or a count, whose sum over events is meaningful."""
    is_ratio = not {"unit", "per", "mean", "avg", "average", "rate", "pct"}.isdisjoint(words)
    return not is_ratio and not (AMOUNT_WORDS | COUNT_WORDS | PRICE_WORDS).isdisjoint(words)


def has_code_name(words: Sequence[str]) -> bool:
    """Return whether `words` name a nominal code, as store_code, region and branch_no do."""
    words = words[:-1] if len(words) > 1 and words[-1] in _NUMBERING_WORDS else words
    if not words or not _RELATION_WORDS.isdisjoint(words[:-1]):
        return False
    if words[-1] in ("code", "cd", "type"):
        return COUNT_WORDS.isdisjoint(words)
    return (words[-1] in _CODE_WORDS or words[-1].endswith("code")) and not has_quantity_name(words)


def has_duration_name(words: Sequence[str]) -> bool:
    return not _DURATION_WORDS.isdisjoint(words)


def has_clock_name(words: Sequence[str]) -> bool:
    return (not _CLOCK_WORDS.isdisjoint(words) or "timeofday" in "".join(words)) and not has_duration_name(words)


def find_duration_unit(words: Sequence[str]) -> str:
    """Return the key of `SECONDS_PER_UNIT` that `words` mention, or "" for seconds."""
    return next((unit for unit, names in _UNIT_WORDS.items() if not names.isdisjoint(words)), "")


def find_calendar_period(words: Sequence[str]) -> int:
    """Return the period of a calendar field such as start_hour or day_of_week, or 0."""
    words = words[:-1] if len(words) > 1 and words[-1] in ("utc", "local", "num", "number", "no") else words
    for start in range(max(0, len(words) - 4), len(words)):
        if period := _PERIOD_BY_NAME.get("".join(words[start:])):
            qualifiers = [word for word in words[:start] if word != "peak"]
            is_window = not {"last", "this", "next", "prev", "previous", "first"}.isdisjoint(qualifiers[-1:])
            is_rate = has_quantity_name(qualifiers) or not _RELATION_WORDS.isdisjoint(qualifiers)
            return 0 if is_window or is_rate else period
    return 0


def has_angle_name(words: Sequence[str]) -> bool:
    """Return whether `words` name a direction, as wind_direction_deg does and bearing_temperature does not."""
    words = [word for word in words if word not in _ANGLE_UNITS and not word[0].isdigit()]
    return bool(words) and words[-1] in _ANGLE_WORDS and _RELATION_WORDS.isdisjoint(words)


def find_geographic_type(words: Sequence[str]) -> ColumnType | None:
    """Return the type of a column named like pickup_lat or lon2. The other words are its location."""
    for index, word in enumerate(words):
        stem = word.rstrip("0123456789")
        if stem in _LATITUDE_WORDS or stem in _LONGITUDE_WORDS:
            location = " ".join(filter(None, [*words[:index], word[len(stem) :], *words[index + 1 :]]))
            # Coordinates are often labeled with their positive direction.
            location = " ".join(part for part in location.split() if part not in ("n", "e", "north", "east", "x", "y"))
            return build_geographic_type(stem in _LONGITUDE_WORDS, location)
    return None
