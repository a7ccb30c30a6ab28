"""The conditions of --keep-missing and --missing-where, on an input's variables.

As in NumPy, a comparison with a missing value is false, but for `!=`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

import numpy as np

from filler_dist.encoding.categorical import NULL
from filler_dist.encoding.conditions.syntax import COMPARISONS, Clause, Operand, parse
from filler_dist.encoding.masks import Mask, aligned, find_masks, flags_of, numbers_of
from filler_dist.encoding.times.text import as_text
from filler_dist.errors import InputError, listing
from filler_dist.source import Source, Values, Variable

KEEP_MISSING, MISSING_WHERE = "--keep-missing", "--missing-where"
JOINS = {"and": np.logical_and, "or": np.logical_or}


@dataclass(frozen=True)
class Condition:
    clause: Clause
    masks: Mapping[str, Mask]  # what each of its names stands for

    @classmethod
    def of(
        cls, text: str, source: Source, option: str, target: Variable | None = None
    ) -> "Condition":
        """Where groups share a name, it means the one that suits the `target` and is nearest."""
        if text in source.masks:
            return source.masks[text]

        def nearest(name: str) -> Mask:
            def distance(mask: Mask) -> tuple[bool, bool]:
                assert target
                return not mask.fits(target.sizes), mask.variable.group != target.group

            masks = find_masks(name, source, option)
            return min(masks, key=distance) if target else masks[0]

        binder = _Binder(source, option, nearest, {})
        return cls(binder.bound(_clause(text, source, option)), binder.masks)

    @property
    def variables(self) -> list[Variable]:
        return list({mask.variable.name: mask.variable for mask in self.masks.values()}.values())

    @property
    def is_one_variable(self) -> bool:
        """Whether it only asks where that is not zero."""
        operand = self.clause.parts[0]
        if self.clause.verb != "set" or not operand.is_plain:
            return False
        return not (_is_text((mask := self.masks[operand.name]).variable) or mask.is_flag)

    def fits(self, sizes: Mapping[str, int]) -> bool:
        return all(mask.fits(sizes) for mask in self.masks.values())

    def renamed(self, prefix: str) -> Self:
        """For variables of another file, whose names may be the input's too."""
        masks = {
            name: replace(x, variable=replace(x.variable, name=prefix + x.variable.name))
            for name, x in self.masks.items()
        }
        return replace(self, masks=masks)

    def spread(self, block: Values, sizes: Mapping[str, int]) -> np.ndarray:
        """Where it holds in a block, broadcast to dimensions of these sizes."""
        return np.broadcast_to(self._holds(self.clause, block, sizes), [*sizes.values()])

    def _holds(self, clause: Clause, block: Values, sizes: Mapping[str, int]) -> np.ndarray:
        verb, (first, *others) = clause.verb, clause.parts
        if verb in JOINS:
            return reduce(JOINS[verb], (self._holds(part, block, sizes) for part in clause.parts))
        if verb == "not":
            return ~self._holds(first, block, sizes)
        if verb == "set" and first.is_plain:
            return self.masks[first.name].spread(block, sizes)
        left, is_known = self._values(first, block, sizes)
        if verb in ("set", "missing"):
            return is_known & (left != 0) if verb == "set" else ~is_known
        right, is_also_known = self._values(others[0], block, sizes)
        with np.errstate(over="ignore"):
            found = np.asarray(COMPARISONS[verb](left, right))
        if verb in ("==", "!=") and first.is_plain and not isinstance(others[0], Operand):
            return found  # so `mask == 0` holds even if 0 is declared to mark the mask's gaps
        is_known = is_known & is_also_known
        return found | ~is_known if verb == "!=" else found & is_known

    def _values(self, term: Any, block: Values, sizes: Mapping[str, int]) -> tuple[Any, Any]:
        """In decoded units, and where they are known."""
        if not isinstance(term, Operand):
            return term, True
        variable = (mask := self.masks[term.name]).variable
        if mask.is_flag:
            return mask.spread(block, sizes), np.True_
        raw = aligned(block[variable.name], variable, sizes)
        values, is_known = _texts(raw) if _is_text(variable) else numbers_of(variable, raw)
        if term.shift or term.bits is not None:
            whole = np.where(is_known, values, 0).astype(np.int64).view(np.uint64)
            whole = whole >> np.uint64(term.shift)
            values = whole if term.bits is None else whole & np.uint64(term.bits)
        return np.abs(values.astype(float)) if term.is_absolute else values, is_known


