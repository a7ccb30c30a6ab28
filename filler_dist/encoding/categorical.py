"""Categories of text or booleans: which cells are gaps, and the number of each level."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from filler_dist.encoding.numeric import MissingValueSpec, NumericEncoding
from filler_dist.source import Variable

# An array of text has no null. Its gaps are empty, unless empty text is one of its values, as it
# can be in a typed table. Then they are this, declared in the way that xarray decodes.
NULL = "\u2400null"
NULL_ATTRS = {"missing_value": NULL}


def null_of(attrs: Mapping[str, Any]) -> str:
    """The text that stands for a gap in an array with these attributes."""
    declared = attrs.get("missing_value")
    return NULL if isinstance(declared, str) and declared == NULL else ""


def spelling(level: Any) -> str:
    """What tells one level from another: neither padding nor the case of true and false does."""
    text = str(level).strip()
    return text.lower() if text.lower() in ("true", "false") else text


@dataclass(frozen=True)
class CategoricalEncoding:
    """Text or booleans with few levels. A level's number is its place in `categories`."""

    categories: tuple[Any, ...]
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
        return cls(categories, tuple(sorted(markers)), null_of(variable.attrs))

    def describe(self, blanks: Sequence[str]) -> list[str]:
        named = (f"{marker} (--missing)" for marker in self.markers if marker not in blanks)
        return [", ".join(blanks) or "NaN", *named]

    def decode(self, raw: np.ndarray, precision: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        """Text outside the levels is no gap, but tells a method nothing: it too is NaN."""
        import pandas as pd  # a slow import, which numbers do without

        codes, distinct = pd.factorize(raw.astype(object).ravel())
        texts = [*map(spelling, distinct), self.null]  # factorize gives a null the code -1
        numbers = {spelling(level): number for number, level in enumerate(self.categories)}
        gaps = np.array([text in (self.null, *map(spelling, self.markers)) for text in texts])
        values = np.where(gaps, np.nan, [numbers.get(text, np.nan) for text in texts])
        return values.astype(precision)[codes].reshape(raw.shape), gaps[codes].reshape(raw.shape)

    def encode(
        self, values: np.ndarray, low: np.ndarray, high: np.ndarray, whole: bool = True
    ) -> np.ndarray:
        return np.array(self.categories or [""], dtype=object)[values.astype(int)]


Encoding = NumericEncoding | CategoricalEncoding


def round_trip(
    encoding: Encoding, values: np.ndarray, low: np.ndarray, high: np.ndarray, whole: bool
) -> np.ndarray:
    """Estimates as a reader finds them, once they are stored."""
    if isinstance(encoding, NumericEncoding):
        encoding = replace(encoding, doubts_zero=False)
    return encoding.decode(encoding.encode(values, low, high, whole), np.dtype(np.float64))[0]
