"""What each column of a table is for, judged from a profile that is gathered piece by piece."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from filler_dist.encoding.categorical import Categories, null_of, spelling
from filler_dist.encoding.times import forms
from filler_dist.source import CATEGORY, CODE, MOST_CELLS, NUMBER, Source, Variable

if TYPE_CHECKING:  # a slow import, which a store of numbers does without
    import pandas as pd

MAX_CATEGORIES = 100_000
FEW_LEVELS = 100  # text with more must show that it is neither prose, nor dates, nor people
MOST_WORDS = 6  # in a level, on average
LONG_LEVELS, LONGEST_LEVEL = 256, 256  # only so many levels may have more characters than this
ID_NAME = re.compile(r"(?i:(^|[ _.-])(id|uuid)$)|[a-z](Id|ID)$|^Unnamed: 0$|^__index_level_\d+__$")
# The words of these names are as `words_of` gives them.
CODE_NAME = re.compile(
    r"(.* )?(zip[359]?|(zip|post|bar|area)code|plz|postleitzahl|fips|sku|ean|upc|gtin|isbn|naics"
    r"|(?<! of )code)"
)
# Ids of things, which inform the other columns. Those of people do not: a model would profile them.
KEY_NAME = re.compile(
    r"(.* )?(store|shop|branch|outlet|site|location|region|area|zone|district|city|county|country"
    r"|station|sensor|product|item|article|sku|brand|category|model|dept|department|supplier"
    r"|vendor|warehouse|route|school|hospital|building) id"
)
PERSON_NAME = re.compile(
    r"(.* )?(e ?mail|(tele)?phone|mobile|address|ssn|iban|passport|surname|login|password|token"
    r"|(first|last|full|given|family) ?name|(user|customer|client|patient|employee|person|member"
    r"|student|subject|participant|account|card)( ?(name|code|key|no|nr|number))?)( number)?|name"
)
# These also name measurements, such as nitric oxide, so the values must bear them out.
COUNTER_NAME = re.compile(r"(?i)#|no\.?|nr\.?|index|row|row[ _.]?(num|number|names?)")
DATE = re.compile(
    r"(\d{4}[-/.]\d\d?([-/.]\d\d?)?"  # 2004-03-10
    r"|\d\d?[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]\d{2,4}"  # 10/03/2004, 10 Mar 2004, 18.00.00
    r"|[A-Za-z]{3,9}\.? \d\d?,? \d{4})([ T].*)?"  # March 10, 2004
    r"|\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AaPp][Mm])?"  # 18:00
)
# What a form or a spreadsheet puts in a box that is ticked. The blanks beside it mean no.
TICK = re.compile(r"1(\.0)?|x|y|yes|t|true|on|checked|selected|ja|oui|s[ií]|[*✓✔☑✅√]\ufe0f?")
TICKS = "tick marks"
PROBE = 1000  # how many leading values show whether a column's values repeat
LONGEST_EXAMPLE = 80


@dataclass(frozen=True)
class Profile:
    kind: str  # number, text, levels (booleans and declared categories), date or other
    rows: int
    present: int
    categories: frozenset[Any] | None = None  # None if there are too many, or for numbers
    head: tuple[float, ...] = ()  # a number column's first values
    only_ones: bool = False  # a number column has no other value
    examples: tuple[str, ...] = ()  # any other column's first distinct values
    longest: int = 0  # of the `categories`, in characters

    @classmethod
    def of(cls, column: "pd.Series") -> Self:
        kind, values = kind_of(column), column.dropna()
        if kind == NUMBER:
            return cls.of_numbers(values.to_numpy(np.float64), len(column))
        distinct: Any = () if kind == "other" else values.unique()
        return cls.of_distinct(kind, distinct, len(column), len(values))

    @classmethod
    def of_numbers(cls, values: np.ndarray, rows: int) -> Self:
        """`values` are without the gaps."""
        head = tuple(values[:PROBE].astype(np.float64).tolist())
        only_ones = set(head) <= {1} and bool((values == 1).all())
        return cls(NUMBER, rows, len(values), head=head, only_ones=only_ones)

    @classmethod
    def of_distinct(cls, kind: str, distinct: Sequence[Any], rows: int, present: int) -> Self:
        """From the values in the order of their first rows. Past the limit, one more will do."""
        categories, longest = None, 0
        if kind in ("text", "levels"):
            if len(distinct) <= MAX_CATEGORIES:
                levels = frozenset(distinct)
                levels = levels if {*map(type, levels)} <= {str} else frozenset(map(_plain, levels))
                longest = max(map(len, map(str, levels)), default=0)
                categories = _within_limits(levels, longest)
            texts = [text for x in distinct[:PROBE] if (text := str(x))]
            if kind == "text" and texts and all(map(DATE.fullmatch, texts)):
                kind = "date"
        examples = tuple(str(x)[:LONGEST_EXAMPLE] for x in distinct[: forms.EXAMPLES])
        return cls(kind, rows, present, categories, examples=examples, longest=longest)

    def merge(self, other: Self) -> Self:
        kinds = {part.kind for part in (self, other) if part.present} or {self.kind}
        ours, theirs = self.categories, other.categories
        longest, categories = max(self.longest, other.longest), None
        if ours is not None and theirs is not None:
            categories = _within_limits(ours if theirs <= ours else ours | theirs, longest)
        return type(self)(
            kinds.pop() if len(kinds) == 1 else "text",
            self.rows + other.rows,
            self.present + other.present,
            categories,
            (self.head + other.head)[:PROBE],
            all(part.only_ones for part in (self, other) if part.present),
            tuple(dict.fromkeys(self.examples + other.examples))[: forms.EXAMPLES],
            longest,
        )

    @cached_property
    def time_form(self) -> str | None:
        if not self.present:
            return None
        if self.kind == NUMBER:
            return forms.form_of_numbers(self.head)
        return forms.form_of_cells(self.examples)

    @cached_property
    def levels(self) -> tuple[Any, ...] | None:
        """Spellings of one value are one level, which is written as the shortest."""
        if self.categories is None:
            return None
        longest_first = sorted(sorted(self.categories, key=str), key=lambda level: -len(str(level)))
        return Categories(sorted({spelling(x): x for x in longest_first}.values(), key=str))

    def role(self, name: str, is_first: bool) -> str:
        if self._is_ticks():
            return TICKS
        if self.kind == NUMBER:
            is_id = self._is_id(name, is_first)
            if self._is_code(name) and not (is_id and len(set(self.head)) == len(self.head)):
                return CODE
            return "id" if is_id else NUMBER
        if self.kind not in ("text", "levels"):
            return self.kind
        if self.categories is None:
            return "id" if ID_NAME.search(name) else "free text"
        if self.kind == "levels" and len(self.categories) <= LONG_LEVELS:
            return CATEGORY
        return self._role_of_text(name)

    def _role_of_text(self, name: str) -> str:
        if ID_NAME.search(name):
            return "id"
        if self.present < self.rows / 2:
            return "mostly blank" if self.present else "empty"
        count = len(self.levels or ())
        rarely_repeats = count == self.present > 2 or count > max(self.present / 2, 10)
        if count <= FEW_LEVELS or rarely_repeats:
            return "free text" if rarely_repeats else CATEGORY
        if self.time_form in (forms.DAYS, forms.MOMENTS):
            return "date"
        if PERSON_NAME.fullmatch(words_of(name)):
            return "id"
        is_prose = np.mean([len(text.split()) for text in self.examples]) > MOST_WORDS
        return "free text" if is_prose else CATEGORY

    def _is_code(self, name: str) -> bool:
        """Whole numbers under a code's name. The scan shows whether they repeat."""
        return bool(self.head) and _names_code(name) and all(x.is_integer() for x in self.head)

    def _is_ticks(self) -> bool:
        """One mark or blank. Filled, every row would have the mark."""
        if not 0 < self.present < self.rows or self.rows <= 2 or len(self.categories or ()) > PROBE:
            return False
        if self.kind == NUMBER:
            return self.only_ones
        mark, *others = {spelling(level).lower() for level in self.categories or [""]}
        return self.kind in ("text", "levels") and not others and bool(TICK.fullmatch(mark))

    def _is_id(self, name: str, is_first: bool) -> bool:
        head = np.array(self.head)
        if not len(head) or (head != np.floor(head)).any():
            return False
        if ID_NAME.search(name):
            return True
        if COUNTER_NAME.fullmatch(name):
            return self.present == self.rows and len(np.unique(head)) == len(head)
        # Without a telling name, only a complete first column can be an id.
        if not is_first or self.present < max(self.rows, 20):
            return False
        counts_rows = head[0] in (0, 1) and (np.diff(head) == 1).all()
        is_serial = head.min() >= 10_000 and len(np.unique(head)) >= 0.9 * len(head)
        return bool(counts_rows or is_serial)


