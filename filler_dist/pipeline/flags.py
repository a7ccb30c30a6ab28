"""Telling an input's flags and masks from its measurements, where no CF attribute does."""

import math
import posixpath
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np

from filler_dist.blocks.passes import Block
from filler_dist.blocks.plan import ChunkGrid, Shape, grow
from filler_dist.encoding.conditions import tested_names
from filler_dist.encoding.conventions import Axes, resolve
from filler_dist.encoding.masks import numbers_of
from filler_dist.encoding.roles import words_of
from filler_dist.io.zarr.chunks import chunk_cells, read
from filler_dist.io.zarr.unwritten import spread
from filler_dist.layouts.base import Layout
from filler_dist.layouts.planned import PlannedGroup
from filler_dist.layouts.screening import inversion
from filler_dist.layouts.screening.markers import Counts
from filler_dist.settings import Settings
from filler_dist.source import FLAGS, MOST_CELLS, NUMBER, Source, Values, Variable

# Names, as `words_of` gives them. A score need not be a whole number, as the others must be.
SCORE = re.compile(r"(qa|quality)( .*)?")
FLAG = re.compile(
    r"(.* )?(\w*(mask|flag)s?\d*|qc|qa|d?qf|lsm|landsea|scl|clm|(?<!air )(?<!water )quality)( .*)?"
)
QUALITY = re.compile(r"(?i)quality|flag|mask|status|confidence")  # of an ancillary variable
COVER = re.compile(r"(?i)mask|flag|cloud|\bland\b")  # of 0 and 1
NO_UNITS = re.compile(r"(?i)|1|-|~|none|n/?a|\w*less|flags?|bit.*|class.*|\(?0 ?[-/] ?1\)?")
MOST_BLOCKS, BLOCK_CELLS = 16, 2**20

Map = Callable[[str, Any, Iterable[Any], int], Iterable[Any]]  # as `Executor.map`


def with_flags(source: Source, settings: Settings, run: Map) -> Source:
    """One is only taken for a flag beside a measurement that it could describe."""
    if source.is_table:
        return source
    options = (*settings.variables, *settings.categorical)
    wanted = {variable.name for name in options for variable in source.find(name)}
    ancillary = {name for v in _numbers(source) for name in _ancillaries(v, source)}
    unsettled = (v for v in _numbers(source) if v.name not in wanted)
    suspects = [x for v in unsettled if (x := _suspect(v, source, v.name in ancillary))]
    verdicts = run("screen", methodcaller("is_flag"), suspects, len(suspects)) if suspects else ()
    found = {x.variable.name for x, is_flag in zip(suspects, verdicts, strict=True) if is_flag}
    tested = tested_names(source, settings.keep_missing, settings.missing_where)
    return _flagged(_flagged(source, found), tested - wanted)


def check_mask_by_sample(group: PlannedGroup) -> None:
    """Refuse one that is probably inverted, in a job that makes no scan."""
    plan, counts = group.plan, group.plan.grid.counts
    places = (np.unravel_index(x, counts) for x in spread(len(plan.grid), MOST_BLOCKS))
    cells = (chunk_cells(map(int, x), plan.grid.chunks, plan.grid.shape) for x in places)
    regions = [dict(zip(plan.dims, index, strict=True)) for index in cells]
    found = group.executor.sample(group.blocks, partial(_count_kept, group.layout), regions)
    inversion.check_mask(group.layout, sum(found.result(), Counts()), group.settings)


def _count_kept(layout: Layout, block: Block, gathered: Values) -> Counts:
    return inversion.count_kept(layout, layout.to_rows(block.crop(layout.inputs, gathered)))


@dataclass(frozen=True)
class _PossibleFlag:
    variable: Variable
    array: Any
    chunks: Shape
    is_named: bool  # as a flag is
    may_have_gaps: bool

    def is_flag(self) -> bool:
        """By some of its blocks. Without such a name, it must hold 0 and 1, and nothing else."""
        if self.is_named and SCORE.fullmatch(_words(self.variable)):
            return True
        name, shape, is_seen = self.variable.name, self.variable.shape, False
        counts = ChunkGrid(shape, self.chunks).counts
        for number in spread(math.prod(counts), MOST_BLOCKS):
            chunk = chunk_cells(map(int, np.unravel_index(number, counts)), self.chunks, shape)
            box = grow(tuple(x.stop - x.start for x in chunk), (1,) * len(shape), BLOCK_CELLS)
            index = tuple(slice(x.start, x.start + n) for x, n in zip(chunk, box, strict=True))
            values, is_known = numbers_of(self.variable, read(name, self.array, index))
            values = values[is_known]
            if self.is_named:
                fits = (values == np.floor(values)).all()
            else:  # yes or no with gaps, such as snow cover, is there to be filled
                fits = np.isin(values, (0, 1)).all() and (self.may_have_gaps or is_known.all())
            if not fits:
                return False
            is_seen |= bool(values.size if self.is_named else values.any())
        return is_seen


def _suspect(variable: Variable, source: Source, is_ancillary: bool) -> _PossibleFlag | None:
    words, attrs = _words(variable), variable.attrs
    has_units = not NO_UNITS.fullmatch(str(attrs.get("units", "")).strip())
    # xarray hands a measurement's units on to a mask that is made from it.
    is_byte = variable.dtype.itemsize == 1 and "scale_factor" not in attrs
    if (has_units and not (is_byte or "mask" in words)) or not 0 < variable.size <= MOST_CELLS:
        return None
    about = " ".join([words, *(str(attrs.get(key, "")) for key in ("long_name", "standard_name"))])
    is_named = bool(FLAG.fullmatch(words) or (is_ancillary and QUALITY.search(about)))
    is_named &= not has_units
    if not (is_named or Axes(variable, source).plane(plain=True)):
        return None
    if not (others := [v for v in _numbers(source) if v is not variable and _spans(v, variable)]):
        return None
    array, like = source.arrays[variable.name], source.template(variable.name)
    unit = getattr(like, "chunksize", None) or getattr(like, "chunks", (1,) * len(variable.dims))
    is_static = any(len(other.dims) > len(variable.dims) for other in others)
    may_have_gaps = is_static or bool(COVER.search(about))
    chunks = grow(variable.shape, unit, BLOCK_CELLS)
    return _PossibleFlag(variable, array, chunks, is_named, may_have_gaps)


def _flagged(source: Source, names: set[str]) -> Source:
    """So the only measurement stays one in a condition such as `sst > 40`."""
    rest = [variable for variable in _numbers(source) if variable.name not in names]
    chosen = (v for v in _numbers(source) if v.name in names and any(_spans(x, v) for x in rest))
    flags = {variable.name: replace(variable, role=FLAGS) for variable in chosen}
    return replace(source, variables=source.variables | flags)


def _numbers(source: Source) -> list[Variable]:
    return [variable for variable in source.variables.values() if variable.role == NUMBER]


def _spans(variable: Variable, other: Variable) -> bool:
    return {dim for dim, n in other.sizes.items() if n > 1} <= {*variable.dims}


def _ancillaries(variable: Variable, source: Source) -> list[str | None]:
    names = re.findall(r"[^\s,'\[\]]+", str(variable.attrs.get("ancillary_variables", "")))
    return [resolve(name, variable.group, source.variables) for name in names]


def _words(variable: Variable) -> str:
    return words_of(posixpath.basename(variable.name))
