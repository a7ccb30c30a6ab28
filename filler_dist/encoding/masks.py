"""Variables that say yes or no: the cells of --keep-missing, and the rows of --fit-rows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np

from filler_dist.encoding.numeric import VALID_RANGE, MissingValueSpec, NumericEncoding, matches
from filler_dist.errors import InputError, listing
from filler_dist.source import Source, Values, Variable

YES, NO = ("true", "t", "yes", "y", "1"), ("false", "f", "no", "n", "0", "")


@dataclass(frozen=True)
class Mask:
    """True where a variable is non-zero or, for a CF flag, where the flag is set."""

    variable: Variable
    bits: int | None = None  # one of `flag_masks`
    value: int | None = None  # one of `flag_values`

    @property
    def is_flag(self) -> bool:
        return (self.bits, self.value) != (None, None)

    def fits(self, sizes: Mapping[str, int]) -> bool:
        """Whether the mask can be spread over these dimensions. A length of 1 stretches."""
        return all(n in (1, sizes.get(dim)) for dim, n in self.variable.sizes.items())

    def spread(self, block: Values, sizes: Mapping[str, int]) -> np.ndarray:
        """The mask in a block, broadcast to dimensions of these sizes."""
        cells = np.asarray(self._test(block[self.variable.name]))
        return np.broadcast_to(aligned(cells, self.variable, sizes), [*sizes.values()])

    def _test(self, raw: np.ndarray) -> np.ndarray:
        if raw.dtype.kind == "b":
            return raw
        if not self.variable.is_numeric:
            import pandas as pd  # a slow import, which numbers do without

            texts = pd.Series(raw.astype(object).ravel()).fillna("").astype(str).str.lower()
            if len(strange := texts[~texts.isin(YES + NO)]):
                raise InputError(
                    f"{self.variable.name} must hold true or false, or 1 or 0, to serve as a "
                    f"mask, but it holds {strange.iloc[0]!r}."
                )
            return texts.isin(YES).to_numpy().reshape(raw.shape)
        _, known = numbers_of(self.variable, raw)
        if self.bits is not None:
            raw = np.where(known, raw, 0).astype(np.int64) & self.bits
        return known & (raw != 0 if self.value is None else raw == self.value)


def aligned(cells: np.ndarray, variable: Variable, sizes: Mapping[str, int]) -> np.ndarray:
    """A variable's cells with the dimensions of `sizes`, of length 1 where it lacks them."""
    own = dict(zip(variable.dims, cells.shape, strict=True))
    order = [dim for dim in sizes if dim in own] + [dim for dim in own if dim not in sizes]
    cells = cells.transpose([variable.dims.index(dim) for dim in order])
    return cells.reshape([own.get(dim, 1) for dim in sizes])


def numbers_of(variable: Variable, raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The decoded values, and where they are no gaps. Integers stay whole, for their bits."""
    if raw.dtype.kind == "b":
        return raw, np.ones(raw.shape, bool)
    rule = NumericEncoding.of(variable, not_missing=[MissingValueSpec(VALID_RANGE)])
    values = raw.astype(rule.stored, copy=False).view(rule.dtype)
    is_gap = reduce(np.logical_or, (matches(values, x.value) for x in rule.markers), np.isnan(raw))
    if rule.is_packed:
        values = values * np.float64(rule.scale) + rule.offset
    if rule.is_packed and rule.scale and rule.dtype.kind != "f":  # so 50 hundredths are 0.5
        values = np.round(values, 2 - math.floor(math.log10(abs(rule.scale))))
    return values, ~is_gap


def find_masks(name: str, source: Source, option: str) -> list[Mask]:
    """The variables with this name, or else those with a flag of this meaning."""
    if variables := source.find(name):
        return [Mask(variable) for variable in variables]
    flags = [(meaning, mask) for v in source.variables.values() for meaning, mask in flags_of(v)]
    if masks := [mask for meaning, mask in flags if meaning == name]:
        return masks
    meanings = f" Flags: {listing(meaning for meaning, _ in flags)}." if flags else ""
    raise InputError(f"{source.unknown(name, option).for_command}{meanings}")


def check_same_coordinates(source: Source, other: Source, mask: Variable) -> None:
    """A mask from another file is applied by position, so its coordinates must be the data's."""
    for dim in mask.dims:
        theirs = other.coordinate(mask, dim)
        for ours in source.find(dim) if theirs and theirs.size > 1 else ():
            assert theirs
            a, b = np.asarray(source.arrays[ours.name][:]), np.asarray(other.arrays[theirs.name][:])
            if a.shape == b.shape and ours.is_numeric and not np.allclose(a, b, atol=1e-6):
                raise InputError(
                    f"The mask's {dim} differs from the data's: it runs from {b[0]} to {b[-1]}, "
                    f"not from {a[0]} to {a[-1]}. Put the mask on the data's grid."
                )


def flags_of(variable: Variable) -> list[tuple[str, Mask]]:
    meanings = str(variable.attrs.get("flag_meanings", "")).split()

    def numbers(attribute: str) -> list[int | None]:
        given = variable.attrs.get(attribute)
        if given is None:
            return [None] * len(meanings)
        items = given.replace(",", " ").split() if isinstance(given, str) else np.ravel(given)
        return [int(item) for item in items]

    flags = zip(meanings, numbers("flag_masks"), numbers("flag_values"), strict=False)
    return [(meaning, Mask(variable, bits, value)) for meaning, bits, value in flags]


def fitting_mask(
    name: str | None, source: Source, option: str, sizes: dict[str, int]
) -> Mask | None:
    """The first of that name that has these dimensions."""
    masks = find_masks(name, source, option) if name else []
    return next((mask for mask in masks if mask.fits(sizes)), None)