def table_variables(
    profiles: Mapping[str, Profile],
    dtypes: Mapping[str, np.dtype],
    attrs: Mapping[str, dict[str, Any]],
) -> dict[str, Variable]:
    dim = "row"
    while dim in profiles:  # a column of that name would become the coordinate
        dim += "_"
    return {
        name: Variable(
            name,
            (dim,),
            (profile.rows,),
            dtypes[name],
            dict(attrs.get(name, {})),
            role=profile.role(name, is_first=place == 0),
            categories=None if dtypes[name].kind in "iuf" else profile.levels,
            time_form=profile.time_form,
        )
        for place, (name, profile) in enumerate(profiles.items())
    }


def with_categories(source: Source, names: Sequence[str]) -> Source:
    """Find the levels of the text arrays that the user calls categorical."""
    variables = dict(source.variables)
    for variable in (v for name in names for v in source.find(name)):
        is_column = len(variable.shape) == 1 and 0 < variable.size <= MOST_CELLS
        if variable.dtype.kind in "OTUb" and is_column:
            from pandas import Series

            array, step = source.arrays[variable.name], 2**18
            pieces = (np.asarray(array[i : i + step]) for i in range(0, variable.size, step))
            columns = (Series(piece.astype(object)) for piece in pieces)
            profiles = (Profile.of(_without_gaps(column, variable)) for column in columns)
            levels = reduce(Profile.merge, profiles).levels
            variables[variable.name] = replace(variable, categories=levels)
    return replace(source, variables=variables)


