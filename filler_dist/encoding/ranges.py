"""A declared valid range, and the units that it is in.

CF puts the limits in stored units. Real files also put them in physical units, and xarray leaves
packed limits on the values that it unpacks.
"""

import math
from collections.abc import Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

RANGE_ATTRIBUTES = ("valid_range", "valid_min", "valid_max")
UNLIMITED = (-math.inf, math.inf)
PACKED_LIMITS = (1000, 2**16)  # how far from zero the limits of packed integers lie


class Range(NamedTuple):
    low: float = -math.inf  # in stored units
    high: float = math.inf
    # The limits may be in other units if they reject a value smaller than this.
    doubted_below: float = 0

    @classmethod
    def of(
        cls,
        attrs: Mapping[str, Any],
        stored: np.dtype,
        dtype: np.dtype,
        packing: tuple[float, float] = (1, 0),
    ) -> "Range":
        """`dtype` is what `_Unsigned` makes of `stored`, and `packing` the scale and offset."""
        limits = declared_limits(attrs)
        given = [limit for limit in limits if math.isfinite(limit)]
        are_integers = all(isinstance(limit, int) for limit in given)
        as_stored = cls(*sorted(_as_stored(limit, stored, dtype) for limit in limits))
        if dtype.kind == "f":
            largest = max(map(abs, given), default=0)
            look_packed = are_integers and PACKED_LIMITS[0] <= largest < PACKED_LIMITS[1]
            is_doubted = look_packed and packing == (1, 0)
            return as_stored._replace(doubted_below=largest / 20 * is_doubted)
        if are_integers or packing == (1, 0):
            return as_stored

        # Floats that limit packed integers are physical, as long as that is believable.
        scale, offset = packing
        physical = cls(*sorted(float(np.rint((limit - offset) / scale)) for limit in limits))
        if not (as_stored._is_near(dtype) and all(limit == int(limit) for limit in given)):
            return physical
        if not physical.admits(dtype):
            return as_stored
        return physical if physical._is_near(dtype) else as_stored._replace(doubted_below=math.inf)

    def admits(self, dtype: np.dtype) -> bool:
        """Whether any value of this type is valid."""
        if dtype.kind == "f":
            return True
        return self.low <= np.iinfo(dtype).max and self.high >= np.iinfo(dtype).min

    def _is_near(self, dtype: np.dtype) -> bool:
        """Writers round a limit outwards, but not by more than all that the type can hold."""
        info, span = np.iinfo(dtype), 2 ** (8 * dtype.itemsize)
        ends = filter(math.isfinite, (self.low, self.high))
        return all(info.min - span <= end <= info.max + span for end in ends)


def declared_limits(attrs: Mapping[str, Any]) -> tuple[float, float]:
    """The limits as written. Integers stay integers, which tells of their units."""
    ends = attrs.get("valid_range", ())
    if np.shape(ends) != (2,):
        ends = attrs.get("valid_min"), attrs.get("valid_max")
    return _number(ends[0], -math.inf), _number(ends[1], math.inf)


def without_range(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attrs.items() if name not in RANGE_ATTRIBUTES}


def _number(limit: Any, default: float) -> float:
    try:
        (limit,) = np.ravel(limit)
        number = int(limit) if isinstance(limit, Integral) else float(limit)
    except (TypeError, ValueError):
        return default
    return number if math.isfinite(number) else default


def _as_stored(limit: float, stored: np.dtype, dtype: np.dtype) -> float:
    if dtype.kind == "f":  # compared in the array's precision, a value on the limit is valid
        return float(dtype.type(limit)) if abs(limit) <= float(np.finfo(dtype).max) else limit
    if np.iinfo(stored).min <= limit <= np.iinfo(stored).max and limit == int(limit):
        return int(stored.type(limit).view(dtype))
    return limit
