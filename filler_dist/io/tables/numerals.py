"""Numbers as text files spell them: either decimal mark, grouped digits, a currency or a %."""

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MARKS = (".", ",")
SPACES = " \u00a0\u202f"
AFFIXES = re.compile(rf"[-+\u2212(]?([$€£¥][{SPACES}]?)?.*?([{SPACES}]?[%$€£¥])?[-)]?")
EXACT_DIGITS = 15  # a float64 holds every whole number this long
HABIT_CELLS = 1000  # enough to show how a column is written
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

    def parse(self, cells: pa.Array, dtype: np.dtype) -> np.ndarray:
        """Cells that are numbers in this style, with nulls for gaps."""
        kind = pa.from_numpy_dtype(dtype)
        if (self.mark, self.prefix, self.suffix, self.group) == (".", "", "", ""):
            with suppress(pa.ArrowInvalid):  # most numbers need no cleaning
                return cells.cast(kind).to_numpy(zero_copy_only=False)
        cells = pc.replace_substring(cells, "\u2212", "-")
        cells = pc.replace_substring_regex(cells, r"^\(|^(.*)-$", r"-\1")
        cells = pc.replace_substring_regex(cells, f"^\\+|[^-+0-9a-zA-Z{self.mark}]", "")
        cells = pc.replace_substring(cells, self.mark, ".")
        return cells.cast(kind).to_numpy(zero_copy_only=False)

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


@cache
def _pattern(style: Style) -> str:
    """Valid for Python's `re` and for Arrow's."""
    group = f"[{'.' if style.mark == ',' else ','}'{SPACES}]"
    whole, mark = rf"([1-9][0-9]{{0,2}}({group}[0-9]{{3}})+|[0-9]+)", f"[{style.mark}]"
    number = rf"({whole}({mark}[0-9]*)?|{mark}[0-9]+)([eE][-+]?[0-9]+)?"
    prefix, suffix = (affix.replace("$", "[$]") for affix in (style.prefix, style.suffix))
    sign, amount = "[-+\u2212]?", f"{prefix}{number}{suffix}"
    forms = [f"{sign}{amount}", f"{prefix}{sign}{number}{suffix}", f"{sign}(?i:inf|infinity)"]
    forms += [f"[(]{amount}[)]", f"{amount}-"]  # as accounts write a negative
    return f"^({'|'.join(forms)})$"


def _styles(cell: str) -> list[Style]:
    match = AFFIXES.fullmatch(cell)
    prefix, suffix = match.groups("") if match else ("", "")
    return [Style(mark, prefix, suffix) for mark in MARKS]


def is_numeral(cell: str) -> bool:
    return any(re.match(_pattern(style), cell) for style in _styles(cell))


@dataclass
class Habits:
    """How a column's numbers are written, if `mark` is their decimal mark."""

    mark: str
    count: int = 0
    decimals: int | None = None
    exponents: int = 0
    group: str | None = None  # empty once thousands are seen without one

    def add(self, numerals: pa.Array) -> None:
        if not len(numerals) or self.count >= HABIT_CELLS:
            return
        self.count += len(numerals)
        self.exponents += pc.match_substring_regex(numerals, "[eE]").true_count
        if self.decimals != 0:
            fractions = _extract(numerals, f"[{self.mark}](?P<x>[0-9]*)").fill_null("")
            fewest = pc.min(pc.utf8_length(fractions)).as_py()
            self.decimals = min(fewest, self.decimals or fewest)
        if self.group != "":
            thousands = f"^[^0-9{self.mark}]*[0-9]+(?P<x>[^0-9eE{self.mark}]?)[0-9]{{3}}"
            if groups := _extract(numerals, thousands).drop_null().unique().to_pylist():
                self.group = min(groups)

    def applied_to(self, style: Style) -> Style:
        exponents = ALWAYS if self.exponents == self.count else SOMETIMES
        return replace(
            style,
            decimals=self.decimals or 0,
            group=self.group or "",
            exponents=exponents if self.exponents else NEVER,
        )


def _extract(cells: pa.Array, pattern: str) -> pa.Array:
    """The pattern's one group, or null where it does not match."""
    return pc.struct_field(pc.extract_regex(cells, pattern), 0)


@dataclass
class Evidence:
    """What a column's cells say about it, gathered a batch at a time."""

    markers: list[str]  # integers that stand for a gap
    styles: list[Style] = field(default_factory=list)  # one for each decimal mark
    present: int = 0
    fitting: dict[str, int] = field(default_factory=lambda: dict.fromkeys(MARKS, 0))
    # By decimal mark, the first few cells that are no numbers, each with its place.
    strays: dict[str, dict[str, str]] = field(default_factory=lambda: {mark: {} for mark in MARKS})
    habits: dict[str, Habits] = field(default_factory=lambda: {m: Habits(m) for m in MARKS})
    marked: tuple[str, str] | None = None  # the first cell with a point or comma, and its place
    has_fractions: bool = False
    has_marker: bool = False
    integers: int = 0
    longest: int = 0
    leading_zeros: bool = False

    def add(self, cells: pa.Array, places: list[str]) -> None:
        """`cells` are trimmed, with nulls for gaps."""
        self.present += len(cells) - cells.null_count
        if self.markers and not self.has_marker:
            self.has_marker = bool(pc.is_in(cells, pa.array(self.markers)).true_count)
        if not self.styles:
            numerals = filter(is_numeral, cells.drop_null().unique()[:50].to_pylist())
            self.styles = _styles(first) if (first := next(numerals, None)) else []
        for style in self.styles or [Style(mark) for mark in MARKS]:
            fits = pc.match_substring_regex(cells, _pattern(style))
            self.fitting[style.mark] += fits.true_count
            self.habits[style.mark].add(fitting := cells.filter(fits))
            if not self.has_fractions:
                self.has_fractions = bool(pc.match_substring(fitting, style.mark).true_count)
            strays = self.strays[style.mark]
            if fits.false_count and len(strays) < 3:
                for text in cells.filter(pc.invert(fits)).unique()[:3].to_pylist():
                    strays.setdefault(text, places[cells.index(text).as_py()])
        if self.marked:
            return
        if (row := pc.match_substring_regex(cells, "[.,]").index(True).as_py()) >= 0:
            self.marked = cells[row].as_py(), places[row]
        else:
            self.integers += pc.match_substring_regex(cells, "^[-+]?[0-9]+$").true_count
            self.longest = max(self.longest, pc.max(pc.utf8_length(cells)).as_py() or 0)
            self.leading_zeros |= bool(pc.match_substring_regex(cells, "^0[0-9]+$").true_count)

    @property
    def numerals(self) -> int:
        return max(self.fitting.values())

    @property
    def mark(self) -> str | None:
        """The decimal mark that more cells fit, if either."""
        is_tie = len(set(self.fitting.values())) == 1
        return None if is_tie else max(MARKS, key=self.fitting.__getitem__)

    def style(self, mark: str) -> Style:
        style = next((style for style in self.styles if style.mark == mark), Style(mark))
        return self.habits[mark].applied_to(style)
