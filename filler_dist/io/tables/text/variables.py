"""The variables of a text table, from the evidence of one reading, or in rare cases of more."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from shlex import quote
from typing import Any

import numpy as np
import pyarrow as pa

from filler_dist.encoding.categorical import NULL_ATTRS
from filler_dist.encoding.roles import Profile, table_variables
from filler_dist.errors import InputError
from filler_dist.io.base import Opening
from filler_dist.io.tables.table import TEXT, check_has_rows
from filler_dist.io.tables.text.columns import Judge
from filler_dist.io.tables.text.evidence import Evidence, Question
from filler_dist.io.tables.text.file import unnamed
from filler_dist.io.tables.text.gaps import (
    describe,
    doubt,
    named_spellings,
    spellings_in,
    whole_markers,
)
from filler_dist.io.tables.text.pieces import Reading
from filler_dist.source import CATEGORY, Variable

COMPARED_LEVELS = 256  # enough to show whether a word is like them


class TextFindings:
    """What reading the table settles about each column."""

    def __init__(
        self, names: Sequence[str], read: Callable[[list[Question]], Reading], opening: Opening
    ) -> None:
        self._read, self._opening, settings = read, opening, opening.settings
        self.questions = {
            name: Question(
                spellings_in(name, settings),
                whole_markers(settings.missing, name),
                wants_distinct=opening.is_text.get(name, False),
            )
            for name in names
        }
        self._read_again({})
        first, rows = self.reading.files[0], self.reading.rows
        check_has_rows(rows, first.path)
        self.types = Judge(opening, rows, first.delimiter, self.reading.where).types(self.evidence)
        self._texts = [name for name in names if self.types.dtypes[name] == TEXT]
        if skimmed := [name for name in names if self._lacks_distinct(name)]:
            self._read_again({x: self.questions[x]._replace(wants_distinct=True) for x in skimmed})
        self._doubts: dict[str, str] = {}  # why a column can be copied as it is, but not used
        if changed := self._settle_gaps():
            self._read_again(changed)

    def variables(self) -> dict[str, Variable]:
        attrs: dict[str, dict[str, Any]] = {name: {} for name in self.evidence}
        for name in self._texts:
            if "" not in self.questions[name].spellings:
                attrs[name] |= NULL_ATTRS
        first = self.reading.files[0]
        for name, *units in zip(first.names, *first.units, strict=True):
            if any(units):
                attrs[name]["comment"] = ", ".join(filter(None, units))
        spelled = {""}.union(*map(self._gaps, self.evidence))
        blanks = tuple(map(describe, sorted(spelled)))

        profiles = {name: self._profile(name) for name in self.evidence}
        variables = table_variables(profiles, self.types.dtypes, attrs)
        for place, (name, variable) in enumerate(variables.items(), start=1):
            if not profiles[name].present and name == unnamed(place):  # lines end in delimiters
                variable = replace(variable, role="empty", categories=None)
            if name in self._doubts and self._is_used(variable):
                raise InputError(self._doubts[name])
            variables[name] = replace(variable, blanks=blanks)
        return variables

    def _read_again(self, changed: Mapping[str, Question]) -> None:
        self.questions |= changed
        self.reading = self._read(list(self.questions.values()))
        self.evidence = dict(zip(self.questions, self.reading.columns, strict=False))

    def _lacks_distinct(self, name: str) -> bool:
        """Whether it looked like numbers in some rows, and its role depends on their values."""
        column = self.evidence[name]
        if not column.is_skimmed:
            return False
        if self.types.dtypes[name] == TEXT:
            return True
        may_be_ticks = len(column.head or ()) < column.present < self.reading.rows
        return may_be_ticks and bool((self._numbers(name, column.head) == 1).all())

    def _settle_gaps(self) -> dict[str, Question]:
        """A word that may be a value is kept as one, so that a column that is copied keeps it."""
        numeric = self.evidence.keys() - set(self._texts)
        among_numbers = set[str]().union(*map(self._gaps, numeric))
        changed: dict[str, Question] = {}
        for name in self._texts:
            column, gaps = self.evidence[name], self._gaps(name)
            settled = named_spellings(self._opening.settings.missing, name)
            for word, cell in sorted(column.ambiguous.items()):
                levels = {x.strip() for x in _distinct(column)[:COMPARED_LEVELS].to_pylist()}
                if word.lower() not in settled and (
                    why := doubt(word, gaps, levels, among_numbers)
                ):
                    gaps.discard(word)
                    question = changed.get(name, self.questions[name])
                    changed[name] = question._replace(spellings=question.spellings - {word.lower()})
                    spec = quote(f"{name}={word}")
                    self._doubts[name] = (
                        f"{self.reading.where(cell)}: {word} in {name} could be a gap or a value, "
                        f"since {why}. Pass --missing {spec} if it is a gap, or --not-missing "
                        f"{spec} if a value."
                    )
        return changed

    def _gaps(self, name: str) -> set[str]:
        return set(map(str.strip, self.evidence[name].gaps))

    def _profile(self, name: str) -> Profile:
        column, rows = self.evidence[name], self.reading.rows
        if self.types.dtypes[name] == TEXT:
            return Profile.of_distinct("text", _distinct(column).to_pylist(), rows, column.present)
        profile = Profile.of_numbers(self._numbers(name, column.head), rows)
        only_ones = profile.only_ones and bool((self._numbers(name, column.distinct) == 1).all())
        return replace(profile, present=column.present, only_ones=only_ones)

    def _numbers(self, name: str, cells: pa.Array | None) -> np.ndarray:
        if cells is None:
            return np.empty(0)
        return self.types.styles[name].parse(cells, self.types.dtypes[name]).to_numpy()

    def _is_used(self, variable: Variable) -> bool:
        """Whether a column of text is filled, or is the label."""
        settings, is_text = self._opening.settings, self._opening.is_text
        if variable.categories is None or variable.name in settings.ignore:
            return False
        if variable.name in (*settings.variables, *settings.categorical, settings.label):
            return True
        if is_text:  # a model has its own columns
            return variable.name in is_text
        return variable.role == CATEGORY and not settings.variables


def _distinct(column: Evidence) -> pa.Array:
    return pa.array([], pa.string()) if column.distinct is None else column.distinct
