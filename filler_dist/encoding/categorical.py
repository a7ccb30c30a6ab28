"""Categories of text or booleans: which cells are gaps, and the number of each level."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np

from filler_dist.encoding.numeric import MissingValueSpec, NumericEncoding
from filler_dist.source import Variable

# An array of text has no null. Its gaps are empty, unless empty text is one of its values, as it
# can be in a typed table. Then they are this, declared in the way that xarray decodes.
NULL = "\u2400null"
NULL_ATTRS = {"missing_value": NULL}
FEW_CELLS = 1000
COMPARED_LEVELS = 32  # columns seldom share more


def null_of(attrs: Mapping[str, Any]) -> str:
    """The text that stands for a gap in an array with these attributes."""
    declared = attrs.get("missing_value")
    return NULL if isinstance(declared, str) and declared == NULL else ""


def spelling(level: Any) -> str:
    """What tells one level from another: neither padding nor the case of true and false does."""
    text = str(level).strip()
    return text.lower() if text.lower() in ("true", "false") else text


class Categories(tuple[Any, ...]):
    """A column's levels, with look-ups that are built once: there may be 100,000."""

    @classmethod
    def of(cls, levels: tuple[Any, ...]) -> "Categories":
        return levels if isinstance(levels, cls) else cls(levels)

    @cached_property
    def numbers(self) -> dict[Any, int]:
        """By their spellings."""
        return {spelling(level): number for number, level in enumerate(self)}

    @cached_property
    def array(self) -> np.ndarray:
        return np.array(self or [""], dtype=object)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (tuple(self),)


@dataclass(frozen=True)
class CategoricalEncoding:
    """Text or booleans. A level's number is its place in `categories`."""

    categories: Categories
    markers: tuple[str, ...]
    null: str = ""
    precision = np.dtype(np.float32)
    blank = None

    @classmethod
    def of(
        cls,
        variable: Variable,
        categories: tuple[Any, ...],
        missing: Sequence[MissingValueSpec] = (),
        not_missing: Sequence[MissingValueSpec] = (),
    ) -> "CategoricalEncoding":
        markers = {spec.text for spec in missing} - {spec.text for spec in not_missing}
        return cls(Categories.of(categories), tuple(sorted(markers)), null_of(variable.attrs))

    @property
    def likeness(self) -> Hashable | None:
        """Equal for encodings that can stand in for each other, as those of booleans can."""
        if len(self.categories) > COMPARED_LEVELS:
            return None
        return tuple(map(repr, self.categories)), self.markers, self.null  # True is not 1

    def describe(self, blanks: Sequence[str]) -> list[str]:
        named = (f"{marker} (--missing)" for marker in self.markers if marker not in blanks)
        return [", ".join(blanks) or "NaN", *named]

    def decode(self, raw: np.ndarray, precision: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        """Text outside the levels is no gap, but tells a method nothing: it too is NaN."""
        codes, distinct = _factorize(raw.astype(object, copy=False).ravel())
        numbers, cells = self.categories.numbers, [*distinct.tolist(), self.null]  # a null is -1
        values = np.fromiter(map(numbers.get, cells, repeat(np.nan)), float, len(cells))
        blanks = {self.null, *map(spelling, self.markers)}
        gaps = np.zeros(len(cells), bool)
        for place in np.flatnonzero(np.isnan(values)).tolist():  # most are spelled as their level
            text = spelling(cells[place])
            values[place], gaps[place] = numbers.get(text, np.nan), text in blanks
        for blank in numbers.keys() & blanks:
            gaps |= values == numbers[blank]
        values[gaps] = np.nan
        codes = codes.reshape(raw.shape)
        return values.astype(precision).take(codes), gaps.take(codes)

    def encode(
        self, values: np.ndarray, low: np.ndarray, high: np.ndarray, whole: bool = True
    ) -> np.ndarray:
        return self.categories.array.take(np.rint(values).astype(int), mode="clip")


def _factorize(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """First by identity, which is seven times as quick: a file's column shares its strings."""
    import pandas as pd  # a slow import, which numbers do without

    if len(cells) < FEW_CELLS:
        return pd.factorize(cells)
    codes, addresses = pd.factorize(np.frombuffer(cells.tobytes(), np.intp))
    examples = np.empty(len(addresses), np.intp)
    examples[codes] = np.arange(len(codes))
    merged, distinct = pd.factorize(cells[examples])
    return merged.take(codes), distinct


Encoding = NumericEncoding | CategoricalEncoding


def round_trip(
    encoding: Encoding, values: np.ndarray, low: np.ndarray, high: np.ndarray, whole: bool
) -> np.ndarray:
    """Estimates as a reader finds them, once they are stored."""
    if isinstance(encoding, NumericEncoding):
        encoding = replace(encoding, doubts_zero=False)
    return encoding.decode(encoding.encode(values, low, high, whole), np.dtype(np.float64))[0]
