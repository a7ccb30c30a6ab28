"""Comparing a block of an output with its input."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from filler_dist.encoding.categorical import spelling
from filler_dist.encoding.numeric import NumericEncoding
from filler_dist.layouts.base import Part
from filler_dist.pipeline.fill import Filling
from filler_dist.source import Region, Values, Variable

CHANGED = "observed cells differ from the input"
UNFILLED = "gaps are not filled, and no rule keeps them"
OVERFILLED = "gaps that must stay hold a value"
MISMARKED = "cells are marked wrongly in _imputed"
MISJUDGED = "cells have an impossible _std"


@dataclass(frozen=True)
class Findings:
    observed: int = 0
    filled: int = 0
    left: Counter[str] = field(default_factory=Counter)
    faults: Counter[str] = field(default_factory=Counter)  # cells, by what is wrong with them
    first: dict[str, str] = field(default_factory=dict)  # where each fault first occurs

    def merge(self, other: Self) -> Self:
        return type(self)(
            self.observed + other.observed,
            self.filled + other.filled,
            self.left + other.left,
            self.faults + other.faults,
            other.first | self.first,
        )

    def note(self, fault: str, cells: np.ndarray, variable: Variable, region: Region) -> None:
        if cells.any():
            inside = np.unravel_index(cells.argmax(), cells.shape)
            at = (
                n + (span.start or 0)
                for n, span in zip(inside, variable.index(region), strict=True)
            )
            self.faults[fault] += int(cells.sum())
            self.first.setdefault(fault, f"{variable.name}[{', '.join(map(str, at))}]")


def compare_filled(
    filling: Filling, region: Region, source: Values, output: Values, masks: Values, stds: Values
) -> Findings:
    """`filling` says which gaps get a value. What value it would give does not matter."""
    layout, expected = filling.layout, filling(source)
    rows = layout.to_rows(source)
    findings = Findings(
        int((~rows.gaps).sum()), int(expected.tally.filled.sum()), expected.tally.left
    )
    for part, stored in zip(layout.parts, rows.stored, strict=True):
        name = part.variable.name
        gaps, wanted = rows.gaps[:, part.span], part.flatten(expected.imputed[name])
        found = part.flatten(output[name])
        if layout.is_scaled(part):
            stored, missing = part.flatten(expected.values[name]), np.isnan(found)
            if layout.cube:  # its means were taken anew, perhaps in another order
                found = np.where(np.isclose(found, stored, rtol=1e-6, atol=1e-9), stored, found)
        else:
            missing = _gaps(part, found, layout.precision)
        faults = {
            CHANGED: ~gaps & differing(stored, found),
            UNFILLED: wanted & missing,
            OVERFILLED: gaps & ~wanted & ~missing,
        }
        if name in masks:
            faults[MISMARKED] = differing(wanted, part.flatten(masks[name]))
        if name in stds:
            is_number = wanted & ~layout.categorical[part.span]
            faults[MISJUDGED] = _impossible(part.flatten(stds[name]), gaps, is_number)
        for fault, cells in faults.items():
            findings.note(fault, part.unflatten(cells, source[name].shape), part.variable, region)
    return findings


def compare_copied(
    variable: Variable, region: Region, ours: np.ndarray, found: np.ndarray
) -> Findings:
    findings = Findings(observed=ours.size)
    findings.note(CHANGED, differing(ours, found), variable, region)
    return findings


def differing(ours: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Numbers are compared bit for bit. A table's file may give them back in another type."""
    if ours.dtype.kind in "OSTU" or found.dtype.kind in "OSTU":
        return _differing_text(ours, found)
    with np.errstate(invalid="ignore", over="ignore"):
        cast = found.astype(ours.dtype)
    bits = np.dtype(f"V{ours.itemsize}")
    is_lost = ours.dtype.kind in "biu" and cast != found
    return np.asarray((ours.view(bits) != cast.view(bits)) | is_lost)


def _differing_text(ours: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Text is compared exactly, but for true and false, which each format spells in its way."""
    spelled = np.vectorize(_spelled, [object])
    if ours.dtype.kind != found.dtype.kind:
        return np.asarray(spelled(ours) != spelled(found))
    differs = np.asarray(ours != found)
    was, now = spelled(ours[differs]), spelled(found[differs])
    differs[differs.copy()] = (was != now) | ~np.isin(was, ("true", "false"))
    return differs


def _spelled(cell: object) -> str:
    """NetCDF has text where Zarr had bytes."""
    return spelling(cell.decode(errors="replace") if isinstance(cell, bytes) else cell)


def _impossible(std: np.ndarray, gaps: np.ndarray, is_number: np.ndarray) -> np.ndarray:
    """It is zero where observed, finite and not negative where a number was filled in, else NaN."""
    if std.dtype.kind not in "fiu":  # an edited table
        return np.ones(std.shape, bool)
    in_gaps = np.where(is_number, np.isfinite(std) & (std >= 0), np.isnan(std))
    return ~np.where(gaps, in_gaps, std == 0)


def _gaps(part: Part, found: np.ndarray, precision: np.dtype) -> np.ndarray:
    if not isinstance(part.encoding, NumericEncoding):
        return part.encoding.decode(found, precision)[1]
    with np.errstate(invalid="ignore"):
        return replace(part.encoding, doubts_zero=False).decode(found, precision)[1] | np.isnan(
            found
        )
