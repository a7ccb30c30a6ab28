"""The longest gap that is filled: a time such as 6h, or a number of steps."""

import re
from typing import NamedTuple, Self

from filler_dist.errors import InputError

SECONDS = {
    r"ms|milliseconds?": 1e-3,
    r"s|secs?|seconds?": 1.0,
    r"mins?|minutes?": 60.0,  # not m, which may be months
    r"h|hrs?|hours?": 3600.0,
    r"d|days?": 86_400.0,
    r"w|weeks?": 604_800.0,
}
TOO_LONG = "in gaps longer than --max-gap"  # why such cells stay
SLACK = 0.25  # of a step: clocks jitter, and months differ


class MaxGap(NamedTuple):
    amount: float
    is_time: bool  # in seconds, and not in steps

    @classmethod
    def parse(cls, text: str) -> Self:
        if found := re.fullmatch(r"(\d+(?:\.\d+)?) ?([a-z]*)", text.strip().lower()):
            number, unit = found.groups()
            if not unit and number.isdecimal():
                return cls(float(number), False)
            for names, seconds in SECONDS.items():
                if re.fullmatch(names, unit):
                    return cls(float(number) * seconds, True)
        raise InputError(
            f"--max-gap takes a number of steps, or a time such as 90s, 30min, 6h, 2d or 1w; not "
            f"{text!r}."
        )

    def limit(self, step: float, has_calendar: bool) -> float:
        """In the unit of the times. A gap lasts from one observation to the next, less a step."""
        if self.is_time and not has_calendar:
            raise InputError(
                "--max-gap is a time, and the data's times have no dates. Give a number of steps."
            )
        return (self.amount if self.is_time else self.amount * step) + SLACK * step
