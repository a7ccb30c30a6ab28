"""Plain text for a terminal or a log."""

import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

WIDTH = 100


class Printed:
    """A command's result, as a dataclass. `str()` gives its text, and `to_dict()` its JSON."""

    def to_dict(self: Any) -> dict[str, Any]:
        return asdict(self)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


def printable(text: object) -> str:
    """Names come from the data. One with a control character must not steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def facts(pairs: Iterable[tuple[str, object]]) -> list[str]:
    """Wrapped `name  value` lines. A pair without a value is left out."""
    return [
        textwrap.fill(
            printable(value),
            WIDTH,
            initial_indent=f"  {name:<16}",
            subsequent_indent=" " * 18,
            break_long_words=False,
            break_on_hyphens=False,
        )
        for name, value in pairs
        if value
    ]


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    cells = [header, *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def figure(value: object) -> str:
    """A column's mean or level. None is left blank."""
    return f"{value:.6g}" if isinstance(value, float) else "" if value is None else str(value)


def duration(seconds: float) -> str:
    """In the largest unit of which it is one at least."""
    year = 365.2425 * 86_400
    units = {"year": year, "month": year / 12, "day": 86_400, "hour": 3600, "minute": 60}
    unit, length = next((x for x in units.items() if seconds >= 0.999 * x[1]), ("second", 1))
    number = f"{seconds / length:.3g}"
    return f"{number} {unit}{'s' * (number != '1')}"
