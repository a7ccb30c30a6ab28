"""Numbers as text files spell them: either decimal mark, grouped digits, a currency or a %."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from filler_dist.io.tables.text.rows import offsets_of

MARKS = (".", ",")
SPACES = " \u00a0\u202f"
AFFIXES = re.compile(rf"[-+\u2212(]?([$€£¥][{SPACES}]?)?.*?([{SPACES}]?[%$€£¥])?[-)]?")
EXACT_DIGITS = 15  # a float64 holds every whole number this long
PLAIN = re.compile(r"-?[0-9]+([.,][0-9]+)?")
# For Arrow, to rule out most words at once.
MAYBE_NUMERAL = f"^([-+\u2212()$€£¥%.,'{SPACES}0-9eE]+|.?(?i:inf|infinity))$"
FEW = 32  # values that Python formats sooner than Arrow
NEVER, SOMETIMES, ALWAYS = "never", "sometimes", "always"


@dataclass(frozen=True)
class Style:
    """How one column writes its numbers."""

    mark: str = "."
    prefix: str = ""
    suffix: str = ""
    decimals: int = 0  # the fewest that it has
    group: str = ""  # what stands between its thousands
    exponents: str = NEVER
    is_padded: bool = False  # some cell has white space around it

    def parse(self, cells: pa.Array, dtype: np.dtype) -> pa.Array:
        """Cells that are numbers in this style, or null."""
        kind = pa.from_numpy_dtype(dtype)
        if self.is_padded:
            cells = pc.utf8_trim_whitespace(cells)
        if affixes := self.prefix + self.suffix:
            cells = pc.utf8_trim(cells, affixes)
        for text in {self.prefix, self.group, "." if self.mark == "," else ""} - {""}:
            cells = pc.replace_substring(cells, text, "")
        if self.mark == ",":
            cells = pc.replace_substring(cells, ",", ".")
        with suppress(pa.ArrowInvalid):  # most numbers need no more cleaning
            return cells.cast(kind)
        cells = pc.replace_substring(cells, "\u2212", "-")
        cells = pc.replace_substring_regex(cells, r"^\(|^(.*)-$", r"-\1")
        return pc.replace_substring_regex(cells, r"^\+|[^-+0-9a-zA-Z.]", "").cast(kind)

    def format(self, value: float) -> str:
        """Every digit of the value, in the column's manner."""
        size = abs(value)
        if self.exponents == ALWAYS or (self.exponents == SOMETIMES and "e" in repr(size)):
            digits, _, exponent = np.format_float_scientific(size).partition("e")
            exponent = f"e{exponent}"
        else:
            digits, exponent = np.format_float_positional(size), ""
        whole, _, fraction = digits.partition(".")
        text = f"{int(whole):,}".replace(",", self.group)
        if fraction := fraction.ljust(self.decimals, "0"):
            text += self.mark + fraction
        return f"{'-' * (value < 0)}{self.prefix}{text}{exponent}{self.suffix}"

    def format_all(self, values: np.ndarray) -> pa.Array:
        """As `format`, and NaN is empty."""

        def one_by_one(some: np.ndarray) -> pa.Array:
            return pa.array([self.format(x) if x == x else "" for x in some.tolist()], pa.string())

        if len(values) <= FEW or self.exponents == ALWAYS:
            return one_by_one(values)
        sizes = np.abs(values.astype(np.float64))
        texts = pa.array(sizes).cast(pa.string())
        if self.decimals:
            points = pc.find_substring(texts, ".").to_numpy()
            decimals = np.where(points < 0, -1, np.diff(offsets_of(texts)) - points - 1)
            endings = ["0" * (self.decimals - n) for n in range(self.decimals + 1)]
            endings = pa.array([f".{endings[0]}", *endings])
            texts = joined(texts, endings.take(np.minimum(decimals, self.decimals) + 1))
        if self.mark != ".":
            texts = pc.replace_substring(texts, ".", self.mark)
        signs = pa.array([self.prefix, f"-{self.prefix}"]).take((values < 0).astype(np.int8))
        texts = joined(signs, texts, self.suffix)
        # In this range, neither Arrow nor Python writes an exponent.
        is_plain = (sizes == 0) | ((sizes >= 1e-4) & (sizes < (1e3 if self.group else 1e9)))
        others, codes = np.unique(values[~is_plain], return_inverse=True)
        return pc.replace_with_mask(texts, pa.array(~is_plain), one_by_one(others).take(codes))


def joined(*texts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*texts, "")


@cache
def _pattern(style: Style) -> re.Pattern[str]:
    group = f"[{'.' if style.mark == ',' else ','}'{SPACES}]"
    whole, mark = rf"([1-9][0-9]{{0,2}}({group}[0-9]{{3}})+|[0-9]+)", f"[{style.mark}]"
    number = rf"({whole}({mark}[0-9]*)?|{mark}[0-9]+)([eE][-+]?[0-9]+)?"
    prefix, suffix = (affix.replace("$", "[$]") for affix in (style.prefix, style.suffix))
    sign, amount = "[-+\u2212]?", f"{prefix}{number}{suffix}"
    forms = [f"{sign}{amount}", f"{prefix}{sign}{number}{suffix}", f"{sign}(?i:inf|infinity)"]
    forms += [f"[(]{amount}[)]", f"{amount}-"]  # as accounts write a negative
    return re.compile("|".join(forms))


def styles_of(cell: str) -> list[Style]:
    """With the cell's currency or %, for each decimal mark."""
    match = AFFIXES.fullmatch(cell)
    prefix, suffix = match.groups("") if match else ("", "")
    return [Style(mark, prefix, suffix) for mark in MARKS]


def is_numeral(cell: str) -> bool:
    return bool(PLAIN.fullmatch(cell)) or _is_any_numeral(cell)


@lru_cache(2**12)
def _is_any_numeral(cell: str) -> bool:
    return any(_pattern(style).fullmatch(cell) for style in styles_of(cell))


def shapes_of(cells: pa.Array) -> pa.Array:
    """Each digit as 9, but for a leading 0: -12.50 has the shape -99.99, and 007 has 099.

    A column of numbers has few shapes, and a pattern says the same of a cell as of its shape.
    """
    offsets = offsets_of(cells)
    data = np.frombuffer(cells.buffers()[2], np.uint8, offsets[-1])
    is_digit = data - np.uint8(ord("0")) < 10
    follows_digit = np.append(False, is_digit)
    follows_digit[offsets] = False
    is_digit &= follows_digit[:-1] | (data != ord("0"))
    shapes = np.maximum(data, is_digit.view(np.uint8) * np.uint8(ord("9")))
    return pa.StringArray.from_buffers(len(cells), pa.py_buffer(offsets), pa.py_buffer(shapes))


class Habit(NamedTuple):
    """How one number is written."""

    decimals: int | None  # None without a decimal mark
    group: str | None  # None without thousands
    has_exponent: bool


@lru_cache(2**12)
def habit_of(numeral: str, mark: str, prefix: str, suffix: str) -> Habit | None:
    """None if it is no number in this style."""
    if not _pattern(Style(mark, prefix, suffix)).fullmatch(numeral):
        return None
    fraction = re.search(f"[{mark}]([0-9]*)", numeral)
    thousands = re.match(f"[^0-9{mark}]*[0-9]+([^0-9eE{mark}]?)[0-9]{{3}}", numeral)
    decimals = len(fraction[1]) if fraction else None
    return Habit(decimals, thousands[1] if thousands else None, "e" in numeral.lower())
