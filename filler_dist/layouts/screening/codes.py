"""Numbers that people write for "no value" without declaring them, and when one stands out."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from filler_dist.encoding.numeric import HUGE, HUGE_TOLERANCE, cast_or_none

# Of instruments and file formats. The codes of surveys follow a pattern: see `_runs`.
CONVENTIONAL = (
    *("-9999", "-999", "-999.25", "-200", "-9.99e8"),
    *("1e20", "9.999e20", "1e30", "-1e30", "-9.99e33", "9.97e36", "-3.4e38"),
)
MOST_DIGITS, MOST_DECIMALS = 15, 4
SIEVE = 2**10  # below this, the whole part of a value rules most out before they are looked up
LEADING = re.compile(r"7+|8+|9+[78]?")  # the digits of a code that is enough to raise a doubt


class Code(NamedTuple):
    text: str  # as --missing takes it
    value: float  # as stored
    leads: bool  # 66 and 995 are round numbers too, and count only beside another code

    @property
    def is_telling(self) -> bool:
        """Whether it is too long to turn up by chance, as 77 does."""
        return not -99 < self.value <= 99.9


@dataclass(frozen=True)
class Codes:
    """All that a variable's type can hold, in the order of their physical values."""

    codes: tuple[Code, ...]
    by_text: dict[str, Code]
    stored: np.ndarray
    spans: np.ndarray  # (2, codes) the least and the greatest physical value that match each
    sieve: np.ndarray  # (SIEVE + 1,) by `_mesh`: whether any code is there
    scale: float
    offset: float

    @staticmethod
    @lru_cache(maxsize=64)
    def of(dtype: np.dtype, scale: float, offset: float) -> "Codes":
        codes = _held(dtype)[:: 1 if scale > 0 else -1]
        stored = np.array([code.value for code in codes])
        slack = np.where(np.abs(stored) > HUGE, np.abs(stored) * HUGE_TOLERANCE, 0)
        spans = np.sort(np.stack([stored - slack, stored + slack]) * scale + offset, axis=0)
        sieve = np.bincount(_mesh(spans).ravel(), minlength=SIEVE + 1) > 0
        by_text = {code.text: code for code in codes}
        return Codes(codes, by_text, stored, spans, sieve, scale, offset)

    def find(self, values: np.ndarray) -> np.ndarray:
        """The number of the code that each physical value is, or -1."""
        found = np.full(values.shape, -1, np.int16)
        places = np.flatnonzero(self.sieve.take(_mesh(values)))
        likely = values.take(places)
        numbers = self.spans[0].searchsorted(likely, "right") - 1
        found.put(places, np.where(likely <= self.spans[1][numbers], numbers, -1))
        return found

    def as_stored(self, low: Any, high: Any) -> tuple[Any, Any]:
        """A range of physical values."""
        ends = (low - self.offset) / self.scale, (high - self.offset) / self.scale
        return ends if self.scale > 0 else ends[::-1]


def is_far(code: Any, low: Any, high: Any) -> Any:
    """Whether codes stand out from the range of the other values. It may be empty."""
    # Tails are long, and get capped, on the positive side.
    usual = np.where(code < 0, 0.5, 1) * (high - low)
    # However narrow the range, 99 is at home beside 100, and 999 beside 1013.
    is_distant = np.maximum(low - code, code - high) > np.maximum(usual, np.abs(code) / 3)
    return is_distant | ((code < 0) & (low >= 0))


def standing_out(found: list[Code], low: float, high: float) -> list[Code]:
    """Which of a column's codes are far from its other values, and from the codes that are not."""
    far = found
    while True:
        if low > high:  # it holds nothing else
            near = [code for code in far if not code.is_telling]
        else:
            near = [code for code in far if not is_far(code.value, low, high)]
        if not near:
            return far
        far, values = [code for code in far if code not in near], [code.value for code in near]
        low, high = min(low, *values), max(high, *values)


def _mesh(values: np.ndarray) -> np.ndarray:
    """The whole part of each magnitude, up to SIEVE. That of NaN is 0."""
    return np.minimum(np.fmax(np.abs(values), 0), SIEVE).astype(np.int16)


@lru_cache
def _held(dtype: np.dtype) -> tuple[Code, ...]:
    """In ascending order."""
    found: dict[float, Code] = {}
    for text, leads in itertools.chain(((text, True) for text in CONVENTIONAL), _runs()):
        if (held := cast_or_none(text, dtype)) is None:
            continue
        # In float32, 99999999 is the round number 1e8. Only its negative is still a code.
        if float(str(held)) == float(text) or text in CONVENTIONAL or re.fullmatch(r"-9+", text):
            found.setdefault(float(held), Code(text, float(held), leads))
        if dtype == np.float64 and "." in text and float(str(np.float32(text))) == float(text):
            widened = float(np.float32(text))  # the column was float32 once
            found.setdefault(widened, Code(repr(widened), widened, leads))
    return tuple(found[value] for value in sorted(found))


def _runs() -> Iterator[tuple[str, bool]]:
    """Codes such as 77, 999.9, -99.99 and 9998, shortest first, and whether each leads."""
    yield from ((text, True) for text in ("-7", "-8", "-9", "-9.9"))
    for length in range(2, MOST_DIGITS + 1):
        runs = [digit * length for digit in "5678"]
        for digits in runs + [f"{'9' * (length - 1)}{last}" for last in range(10)]:
            for decimals in range(min(length, MOST_DECIMALS + 1) if length > 2 else 1):
                text = f"{digits[:-decimals]}.{digits[-decimals:]}" if decimals else digits
                yield from ((sign + text, bool(LEADING.fullmatch(digits))) for sign in ("", "-"))
