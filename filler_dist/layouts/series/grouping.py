"""Finding the columns that tell a table's series apart."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from filler_dist.encoding.conventions import PLATFORM
from filler_dist.encoding.labels import hashed
from filler_dist.encoding.roles import FEW_LEVELS, ID_NAME, is_key
from filler_dist.errors import UnclearTime
from filler_dist.layouts.series.looks import Look, Looks
from filler_dist.layouts.series.timing import Timing
from filler_dist.methods.series.grid import series_lengths
from filler_dist.methods.series.readings import Readings
from filler_dist.methods.series.verdict import WORTHWHILE, Gain, is_steady
from filler_dist.source import CATEGORY, CODE, INDEX, Variable

MOST_LABELS, MOST_PAIRED, MOST_TRIED = 64, 8, 3
RARE, COMMON = 1.2, 1.5  # rows for each time: with a few repeats, and of several series
MOST_BLANK = 0.1  # of a group's labels


class Grouping(NamedTuple):
    """What the first rows show under a timing."""

    timing: Timing
    points: Readings
    repeats: float  # rows for each series and time
    gain: Gain


@dataclass(frozen=True)
class GroupSearch:
    looks: Looks
    is_forced: bool  # the rows are series, whether or not that helps

    def under(self, timing: Timing) -> Grouping:
        return self._judged(timing, self.looks.first_rows(timing).readings)

    def best(self, timing: Timing, unused: set[str]) -> Grouping | None:
        """None if the times repeat, and no column explains it."""
        labels = self._labels(timing, unused)
        look = self.looks.first_rows(timing, labels)
        whole = self._judged(timing, look.readings)
        if whole.repeats <= RARE:
            return self._apart(whole, look, labels)
        for groups in itertools.islice(_unique_under(look, labels), MOST_TRIED):
            found = self.under(replace(timing, groups=groups))
            is_panel = found.repeats <= RARE and np.median(series_lengths(found.points)) > 1
            if is_panel and (found.gain.helps or (self.is_forced and all(map(_is_label, groups)))):
                return found
        if whole.repeats > COMMON and self.is_forced:
            raise UnclearTime(
                f"Each time in {timing.clock.title} has {whole.repeats:.3g} rows. Name the column "
                "that tells their series apart in --group, or pass --group none if they are one."
            )
        return whole if whole.repeats <= COMMON else None

    def _apart(self, whole: Grouping, look: Look, labels: list[Variable]) -> Grouping:
        """Series whose times seldom meet. An id is believed, and any other label must do better."""
        best, bar = whole, whole.gain.overall + WORTHWHILE
        named = [pair for pair in zip(labels, look.labels.T, strict=True) if _is_label(pair[0])]
        for variable, column in named[:MOST_PAIRED]:
            # The first rows may all be of one series.
            if len(np.unique(column)) > len(column) / 2 or np.isnan(column).mean() > MOST_BLANK:
                continue
            timing = replace(whole.timing, groups=(variable,))
            cohorts, series = timing.identify([column])
            readings = look.readings._replace(cohorts=cohorts, series=series)
            found = self._judged(timing, readings.select(~np.isnan(series)))
            if (score := found.gain.overall + 2 * WORTHWHILE * _is_id(variable)) > bar:
                best, bar = found, score
        is_several = best is not whole and self.looks.count_groups(best.timing.groups) > 1
        return self.under(best.timing) if is_several else whole

    def _judged(self, timing: Timing, readings: Readings) -> Grouping:
        layout, keys = self.looks.layout, {variable.name for variable in timing.variables}
        if not len(readings.times):
            return Grouping(timing, readings, 1.0, Gain(0.0, False))
        sizes = [part.columns.size for part in layout.parts]
        is_judged = np.repeat([part.variable.name not in keys for part in layout.parts], sizes)
        categorical, values = layout.categorical[is_judged], readings.values[:, is_judged]
        points, numbers = readings._replace(values=values).points(categorical)
        repeats = len(numbers) / len(points.times)
        is_category = not self.is_forced and any(map(_informs_rows, timing.groups))
        if is_category and is_steady(points, categorical):  # such as the sales in each postcode
            return Grouping(timing, points, repeats, Gain(0.0, False))
        return Grouping(timing, points, repeats, Gain.of(points, categorical))

    def _labels(self, timing: Timing, unused: set[str]) -> list[Variable]:
        """The columns that could be groups, the likeliest first."""
        unused = unused | {variable.name for variable in timing.variables}
        found = [
            variable
            for variable in self.looks.source.variables.values()
            if variable.dims == (timing.clock.dim,) and variable.name not in unused
            if variable.role != "date" and variable.dtype.kind in "iufbOSTU"
        ]
        return sorted(found, key=lambda v: (not _is_id(v), not _is_label(v)))[:MOST_LABELS]


def _unique_under(look: Look, variables: list[Variable]) -> Iterator[tuple[Variable, ...]]:
    """The columns and pairs under which few times repeat: labels first, then the fewest groups."""
    times, codes = look.readings.times, []
    for variable, column in zip(variables, look.labels.T, strict=True):
        levels, is_whole = len(np.unique(column)), not (column > np.floor(column)).any()
        is_code = _is_label(variable) or is_whole or levels <= len(times) / 3
        if is_code and levels > 1 and np.isnan(column).mean() <= MOST_BLANK:
            codes.append(
                ((not _is_id(variable), not _is_label(variable), levels), variable, column)
            )
    codes.sort(key=lambda code: code[0])
    found = []
    for chosen in (*zip(codes), *itertools.combinations(codes[:MOST_PAIRED], 2)):
        _, groups, columns = zip(*chosen, strict=True)
        if (repeats := len(times) / len(np.unique(hashed(times, *columns)))) <= RARE:
            count = len(np.unique(hashed(*columns)))
            found.append(((not all(map(_is_label, groups)), count * repeats**8), groups))
    yield from (groups for _, groups in sorted(found, key=lambda entry: entry[0]))


def _informs_rows(variable: Variable) -> bool:
    """Whether rows that are filled each on its own know the means of its levels."""
    is_large = variable.role == CATEGORY and len(variable.categories or ()) > FEW_LEVELS
    return is_large or variable.role == CODE or is_key(variable)


def _is_id(variable: Variable) -> bool:
    is_named = ID_NAME.search(variable.name) or PLATFORM.search(variable.name)
    return variable.role in ("id", INDEX) or bool(is_named and variable.dtype.kind != "f")


def _is_label(variable: Variable) -> bool:
    return _is_id(variable) or variable.role in (CATEGORY, CODE) or not variable.is_numeric
