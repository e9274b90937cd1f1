"""The order of the levels of rating scales, sizes, numbered labels, ranges and named cycles."""

import re
from collections.abc import Collection, Sequence

from kmx.column_types import ColumnType
from kmx.formatting.typed_values import MONTHS, WEEKDAYS

_NONRESPONSE = re.compile(
    r"(?:i )?(?:do not|don t|dont|did not) know(?: .*)?|dk|not applicable|does not apply|n a|no (?:answer|response)"
    r"|(?:prefer|rather) not(?: to)? (?:say|answer)|refused?|declined?(?: to .*)?|unknown|missing|skipped|no opinion"
    r"|not (?:sure|stated|answered|asked|rated)|unsure|can(?:not| t) (?:say|choose)|keine angabe|weiss nicht"
)
_NEUTRAL = re.compile(r"neutral|neither(?: .* n?or .*)?|undecided|indifferent|mixed|(?:about )?the same|no change")
_INTENSITIES = {
    **dict.fromkeys(["slightly", "a little", "a bit", "mildly"], 1),
    **dict.fromkeys(["somewhat", "tend to", "partly", "partially", "rather"], 2),
    **dict.fromkeys(["moderately", "fairly"], 3),
    **dict.fromkeys(["mostly", "quite"], 4),
    "": 5,
    **dict.fromkeys(["very", "strongly", "highly", "much", "a lot"], 6),
    **dict.fromkeys(["extremely", "completely", "totally", "entirely", "definitely", "very strongly", "fully"], 7),
}
_NEGATIONS = {"not at all": -8, "not": -5, "not very": -2, "not so": -2, "not too": -2, "not really": -2}
_MODIFIER = "|".join(sorted(filter(None, [*_INTENSITIES, *_NEGATIONS]), key=len, reverse=True))
_MODIFIED_WORD = re.compile(rf"(?:({_MODIFIER}) )?(\w+)(?: ({_MODIFIER}))?")
_ANTONYMS = {"difficult": "easy", "hard": "easy", "worse": "better", "negative": "positive", "oppose": "support"}
_ANTONYMS |= {"less": "more", "false": "true", "sad": "happy", "bad": "good", "liberal": "conservative"}
_SCALES = [
    [tuple(step.split("|")) for step in scale.split(", ")]
    for scale in [
        "never, almost never|hardly ever|very rarely, *rarely|seldom|infrequently, occasionally, *sometimes,"
        " about half the time|half the time, fairly often, often|frequently, very often"
        "|very frequently, usually|most of the time, almost always|nearly always, always|all the time",
        "never, rarely|less often|less than once a year, yearly|annually|once a year, a few times a year"
        "|several times a year, quarterly|less than once a month|less than monthly, monthly|once a month,"
        " a few times a month|several times a month|2 3 times a month|fortnightly|less than once a week,"
        " weekly|once a week, twice a week, a few times a week|several times a week|2 3 times a week,"
        " 4 6 times a week|most days|almost daily|almost every day, daily|every day|once a day,"
        " several times a day|multiple times a day, hourly",
        "not at all|none, very little, a little|little|slightly|a little bit|several days, somewhat|some,"
        " moderately|a moderate amount|more than half the days, quite a bit|quite a lot|much, a lot|very|very much"
        "|nearly every day, a great deal|extremely|completely",
        "terrible|awful, very poor|very bad, poor|bad, below average, fair, average|ok|okay|neutral|acceptable"
        "|satisfactory, above average, *good, very good, great, excellent, outstanding|exceptional",
        "none|no, very low|lowest, low, medium low|lower middle, *medium|med|mid|middle|moderate|average|normal,"
        " medium high|upper middle, high, very high|vhigh|highest, critical|extreme|urgent",
        "none|absent|no, minimal, mild|slight|minor|light, *moderate, moderately severe, severe|major|heavy,"
        " very severe, critical|extreme",
        "xxs|2xs, xs|extra small|x small|very small|tiny|micro, *s|small, *m|medium|med|mid|midsize, *l|large|big,"
        " *xl|extra large|x large|very large|huge, xxl|2xl|xx large, xxxl|3xl, 4xl",
        "very short, short, medium|average, long|tall, very long|very tall",
        "beginner|novice, basic|elementary, intermediate, advanced, expert",
        "none|no formal education, primary|primary school|elementary, less than high school|some high school"
        "|middle school, secondary|secondary school|high school|high school diploma|high school graduate,"
        " some college, associate|associate s|associate degree|associate s degree, tertiary|college|university"
        "|bachelor|bachelors|bachelor s|bachelor s degree|undergraduate, master|masters|master s|master s degree"
        "|graduate|postgraduate, phd|ph d|doctorate|doctoral degree",
        "bronze, silver, gold, platinum, diamond",
    ]
]
"""Each scale's steps from lowest to highest, with their synonyms. A starred step always counts between others."""
_NUMBERED_LABEL = re.compile(r"\(?(-?\d{1,2}) ?[-–=:.)] ?[^\W\d].*|(-?\d{1,2}) \(\D.*\)|\D+ \((-?\d{1,2})\)")
_AMOUNT = r"[$€£]? ?(-?\d[\d,]*(?:\.\d+)?) ?(k\b)?"
_UNIT = r"(?: ?[a-z%]+)?"
_RANGES = [
    (re.compile(rf"(?:<=?|≤|under|below|less than|fewer than|up to) ?{_AMOUNT}{_UNIT}"), -1),
    (re.compile(rf"{_AMOUNT}{_UNIT} (?:or|and) (?:less|fewer|under|younger|below)"), -1),
    (re.compile(rf"[(\[]?{_AMOUNT}{_UNIT} ?(?:-|–|to|, |,(?=.*[)\]])) ?{_AMOUNT}{_UNIT}[)\]]?"), 0),
    (re.compile(rf"(?:>=?|≥|over|above|more than|at least) ?{_AMOUNT}{_UNIT}"), 1),
    (re.compile(rf"{_AMOUNT}{_UNIT}(?: ?\+| (?:or|and) (?:more|over|older|above|up)){_UNIT}"), 1),
    (re.compile(_AMOUNT), 0),
]
"""Each pattern, with the side on which its range is open."""
_COMPASS_POINTS = tuple("N NNE NE ENE E ESE SE SSE S SSW SW WSW W WNW NW NNW".split())  # noqa: SIM905
_MIN_LEVELS = 3