def _without_gaps(column: "pd.Series", variable: Variable) -> "pd.Series":
    return column[column.astype(str) != null_of(variable.attrs)]


def kind_of(column: "pd.Series") -> str:
    from pandas.api import types

    dtype = column.dtype
    if isinstance(dtype, types.CategoricalDtype) or types.is_bool_dtype(dtype):
        return "levels"
    if dtype.kind in "iuf":
        return NUMBER
    if dtype.kind in "mM":
        return "date"
    content = types.infer_dtype(column, skipna=True)
    if content in ("integer", "floating", "mixed-integer-float", "decimal"):
        return NUMBER
    if content in ("date", "datetime", "time", "period", "timedelta"):
        return "date"
    return {"boolean": "levels", "string": "text", "empty": "text"}.get(content, "other")


def is_key(variable: Variable) -> bool:
    """Whether it is an id that informs the other columns, if it repeats."""
    name = variable.name
    return variable.role == "id" and bool(KEY_NAME.fullmatch(words_of(name)) or _names_code(name))


def _names_code(name: str) -> bool:
    return bool(CODE_NAME.fullmatch(words := words_of(name))) and not PERSON_NAME.fullmatch(words)


def words_of(name: str) -> str:
    """`shipZip_Code` is "ship zip code"."""
    return " ".join(re.findall(r"[A-Z]?[a-z]+\d*|[A-Z]+(?![a-z])\d*|\d+", name)).lower()


def _within_limits(levels: frozenset[Any], longest: int) -> frozenset[Any] | None:
    most = MAX_CATEGORIES if longest <= LONGEST_LEVEL else LONG_LEVELS
    return levels if len(levels) <= most else None


def _plain(level: Any) -> Any:
    """A level as a JSON value."""
    level = level.item() if isinstance(level, np.generic) else level
    return level if isinstance(level, str | bool | int | float) else str(level)
