"""Adjacent columns of zeros and ones that stand for one category."""

import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from filler_dist.stats.statistics import Statistics

CLASHES = 10.0  # that independent columns would have had, for their absence to be no accident
ERRORS = 3.0  # standard ones
PREFIX = re.compile(r".+?[_=.: -](?=.)")  # as in colour_red


class OneHot(NamedTuple):
    start: int
    stop: int
    is_complete: bool  # or else a row of zeros stands for one more level, which was dropped

    def settle(self, estimates: np.ndarray, values: np.ndarray, possible: np.ndarray) -> None:
        """Turn the group's estimates, which are probabilities, into the likeliest level.

        It agrees with the observed `values`. Only the (d,) `possible` columns can be chosen.
        """
        span = slice(self.start, self.stop)
        index = np.flatnonzero(np.isnan(values[:, span]).any(axis=1))
        if not len(index):
            return
        known, shares = values[index, span], estimates[index, span]
        gaps = np.isnan(known)
        shares = np.where(gaps & possible[span], shares, -np.inf)
        rival = -np.inf if self.is_complete else 1 - shares.clip(min=0).sum(axis=1)
        is_chosen = (shares.max(axis=1) > rival) & ~(known > 0).any(axis=1)
        ones = (np.arange(gaps.shape[1]) == shares.argmax(axis=1)[:, None]) & is_chosen[:, None]
        estimates[index, span] = np.where(gaps, ones, known)


class Exclusions(NamedTuple):
    """What rows show against runs of columns being one-hot. Empty where no column can be."""

    # (d,) the nearest earlier column that has a one in the same row; or itself, if it is no flag
    clashes: np.ndarray = np.empty(0, np.int32)
    # (d,) the longest run of zeros that ends in the column
    zeros: np.ndarray = np.empty(0, np.int32)

    @classmethod
    def of(cls, values: np.ndarray, known: Statistics, candidates: np.ndarray) -> Self:
        is_flag = candidates & (known.minimum >= 0) & (known.maximum <= 1)
        if not (is_flag[1:] & is_flag[:-1]).any():
            return cls()
        clashes, zeros = np.arange(len(is_flag), dtype=np.int32), np.zeros(len(is_flag), np.int32)
        last, run = np.full(len(values), -1, np.int32), np.zeros(len(values), np.int32)
        for column in np.flatnonzero(is_flag):
            cells = np.ascontiguousarray(values[:, column])
            is_zero, ones = cells == 0, np.flatnonzero(cells == 1)
            if np.count_nonzero(is_zero) + len(ones) == known.count[column]:
                clashes[column], last[ones] = last[ones].max(initial=-1), column
            run += 1
            run *= is_zero
            zeros[column] = run.max(initial=0)
        return cls(clashes, zeros)

    def merge(self, other: Self) -> Self:
        if not (len(self.clashes) and len(other.clashes)):
            return type(self)()
        both = np.maximum(self.clashes, other.clashes), np.maximum(self.zeros, other.zeros)
        return type(self)(*both)

    def groups(
        self, known: Statistics, rows: int, titles: Callable[[Sequence[int]], list[str]]
    ) -> tuple[OneHot, ...]:
        """Complete groups are found first, so that a rare flag beside one cannot split it."""
        width = len(self.clashes)
        is_free = (self.clashes < np.arange(width)) & (known.count[:width] > 0)
        flags = np.flatnonzero(is_free).tolist()
        if len(flags) < 2:
            return ()
        prefixes = np.full(width, -1)  # a number for each
        names, prefixes[flags] = np.unique([*map(_prefix, titles(flags))], return_inverse=True)
        prefixes[np.isin(prefixes, np.flatnonzero(names == ""))] = -1
        judge, found = _GroupJudge(self, known, rows), []
        for is_complete, start in itertools.product((True, False), flags):
            if not (is_free[start] and known.maximum[start]):
                continue
            # The run in which no row has two ones, and as much of it as has one prefix.
            stop = start + _leading(is_free[start:] & (self.clashes[start:] < start))
            named = start + _leading(
                (prefixes[start:stop] == prefixes[start]) & (prefixes[start] >= 0)
            )
            tries = (named, 0 if is_complete else CLASHES / 2), (stop, CLASHES)
            for end, clashes in tries:
                if judge.holds(group := OneHot(start, end, is_complete), clashes):
                    is_free[start:end] = False
                    found.append(group)
                    break
        return tuple(sorted(found))


@dataclass(frozen=True)
class _GroupJudge:
    seen: Exclusions
    known: Statistics
    rows: int

    def holds(self, group: OneHot, clashes: float) -> bool:
        """Independent columns must be expected to have had so many `clashes`."""
        span = slice(group.start, group.stop)
        shares, counts = self.known.mean[span], self.known.count[span]
        ones = shares * counts
        if (ones.sum() ** 2 - ones @ ones) / 2 / self.rows < clashes or (ones > 0).sum() < 2:
            return False
        if not group.is_complete:
            return True
        if self.seen.zeros[group.stop - 1] >= group.stop - group.start:
            return False
        # Where scattered gaps leave few whole rows, only the sum can show a dropped level.
        lacking = 1 - shares.sum()
        error = np.sqrt((shares * (1 - shares)) @ (1 / counts - 1 / self.rows))
        whole_rows = self.rows * np.prod(counts / self.rows)
        return bool(lacking <= ERRORS * error + 1e-9 or lacking * whole_rows >= CLASHES)


def _leading(mask: np.ndarray) -> int:
    return int(np.append(mask, False).argmin())


def _prefix(title: str) -> str:
    found = PREFIX.match(title)
    return found[0] if found else ""
