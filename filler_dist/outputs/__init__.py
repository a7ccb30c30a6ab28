"""The arrays that a fill writes. Stores, files and `verify` take them all from here."""

import posixpath
from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import Any

from filler_dist.errors import InputError, listing
from filler_dist.layouts.base import Layout
from filler_dist.outputs.base import DRAW, BlockArray, FilledBlock, OutputVar
from filler_dist.outputs.extras import Discarded, Imputed, Missing, Std
from filler_dist.outputs.values import Filled
from filler_dist.source import Source

OUTPUTS: list[type[OutputVar]] = [Filled, Std, Imputed, Missing, Discarded]


def outputs_of(*layouts: Layout) -> list[OutputVar]:
    return [
        kind(layout, part)
        for layout in layouts
        for kind in OUTPUTS
        for part in layout.parts
        if kind.applies(layout, part)
    ]


def write_block(outputs: Iterable[OutputVar], filled: FilledBlock) -> dict[Any, BlockArray]:
    """One layout's outputs, by their keys."""
    arrays: dict[Any, BlockArray] = {}
    for _, (first, *rest) in groupby(outputs, type):
        arrays |= first.write_all([first, *rest], filled)
    return arrays


def check_names_are_free(source: Source, outputs: Iterable[OutputVar]) -> None:
    added = (output.name for output in outputs if output.suffix)
    if taken := [name for name in added if name in source.variables or name in source.groups]:
        raise InputError(
            f"The input already has {listing(taken)}, which the output needs for itself. "
            "Start from the original data, or rename it."
        )


def check_draw_is_free(source: Source) -> None:
    """In any group of a store, since the dimension belongs to them all."""
    paths = [*source.variables, *source.groups]
    names = {*(paths if source.is_table else map(posixpath.basename, paths))}
    if DRAW in names.union(*(variable.dims for variable in source.variables.values())):
        raise InputError(
            f"The input already has the name {DRAW}, which --draws needs to number the "
            "completions. Start from the original data, or rename it."
        )


def possible_names(
    filled: Iterable[str], copied: Iterable[str], options: Mapping[str, Any]
) -> set[str]:
    """Every variable that an output may have, by its name and by its key in a table's store."""
    names, kinds = set(copied), [x for x in OUTPUTS if not x.option or options.get(x.option)]
    names |= {DRAW} if options.get("draws") else set()
    for name in filled:
        names |= {kind.name_for(name) for kind in kinds}
        names |= {"discarded", posixpath.join(posixpath.dirname(name), "discarded")}
    return names | set(map(Source({}, {}, is_table=True).key, names))