def _normalize_label(label: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", label.casefold()))


def is_nonresponse(label: str) -> bool:
    """Return whether `label`, such as "Don't know", is outside any scale."""
    return bool(_NONRESPONSE.fullmatch(_normalize_label(label).lstrip("0123456789 ")))


def order_levels(labels: Collection[str], sibling_labels: Collection[str] = ()) -> tuple[str, ...]:
    """Return the scale of `labels` from lowest to highest, without nonresponse; or () if they are not a known scale.

    The scale includes the unused steps that `labels` imply, so that equal steps are equal distances. So are inner
    steps among `sibling_labels`, the levels of the file's other ordinal columns.
    """
    answers = [label for label in labels if not is_nonresponse(label)]
    if len(answers) < _MIN_LEVELS:
        return ()
    ranks = _rank_listed_steps(answers, sibling_labels) or _rank_modified_words(answers, sibling_labels)
    ranks = ranks or _rank_numbered_labels(answers) or _rank_ranges(answers)
    return tuple(sorted(ranks, key=ranks.__getitem__)) if len(set(ranks.values())) == len(ranks) else ()


def _rank_listed_steps(labels: Sequence[str], sibling_labels: Collection[str]) -> dict[str, float]:
    for scale in _SCALES:
        rank_by_name = {name.lstrip("*"): rank for rank, step in enumerate(scale) for name in step}
        ranks: dict[str, float] = {label: rank_by_name.get(_normalize_label(label), -1) for label in labels}
        if (lowest := min(ranks.values())) >= 0 and len(used := set(ranks.values())) == len(labels):
            implied = {
                rank: name[1:].upper() if len(name) <= 3 else name[1:]
                for rank, (name, *_) in enumerate(scale)
                if name[0] == "*"
            }
            implied |= {rank_by_name.get(_normalize_label(label), -1): label for label in sorted(sibling_labels)}
            return ranks | {
                name: rank for rank, name in implied.items() if lowest < rank < max(used) and rank not in used
            }
    return {}


def _rank_modified_words(labels: Sequence[str], sibling_labels: Collection[str]) -> dict[str, float]:
    """Rank `labels` that grade one word or its opposite, such as "somewhat agree" and "strongly disagree"."""
    ranks: dict[str, float] = {}
    matches = {}
    for label in labels:
        if _NEUTRAL.fullmatch(text := _normalize_label(label)):
            ranks[label] = 0
        elif text == "not at all":
            ranks[label] = _NEGATIONS[text]
        elif match := _MODIFIED_WORD.fullmatch(text):
            matches[label] = match[2], " ".join(filter(None, [match[1], match[3]]))
        else:
            return {}
    words = {word for word, _ in matches.values()}
    positive = min(words, key=lambda word: (word in _ANTONYMS, len(word)), default="")
    negatives = words - {positive}
    prefixed = [prefix + positive for prefix in ("dis", "un", "in", "im")]
    if not all(word in prefixed or _ANTONYMS.get(word) == positive for word in negatives):
        return {}
    # Among labels of one negative word, such as "disagree" and "strongly disagree", the stronger is the lower.
    if not negatives and (positive in _ANTONYMS or positive.startswith(("dis", "un"))):
        positive = ""
    for label, (word, modifier) in matches.items():
        if (intensity := _INTENSITIES.get(modifier) or _NEGATIONS.get(modifier)) is None:
            return {}
        ranks[label] = intensity if word == positive else -intensity
    if negatives:
        # A bipolar scale is symmetric.
        for label, (word, modifier) in matches.items():
            if modifier in _INTENSITIES and -ranks[label] not in ranks.values():
                opposite = min(negatives) if word == positive else positive
                ranks[f"{modifier} {opposite}".strip().capitalize()] = -ranks[label]
        neutral = sorted(label for label in sibling_labels if _NEUTRAL.fullmatch(_normalize_label(label)))
        if neutral and 0 not in ranks.values():
            ranks[neutral[0]] = 0
    return ranks


def _rank_numbered_labels(labels: Sequence[str]) -> dict[str, float]:
    """Rank `labels` such as "1 - Poor", 2, 3, 4 and "5 - Excellent". Numbered names ("1 - North") are unordered."""
    matches = {label: _NUMBERED_LABEL.fullmatch(label) for label in labels if not label.isdecimal()}
    if not matches or not all(matches.values()):
        return {}
    ranks: dict[str, float] = {label: int(label) for label in labels if label not in matches}
    if not ranks and not order_levels([re.sub(r"^[\W\d]+|[\W\d]+$", "", label) for label in labels]):
        return {}
    return ranks | {label: int(next(filter(None, match.groups()))) for label, match in matches.items() if match}


def _rank_ranges(labels: Sequence[str]) -> dict[str, float]:
    """Rank `labels` such as "<18", "18-24" and "65+", if the ranges do not overlap."""
    bounds = {}
    for label in labels:
        for pattern, side in _RANGES:
            if match := pattern.fullmatch(label.casefold()):
                pairs = zip(match.groups()[::2], match.groups()[1::2], strict=True)
                numbers = [float(digits.replace(",", "")) * (1000 if suffix else 1) for digits, suffix in pairs]
                # In 10-20k, the suffix applies to both bounds.
                if len(numbers) == 2 and match[4] and not match[2] and 1000 * numbers[0] < numbers[1]:
                    numbers[0] *= 1000
                bounds[label] = numbers[0], numbers[-1], side
                break
        else:
            return {}
    ordered = sorted(bounds, key=lambda label: (bounds[label][2], bounds[label]))
    edges = [edge for label in ordered for edge in bounds[label][:2]]
    has_range = any(low < high or side for low, high, side in bounds.values())
    return {label: rank for rank, label in enumerate(ordered)} if has_range and edges == sorted(edges) else {}


def find_cycle_index(label: str, levels: Sequence[str]) -> int | None:
    """Return the index in `levels` of `label`, which may be abbreviated (Tue) or spelled out (north-east)."""
    text = _normalize_label(label).replace(" ", "")
    if tuple(levels) == _COMPASS_POINTS:
        text = re.sub("north|south|east|west", lambda match: match[0][0], text).upper()
        return levels.index(text) if text in levels else None
    matches = (index for index, level in enumerate(levels) if len(text) >= 3 and level.casefold().startswith(text))
    return next(matches, None)


def detect_named_cycle(labels: Collection[str], min_count: int | None = None) -> ColumnType | None:
    """Return the cyclic type whose names `labels` are: weekdays, months or compass points.

    At least `min_count` of the names must occur; by default, enough to rule out a coincidence.
    """
    # North, South, East and West are more often regions than directions.
    for levels, default_count in ((WEEKDAYS, 5), (MONTHS, 5), (_COMPASS_POINTS, 7)):
        indices = {find_cycle_index(label, levels) for label in labels}
        if None not in indices and len(indices) >= (min_count or default_count):
            return ColumnType("cyclic", levels, len(levels))
    return None
