"""Parsing a condition, such as `quality < 4 or land`. No part of the text is ever run.

Python's own grammar would take `a < 4 | b == 0` for `a < (4 | b) == 0`, and refuse `a = 0`.
"""

import operator
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from filler_dist.errors import InputError

COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
SPELLINGS = {"=": "==", "<>": "!=", "≠": "!=", "≤": "<=", "=<": "<=", "≥": ">=", "=>": ">="}
SPELLINGS |= {"&&": "and", "||": "or", "|": "or", "!": "not", "~": "not"}
SPELLINGS |= dict.fromkeys("[{", "(") | dict.fromkeys("]}", ")")
KEYWORDS = {"and", "or", "not", "in", "is"}
ABSENT = {"missing", "null", "nan", "none"}
TOKEN = re.compile(
    r"\s*(?:(?P<number>[-+]?(?:0x[\da-f]{1,16}|0b[01]{1,64}"
    r"|(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)(?![\w.]))"
    r"|`(?P<quoted>[^`]+)`|(?P<text>'[^']*'|\"[^\"]*\")|(?P<name>/?\w[\w./-]*)"
    r"|(?P<sign><<|>>|[<>=!]=|<>|=[<>]|&&|\|\||[<>=≠≤≥&|!~,(){}\[\]]))",
    re.IGNORECASE,
)
TYPOGRAPHY = str.maketrans("\u2212\u2018\u2019\u201c\u201d", "-''\"\"")
MOST_TOKENS, DEEPEST = 1000, 30


@dataclass(frozen=True)
class Operand:
    """A variable, or the meaning of a flag. Bits are shifted first, and then picked."""

    name: str
    shift: int = 0
    bits: int | None = None
    is_absolute: bool = False

    @property
    def is_plain(self) -> bool:
        return self == Operand(self.name)


Term = Operand | float | str


@dataclass(frozen=True)
class Clause:
    """`verb` is a comparison of two terms; `set` or `missing`, of one; or `and`, `or` or `not`."""

    verb: str
    parts: tuple[Any, ...]

    def leaves(self) -> Iterator["Clause"]:
        if self.verb in ("and", "or", "not"):
            for part in self.parts:
                yield from part.leaves()
        else:
            yield self


@lru_cache(maxsize=16)
def parse(text: str, option: str) -> Clause:
    parser = _ConditionParser(text, option)
    clause = parser.either()
    if parser.tokens:
        raise parser.refusal("`and` or `or`")
    return clause


