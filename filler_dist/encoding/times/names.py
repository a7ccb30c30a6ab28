"""What the names of columns, variables and dimensions say about time."""

import posixpath
import re
from collections.abc import Iterable

from filler_dist.source import Variable

PARTS = {
    "year": r"year|yr|yyyy|yy|jahr",
    "quarter": r"quarter|qtr",
    "month": r"month|mon|mo|mnth|mth|mm|monat",
    "week": r"week|wk|(iso|epi)week|weekofyear",
    "day": r"day|dy|dd|dayofmonth|tag",
    "day of year": r"doy|dayofyear|[jy]day|julianday",
    "hour": r"hour|hr|hh|hourofday|stunde",
    "minute": r"minute|min|mn|mi|mm",  # the second of two columns MM and mm
    "second": r"second|sec|ss",
}
DATE = re.compile(r"(date)?(time)?(stamp)?|ts|ds|dt|datum|fecha|epoch|unix(time)?|period|yyyymm.*")
TIME_OF_DAY = re.compile(r"time|hour|hr|clock|(uhr)?zeit|heure|hora")
HEART_RATE = "HR"  # an hour only beside a year
# Not T, which is a temperature, nor plurals such as hours and years, which are amounts.
COUNT = re.compile(
    r"t|hr|(?i:(time)?(step|stamp)|time(point|idx|index|s|sec|ms|min|h)?|date|period|cycle|epoch"
    r"|year|yr|month|week|day|doy|hour|minute|second|elapsed(time)?)"
)


def plain(name: str) -> str:
    """Without units in brackets, and with nothing but letters and digits."""
    return re.sub(r"[(\[].*|[\W_]", "", name)


def own_name(variable: Variable) -> str:
    """Without its group. A slash in brackets, as in `Date (d/m/y)`, is no path."""
    return posixpath.basename(re.sub(r"[(\[].*", "", variable.name))


def says(pattern: re.Pattern[str], variable: Variable) -> bool:
    """Whether a word of the name is such a one, as in TIMESTAMP_START or startTime."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", variable.name)
    return any(pattern.fullmatch(word.lower()) for word in words)


def is_called(pattern: re.Pattern[str], variable: Variable) -> bool:
    return bool((name := plain(own_name(variable)).lower()) and pattern.fullmatch(name))


def is_count(name: str) -> bool:
    return bool(COUNT.fullmatch(plain(name)))


def parts_among(variables: Iterable[Variable]) -> dict[str, Variable]:
    """The first variable that is called after each part of a date."""
    found: dict[str, Variable] = {}
    for variable in variables:
        called = (part for part, names in PARTS.items() if is_called(re.compile(names), variable))
        if part := next((part for part in called if part not in found), None):
            found[part] = variable
    return {x: v for x, v in found.items() if "year" in found or own_name(v) != HEART_RATE}
