"""Tables in files, staged into Zarr one column to an array, so that there is one pipeline."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd
import zarr

from filler_dist.display.progress import Reporter
from filler_dist.encoding.categorical import null_of
from filler_dist.encoding.roles import Profile, table_variables
from filler_dist.errors import InputError
from filler_dist.io.base import Opening, TextOptions, Verbatim
from filler_dist.io.tables.delimited import GAP_SPELLINGS, TextTable
from filler_dist.settings import Settings
from filler_dist.source import CATEGORY, INDEX, Source, Variable
from filler_dist.storage.zarr_store import PathStore
from filler_dist.tuning import tuning

MAX_COLUMNS = 4096
CHUNK_CELLS = 2**22


class Table(Protocol):
    names: list[str]
    blanks: tuple[str, ...]  # how it spells gaps
    roles: dict[str, str]  # of columns whose type or metadata rules out filling them
    attrs: dict[str, dict[str, Any]]  # of the columns that have any
    doubts: dict[str, str]  # why a column can be copied as it is, but not used
    levels: set[str]  # the columns whose type says that they are categories
    integers: set[str]  # and those whose type holds no fractions
    time_forms: dict[str, str]  # of the columns whose cells do not show that they are times

    def scan(self, reporter: Reporter) -> tuple[int, dict[str, np.dtype]]:
        """Read it once, for the number of rows and each column's type. Text is `object`."""

    def frames(self) -> Iterator[pd.DataFrame]:
        """Its rows in those types, a bounded number at a time."""


def stage(table: Table, files: list[Path], opening: Opening) -> Source:
    folder, reporter = opening.scratch.new_folder(), opening.reporter
    if len(table.names) > MAX_COLUMNS:
        raise InputError(
            f"{files[0]} has {len(table.names):,} columns, and a table may have {MAX_COLUMNS:,}. "
            "Store wider data as one array, in Zarr or NetCDF."
        )
    rows, dtypes = table.scan(reporter)
    if not rows:
        raise InputError(f"{files[0]} has no rows. Check that it was written in full.")

    step = min(rows, tuning().chunk_rows, CHUNK_CELLS // len(dtypes))
    arrays = {
        name: zarr.create_array(
            PathStore(folder / str(number), writable=True),
            shape=(rows,),
            chunks=(step,),
            dtype=str if dtype.kind == "O" else dtype,
        )
        for number, (name, dtype) in enumerate(dtypes.items())
    }
    profiles = _copy(table, arrays, step, rows, reporter)
    dtypes = {name: array.dtype for name, array in arrays.items()}
    variables = table_variables(profiles, dtypes, table.attrs)
    for name, variable in variables.items():
        if role := table.roles.get(name):
            categories = variable.categories if role == INDEX else None
            variable = replace(variable, role=role, categories=categories)
        if form := table.time_forms.get(name):
            variable = replace(variable, time_form=form)
        if name in table.doubts and _is_used(variable, opening.settings, opening.is_text):
            raise InputError(table.doubts[name])
        variables[name] = replace(variable, blanks=table.blanks, is_integer=name in table.integers)
    return Source(variables, arrays, is_table=True, origin=table)


def for_output(
    source: Source, settings: Settings, text: TextOptions
) -> tuple[Settings, TextOptions]:
    """How to read a table that was written from `source`, so that nothing is guessed anew."""
    levels = ((v.name, str(x)) for v in source.variables.values() for x in v.categories or ())
    values = [f"{name}={level}" for name, level in levels if level.strip().lower() in GAP_SPELLINGS]
    table = source.origin
    if isinstance(table, TextTable):
        has_header = table.files[0].header_line is not None
        text = replace(text, header=has_header, decimal=text.decimal or table.assumed_mark)
    else:
        text = Verbatim(header=True, decimal=".")
    return replace(settings, not_missing=(*settings.not_missing, *values)), text


def _copy(
    table: Table, arrays: dict[str, zarr.Array], step: int, rows: int, reporter: Reporter
) -> dict[str, Profile]:
    profiles: dict[str, Profile] = {}
    start = 0
    with reporter.stage("Stage", "rows") as advance:
        for frame in _in_steps(table.frames(), step):
            for name, array in arrays.items():
                column = frame[name]
                profile = Profile.of(column.astype("category") if name in table.levels else column)
                profiles[name] = profiles[name].merge(profile) if start else profile
                values = column.to_numpy()
                if array.dtype.kind not in "iuf":
                    values = np.where(column.isna(), null_of(table.attrs.get(name, {})), values)
                array[start : start + len(frame)] = values
            advance(start := start + len(frame), rows)
    return profiles


def _is_used(variable: Variable, settings: Settings, is_text: dict[str, bool]) -> bool:
    """Whether a column of text is filled, or is the label."""
    if variable.categories is None or variable.name in settings.ignore:
        return False
    if variable.name in (*settings.variables, *settings.categorical, settings.label):
        return True
    if is_text:  # a model has its own columns
        return variable.name in is_text
    return variable.role == CATEGORY and not settings.variables


def _in_steps(frames: Iterator[pd.DataFrame], step: int) -> Iterator[pd.DataFrame]:
    """The same rows, cut at the chunks' edges."""
    waiting: list[pd.DataFrame] = []
    for frame in frames:
        waiting.append(frame)
        while sum(map(len, waiting)) >= step:
            whole = pd.concat(waiting, ignore_index=True)
            yield whole[:step]
            waiting = [whole[step:]]
    if sum(map(len, waiting)):
        yield pd.concat(waiting, ignore_index=True)