class _ConditionParser:
    def __init__(self, text: str, option: str) -> None:
        self.text, self.option, self.depth = text, option, 0
        self.tokens = list(_tokens(text.translate(TYPOGRAPHY).strip()))
        if len(self.tokens) > MOST_TOKENS:
            raise InputError(f"{option} takes at most {MOST_TOKENS:,} names, numbers and signs.")

    def either(self) -> Clause:
        return self._joined("or", self._both, "or")

    def _both(self) -> Clause:
        return self._joined("and", self._single, "and", "&")

    def _joined(self, verb: str, part: Callable[[], Clause], *signs: str) -> Clause:
        parts = [part()]
        while self._take(*signs):
            parts.append(part())
        return Clause(verb, tuple(parts)) if parts[1:] else parts[0]

    def _single(self) -> Clause:
        if (depth := self.depth) > DEEPEST:
            raise InputError(f"{self.option} takes at most {DEEPEST} levels of brackets.")
        self.depth += 1
        if self._take("not"):
            clause = Clause("not", (self._single(),))
        elif self._take("("):
            clause = self.either()
            self._expect(")")
            if clause.verb == "set":  # as in (flags & 2) != 0
                clause = self._test(self._with_bits(clause.parts[0]))
        else:
            clause = self._test(self._term())
        self.depth = depth
        return clause

    def _test(self, left: Term) -> Clause:
        if self._take("is"):
            is_negated = bool(self._take("not"))
            if not (self.tokens and str(self.tokens[0][1]).lower() in ABSENT):
                raise self.refusal("`missing`")
            self.tokens.pop(0)
            return _negated(self._leaf("missing", left), is_negated)
        if (is_negated := bool(self._take("not"))) or self._is_next("in"):
            self._expect("in")
            return _negated(Clause("or", tuple(self._members(left))), is_negated)
        links = []
        while sign := self._take(*COMPARISONS):
            links.append(self._compared(sign, left, left := self._term()))
        return Clause("and", tuple(links)) if links else self._leaf("set", left)

    def _compared(self, sign: str, left: Term, right: Term) -> Clause:
        if sign in ("==", "!=") and isinstance(right, Operand) and right.name.lower() == "nan":
            return _negated(self._leaf("missing", left), sign == "!=")
        return self._leaf(sign, left, right)

    def _members(self, left: Term) -> Iterator[Clause]:
        self._expect("(")
        yield self._compared("==", left, self._term())
        while self._take(",") and not self._is_next(")"):
            yield self._compared("==", left, self._term())
        self._expect(")")

    def _leaf(self, verb: str, *terms: Term) -> Clause:
        if not any(isinstance(term, Operand) for term in terms):
            raise InputError(
                f"{self.option} {self.text!r} has a test of no variable. Write a name without "
                "quotes, or between backticks if it has spaces or signs."
            )
        return Clause(verb, terms)

    def _term(self) -> Term:
        if not self.tokens or self.tokens[0][0] not in ("number", "text", "name"):
            raise self.refusal("a name or a value")
        kind, value = self.tokens.pop(0)
        if kind != "name":
            return value
        if value == "abs" and self._take("("):
            if not (self.tokens and self.tokens[0][0] == "name"):
                raise self.refusal("a name")
            operand = Operand(self.tokens.pop(0)[1], is_absolute=True)
            self._expect(")")
            return operand
        return self._with_bits(Operand(value))

    def _with_bits(self, operand: Operand) -> Operand:
        """`&` picks bits if a whole number follows it, and else means `and`."""
        name, shift, bits = operand.name, operand.shift, operand.bits
        if operand.is_plain and self._take(">>"):
            shift = self._whole(63)
        ahead = [kind for kind, _ in self.tokens[1:4]]
        is_number = ahead[:1] == ["number"] or ahead in (["(", "number", x] for x in ("<<", "or"))
        if bits is None and not operand.is_absolute and is_number and self._take("&"):
            bits = self._bits()
        return Operand(name, shift, bits, operand.is_absolute)

    def _bits(self) -> int:
        """Such as 8, 1 << 3 or (8 | 2)."""
        is_bracketed, bits = self._take("("), 0
        while True:
            bits |= self._whole(2**64 - 1) << (self._whole(63) if self._take("<<") else 0)
            if not (is_bracketed and self._take("or")):
                break
        if is_bracketed:
            self._expect(")")
        return bits % 2**64

    def _whole(self, most: int) -> int:
        kind, value = self.tokens[0] if self.tokens else ("", None)
        if kind != "number" or not isinstance(value, int) or not 0 <= value <= most:
            raise self.refusal(f"a whole number from 0 to {most:,}")
        return self.tokens.pop(0)[1]

    def _is_next(self, *kinds: str) -> bool:
        return bool(self.tokens) and self.tokens[0][0] in kinds

    def _take(self, *kinds: str) -> str:
        return self.tokens.pop(0)[0] if self._is_next(*kinds) else ""

    def _expect(self, kind: str) -> None:
        if not self._take(kind):
            raise self.refusal(f"`{kind}`")

    def refusal(self, wanted: str) -> InputError:
        found = f"has {str(self.tokens[0][1])[:40]!r}" if self.tokens else "ends"
        return InputError(
            f"{self.option} {self.text!r} {found} where it needs {wanted}. A condition compares "
            "variables with values, as in 'quality < 4 or mask == 0' or 'flags & 2', and "
            "calculates nothing."
        )


def _negated(clause: Clause, is_negated: bool) -> Clause:
    return Clause("not", (clause,)) if is_negated else clause


def _tokens(text: str) -> Iterator[tuple[str, Any]]:
    """Each one's kind and value. A sign or a keyword is a kind of its own."""
    start = 0
    while match := TOKEN.match(text, start):
        kind, start = match.lastgroup, match.end()
        word = match[str(kind)]
        if kind == "number":
            yield kind, _number(word.lower())
        elif kind == "text":
            yield kind, word[1:-1]
        elif kind == "sign" or (kind == "name" and word.lower() in KEYWORDS):
            yield SPELLINGS.get(word, word.lower()), word
        elif kind == "name" and word.lower() in ("true", "false"):
            yield "number", word.lower() == "true"
        else:
            yield "name", word
    if rest := text[start:].strip():
        yield "unknown", rest


def _number(word: str) -> float:
    digits = word.lstrip("+-")
    if digits.startswith(("0x", "0b")):
        return int(word, 0)
    return int(word) if digits.isdecimal() and len(digits) <= 20 else float(word)
