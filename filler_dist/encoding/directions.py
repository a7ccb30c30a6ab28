"""Which columns are angles: by --circular, by CF attributes, or by their name and their range."""

import math
import re
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from filler_dist.encoding.categorical import Encoding
from filler_dist.encoding.columns import Columns
from filler_dist.source import Variable
from filler_dist.stats.angles import Angles, Bounds
from filler_dist.stats.statistics import Statistics

NONE = "none"  # as a value of --circular: no angles but those that it names
DEGREES, RADIANS = 360.0, 2 * math.pi
UNITS = {DEGREES: r"(arc_?|angular_)?deg(rees?)?([ _](true|t))?|°", RADIANS: r"rad(ians?)?"}
# A word of a name, such as in wind_dir, WindDir10m, WD_50 or sea_surface_wave_from_direction.
DIRECTION = re.compile(
    r"(wi?nd|w|wave|swell|cur|current|gust)?(dir|direction)|[mv]?wd|drct|dd|wdf"
    r"|azimuth|bearing|heading|course|cog|aspect|yaw"
)
WIND = re.compile(r"(wi?nd|gust) (deg|degrees?)")
SLACK = 1e-3  # of a turn, for ends that were rounded


@dataclass(frozen=True)
class Directions:
    """The columns that may be angles, before their values are known."""

    angles: Angles = field(default_factory=Angles)
    certain: frozenset[int] = frozenset()

    @classmethod
    def of(cls, parts: list[tuple[Variable, Columns]], named: np.ndarray, may: np.ndarray) -> Self:
        """`named` by the user; `may` be taken for angles without that. Both are (d,) masks."""
        turns, certain, start = {}, set(np.flatnonzero(named).tolist()), 0
        for variable, columns in parts:
            span = slice(start, start := start + columns.size)
            unit = _turn_of(variable.attrs.get("units"))
            is_open = unit or not variable.attrs.get("units")  # other units rule an angle out
            found = may[span] & _called_directions(variable, columns) & bool(is_open)
            for column in (np.flatnonzero(named[span] | found) + span.start).tolist():
                turns[column] = unit or DEGREES
            if unit and _is_direction(variable.attrs.get("standard_name")):
                certain.update((np.flatnonzero(found) + span.start).tolist())
        return cls(Angles(turns), frozenset(certain))

    def repeated(self, times: int) -> Self:
        """For rows in which each of these columns has become several."""
        columns = {c * times + n: c for c in self.angles.turns for n in range(times)}
        turns = {new: self.angles.turns[old] for new, old in columns.items()}
        certain = frozenset(new for new, old in columns.items() if old in self.certain)
        return type(self)(Angles(turns), certain)

    def confirm(self, components: Statistics, bounds: Bounds) -> tuple[Angles, Statistics]:
        """Those that their range bears out, with their share of the components' statistics.

        An angle spans more than half a turn, from zero up or to both sides of it.
        """
        columns, turns = self.angles.columns, self.angles.turns
        low, high = (end[columns] / [*turns.values()] for end in bounds)
        fits = (low >= -SLACK) & (high <= 1 + SLACK) | (np.maximum(-low, high) <= 0.5 + SLACK)
        chosen = (fits & (high - low > 0.5)) | np.isin(columns, [*self.certain])
        angles = Angles({column: turns[column] for column in columns[chosen].tolist()})
        return angles, Statistics(*(x[np.tile(chosen, 2)] for x in vars(components).values()))


@dataclass(frozen=True)
class Component:
    """An angle's variable, read as its cosine or its sine. Nothing is written through it."""

    angle: Encoding
    turn: float
    function: np.ufunc

    @property
    def precision(self) -> np.dtype:
        return self.angle.precision

    def decode(self, raw: np.ndarray, precision: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        values, gaps = self.angle.decode(raw, precision)
        with np.errstate(invalid="ignore"):  # of infinity, which is refused when it is filled
            return self.function(values * (RADIANS / self.turn)), gaps


def _turn_of(units: Any) -> float | None:
    text = str(units).strip().lower()
    return next((turn for turn, spelled in UNITS.items() if re.fullmatch(spelled, text)), None)


def _called_directions(variable: Variable, columns: Columns) -> np.ndarray:
    described = (variable.attrs[x] for x in ("standard_name", "long_name") if x in variable.attrs)
    if any(map(_is_direction, (variable.name, *described))):
        return np.ones(columns.size, bool)
    labels = columns.labels[0] if len(columns.shape) == 1 else None
    return np.array([*map(_is_direction, labels)]) if labels else np.zeros(columns.size, bool)


def _is_direction(name: Any) -> bool:
    """The spread of a direction is no direction."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name or "")).lower())
    if {"std", "sd", "stdev", "deviation", "spread", "error", "uncertainty"} & {*words}:
        return False
    return any(map(DIRECTION.fullmatch, words)) or bool(WIND.search(" ".join(words)))