def fitting_condition(text: str | None, source: Source, target: Variable) -> Condition | None:
    """That of --keep-missing, if it has only dimensions of the `target`."""
    found = Condition.of(text, source, KEEP_MISSING, target) if text else None
    return found if found and found.fits(target.sizes) else None


def tested_names(source: Source, keep_missing: str | None, missing_where: str | None) -> set[str]:
    """The input's variables that the two conditions may read, in any group."""
    return {
        mask.variable.name
        for option, text in ((KEEP_MISSING, keep_missing), (MISSING_WHERE, missing_where))
        if text and text not in source.masks
        for name in Condition.of(text, source, option).masks
        for mask in find_masks(name, source, option)
    }


def _clause(text: str, source: Source, option: str) -> Clause:
    """A name alone may have any signs in it."""
    meanings = (meaning for v in source.variables.values() for meaning, _ in flags_of(v))
    is_name = source.find(text) or text in meanings
    return Clause("set", (Operand(text),)) if is_name else parse(text, option)


@dataclass(frozen=True)
class _Binder:
    """Looks up the names of a clause, and refuses what could never hold."""

    source: Source
    option: str
    find: Callable[[str], Mask]
    masks: dict[str, Mask]

    def bound(self, clause: Clause) -> Clause:
        if clause.verb in (*JOINS, "not"):
            return Clause(clause.verb, tuple(map(self.bound, clause.parts)))
        if not isinstance(clause.parts[0], Operand):
            mirrored = clause.verb.translate(str.maketrans("<>", "><"))
            return self.bound(Clause(mirrored, clause.parts[::-1]))
        first, *others = clause.parts
        variable = self._note(first)
        for other in others:
            is_word = isinstance(other, Operand) and other.is_plain
            word = other.name if is_word and not self.source.find(other.name) else other
            if isinstance(word, bool) and _is_text(variable):
                return self._flag(clause, first, word)
            if isinstance(word, str) and not _is_text(variable):
                return self._meaning(clause, variable, word)
            is_text = _is_text(self._note(word)) if isinstance(word, Operand) else None
            if _is_text(variable) != (isinstance(word, str) if is_text is None else is_text):
                raise self._refusal(variable, "compares text with a number. Put text in quotes")
            return Clause(clause.verb, (first, word))
        return clause

    def _note(self, operand: Operand) -> Variable:
        variable = self.masks.setdefault(operand.name, self.find(operand.name)).variable
        if variable.is_time or variable.dtype.kind not in "biufOSTU":
            raise self._refusal(variable, "is no number and no text. For times, use --sel")
        if _is_text(variable) and not operand.is_plain:
            raise self._refusal(variable, "takes text for a number")
        return variable

    def _meaning(self, clause: Clause, variable: Variable, word: str) -> Clause:
        """As in `quality == best`, where CF's attributes say which value that is."""
        flags = dict(flags_of(variable))
        if word not in flags:
            known = f"Its flags: {listing(flags)}" if flags else "It holds numbers"
            raise self._refusal(variable, f"has no variable or flag {word!r}. {known}")
        if flags[word].bits is None:
            return Clause(clause.verb, (clause.parts[0], flags[word].value))
        self.masks[word] = flags[word]
        return self._flag(clause, Operand(word), True)

    def _flag(self, clause: Clause, operand: Operand, wanted: bool) -> Clause:
        if clause.verb not in ("==", "!="):
            raise self._refusal(self.masks[operand.name].variable, "orders what is yes or no")
        is_set = Clause("set", (operand,))
        return is_set if wanted == (clause.verb == "==") else Clause("not", (is_set,))

    def _refusal(self, variable: Variable, fault: str) -> InputError:
        return InputError(f"{self.option}, in its test of {variable.name}, {fault}.")


def _is_text(variable: Variable) -> bool:
    return variable.dtype.kind in "OSTU"


def _texts(raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    texts = np.vectorize(as_text, [object])(raw)
    return texts, (texts != "") & (texts != NULL) & (raw == raw)
