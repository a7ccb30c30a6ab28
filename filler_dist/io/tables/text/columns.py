"""Which columns are numbers, and in what style, settled from the evidence of all their cells."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from shlex import quote

import numpy as np

from filler_dist.errors import InputError
from filler_dist.io.base import Opening
from filler_dist.io.tables.table import TEXT
from filler_dist.io.tables.text.evidence import FEW_WORDS, Cell, Evidence
from filler_dist.io.tables.text.numerals import (
    ALWAYS,
    EXACT_DIGITS,
    MARKS,
    NEVER,
    SOMETIMES,
    Style,
    habit_of,
    styles_of,
)

INTEGER, LEADING_ZERO = re.compile(r"[-+]?[0-9]+"), re.compile(r"0[0-9]+")


class Numerals:
    """A column's numbers, if one of the marks is decimal. The first sets any currency or %."""

    def __init__(self, column: Evidence, style: Style) -> None:
        self.column, self._style = column, style
        habits = {x: habit_of(x, style.mark, style.prefix, style.suffix) for x in column.shapes}
        self._habits = {shape: habit for shape, habit in habits.items() if habit}
        self.count = sum(column.shapes[shape] for shape in self._habits)

    @classmethod
    def by_mark(cls, column: Evidence) -> dict[str, "Numerals"]:
        first = next(iter(column.shapes), "")
        return {style.mark: cls(column, style) for style in styles_of(first)}

    @property
    def style(self) -> Style:
        habits = self._habits.values()
        exponents = {habit.has_exponent for habit in habits}
        return replace(
            self._style,
            decimals=min((habit.decimals or 0 for habit in habits), default=0),
            group=min((habit.group for habit in habits if habit.group is not None), default=""),
            exponents=NEVER
            if True not in exponents
            else SOMETIMES
            if False in exponents
            else ALWAYS,
            is_padded=self.column.is_padded,
        )

    @property
    def first_stray(self) -> Cell:
        """The first cell that is no number, of a column that has one."""
        misfits = (self.column.examples[shape] for shape in self._misfits)
        return min([*self.column.words.values(), *misfits])

    @property
    def may_be_codes(self) -> bool:
        """A ticket or a postcode is often all digits, but has many other forms besides."""
        if len(self.column.words) + len(self._misfits) < FEW_WORDS:
            return False
        habits = (x for own in self.by_mark(self.column).values() for x in own._habits.values())
        return all(habit.decimals is None for habit in habits)

    @property
    def _misfits(self) -> list[str]:
        return [shape for shape in self.column.shapes if shape not in self._habits]


def _own_mark(numerals: Mapping[str, Numerals]) -> str | None:
    """The decimal mark that more cells fit, if either."""
    point, comma = (numerals[mark].count for mark in MARKS)
    return None if point == comma else "." if point > comma else ","


@dataclass(frozen=True)
class Types:
    dtypes: dict[str, np.dtype]
    styles: dict[str, Style]
    assumed_mark: str | None  # where nothing shows the decimal mark


@dataclass(frozen=True)
class Judge:
    opening: Opening
    rows: int
    delimiter: str
    where: Callable[[Cell], str]

    def types(self, evidence: Mapping[str, Evidence]) -> Types:
        numerals = {name: Numerals.by_mark(column) for name, column in evidence.items()}
        marks, given = (
            {name: _own_mark(x) for name, x in numerals.items()},
            self.opening.text.decimal,
        )
        votes = Counter(
            mark
            for name, mark in marks.items()
            if mark and numerals[name][mark].count > evidence[name].present / 2
        )
        prevailing = given or max(votes, key=votes.__getitem__, default=None)
        types = Types({}, {}, None if prevailing else ".")
        for name, column in evidence.items():
            chosen = numerals[name][given or marks[name] or prevailing or "."]
            types.styles[name], types.dtypes[name] = chosen.style, self._dtype(name, chosen)
            if types.dtypes[name] != TEXT and not (marks[name] or prevailing):
                self._check_mark(name, column)
        return types

    def _dtype(self, name: str, numerals: Numerals) -> np.dtype:
        settings, known = self.opening.settings, self.opening.is_text.get(name)
        column = numerals.column
        if known:
            return TEXT
        if numerals.count < column.present:
            unused = settings.variables and name not in settings.variables
            named = (*settings.categorical, *settings.ignore, settings.label)
            may_be_text = unused or name in named
            share = numerals.count / column.present
            if known is None and (may_be_text or share < (0.9 if numerals.may_be_codes else 0.5)):
                return TEXT
            stray = numerals.first_stray
            raise InputError(
                f"{self.where(stray)}: {stray.text!r} is no number, but the rest of {name} mostly "
                f"is. Mend the cell, or pass --missing {quote(f'{name}={stray.text}')} if it marks "
                f"a gap, or --categorical={quote(name)} or --ignore={quote(name)} if the column is "
                "text."
            )
        if known is not None or not all(map(INTEGER.fullmatch, column.shapes)):
            return np.dtype(np.float64)
        # Such a column holds codes, which a number would not spell the same.
        if any(map(LEADING_ZERO.fullmatch, column.shapes)) and name not in settings.variables:
            return TEXT
        longest = max(map(len, column.shapes), default=0)
        # In place of a marker such as -200 comes a mean, which is seldom whole.
        takes_means = column.has_marker and not settings.abilities.learns
        is_complete = column.present == self.rows and not (takes_means and longest <= EXACT_DIGITS)
        if is_complete and longest <= 18:
            return np.dtype(np.int64)
        return TEXT if longest > EXACT_DIGITS + 1 else np.dtype(np.float64)

    def _check_mark(self, name: str, column: Evidence) -> None:
        """Nothing in the file shows the decimal mark. Only a point among commas is taken as one."""
        marked = (x for shape, x in column.examples.items() if "." in shape or "," in shape)
        if (cell := min(marked, default=None)) and ("," in cell.text or self.delimiter == ";"):
            raise InputError(
                f"{self.where(cell)}: {cell.text!r} in {name} could have a decimal mark or grouped "
                "thousands. Pass --decimal . or --decimal , to name the decimal mark."
            )
