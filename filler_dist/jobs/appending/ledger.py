"""What a store keeps of its job beside the model, so that a later one can go on from it."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import zarr
from zarr.codecs import BloscCodec

from filler_dist.blocks import records
from filler_dist.blocks.passes import ArraySpec
from filler_dist.blocks.records import Fields, Record
from filler_dist.checkpoint.identity import Fingerprint
from filler_dist.encoding.numeric import cast_or_none
from filler_dist.encoding.ranges import RANGE_ATTRIBUTES
from filler_dist.executors.distributed import Distributed
from filler_dist.io.attributes import as_json
from filler_dist.io.zarr.chunks import read
from filler_dist.io.zarr.writer import ZarrWriter
from filler_dist.layouts.past import Past
from filler_dist.model.model import Model
from filler_dist.pipeline import Workload
from filler_dist.pipeline.fill import FillCounts
from filler_dist.source import Arrays, Source, Values, Variable
from filler_dist.storage.paths import AnyPath

# The attributes that say what a stored value means. Any other may change as the input grows.
MEANINGS = (
    *("units", "calendar", "scale_factor", "add_offset", "_Unsigned"),
    *("flag_values", "flag_masks", "flag_meanings", *RANGE_ATTRIBUTES),
)
MOST_TIMES = 2**15
CODEC: dict[str, Any] = {"cname": "lz4", "shuffle": "shuffle", "typesize": 4}


@dataclass(frozen=True)
class Ledger(Record):
    kind = "ledger"

    variables: dict[str, dict[str, Any]]  # the input's, as `outlines` gives them
    mask: str  # as `mask_digest` gives it
    with_gaps: list[str]  # the variables in which gaps stay
    untrained: list[int]  # the groups that got no model, since they had nothing to fill
    # The statistics are not those of the input as a whole: it has grown, or has borrowed them.
    is_frozen: bool
    pasts: dict[int, Past]  # by group
    # The time coordinates, as stored. A store that began with one step has an object for each.
    times: Values

    @classmethod
    def of(
        cls,
        work: Workload,
        model: Model,
        counts: Mapping[int, FillCounts],
        mask: list[AnyPath],
        earlier: Self | None,
        always_trains: bool,
    ) -> Self:
        """After the fill. A group that it left alone keeps what it had."""
        pasts = {
            x.number: x.past if x.is_settled else x.layout.remember(x, model.fits[x.number])
            for x in work.groups
        }
        with_gaps = {name for own in counts.values() for name in own.with_gaps}
        idle = [
            n for n, own in counts.items() if not (own.filled.any() or model.fits[n].is_trained)
        ]
        times = filter(_is_short_time, work.source.variables.values())
        skips = work.settings.abilities.learns and not always_trains
        return cls(
            outlines(work.source),
            mask_digest(mask),
            sorted(with_gaps.union(earlier.with_gaps if earlier else ())),
            earlier.untrained if earlier else idle * skips,
            any(group.past for group in work.groups),
            {number: past for number, past in pasts.items() if past},
            {v.name: read(v.name, work.source.arrays[v.name], (slice(None),)) for v in times},
        )

    @property
    def arrays(self) -> Arrays:
        """Those that are too large for `to_bytes`, by the names that they are kept under."""
        return {f"{n}{name}": x for n, own in self.pasts.items() for name, x in own.arrays.items()}

    def to_bytes(self) -> bytes:
        return records.dumps(self)

    @classmethod
    def from_bytes(cls, data: bytes, open_array: Callable[[str], Any]) -> Self:
        ledger = records.loads(data)
        pasts = {
            n: replace(own, arrays={name: open_array(f"{n}{name}") for name in own.arrays})
            for n, own in ledger.pasts.items()
        }
        return replace(ledger, pasts=pasts)

    def to_record(self) -> tuple[Fields, Fields]:
        pasts = self.pasts.items()
        header = {
            n: {"notes": x.notes, "arrays": [*x.arrays], "length": x.length} for n, x in pasts
        }
        values = {f"{n}:{name}": x for n, own in pasts for name, x in own.values.items()}
        values |= {f"time:{number}": x for number, x in enumerate(self.times.values())}
        return vars(self) | {"pasts": header, "times": [*self.times]}, values

    @classmethod
    def from_record(cls, header: Fields, arrays: Fields) -> Self:
        def past(number: str, saved: Fields) -> Past:
            own = (key for key in arrays if key.startswith(f"{number}:"))
            values = {key.partition(":")[2]: arrays[key] for key in own}
            return Past(saved["notes"], values, dict.fromkeys(saved["arrays"]), saved["length"])

        pasts = {int(number): past(number, saved) for number, saved in header["pasts"].items()}
        times = {name: arrays[f"time:{number}"] for number, name in enumerate(header["times"])}
        plain = {name: header[name] for name in header.keys() - {"kind", "pasts", "times"}}
        return cls(**plain, pasts=pasts, times=times)


def _is_short_time(variable: Variable) -> bool:
    is_axis = len(variable.dims) == 1 and variable.size <= MOST_TIMES
    return is_axis and variable.is_time and variable.dtype.kind in "iufmM"


def outlines(source: Source) -> dict[str, dict[str, Any]]:
    return json.loads(json.dumps({x: _outline(v, source) for x, v in source.variables.items()}))


def _outline(variable: Variable, source: Source) -> dict[str, Any]:
    meanings = {name: variable.attrs[name] for name in MEANINGS if name in variable.attrs}
    if markers := _markers(variable):
        meanings["markers of gaps"] = markers
    if any(starts := [span.start for span in source.selection.get(variable.name, ())]):
        meanings["start under --sel"] = starts
    form = {"dims": variable.dims, "shape": variable.shape, "dtype": str(variable.dtype)}
    return form | as_json(meanings)


def _markers(variable: Variable) -> list[float]:
    """Wherever they are declared, as a store and xarray differ in that. NaN is always one."""
    given = [variable.attrs.get(name, []) for name in ("_FillValue", "missing_value")]
    given += [variable.fill_value] * bool(variable.masks_zero or variable.fill_value)
    found = (cast_or_none(x, np.dtype(float)) for own in given for x in np.ravel(own))
    return sorted({float(x) for x in found if x is not None and not np.isnan(x)})


def mask_digest(files: list[AnyPath]) -> str:
    """Of a mask that is kept elsewhere. The output has no copy to compare it with."""
    return hashlib.sha256(Fingerprint.of(files).to_bytes()).hexdigest() if files else ""


def keep_arrays(
    ledger: Ledger, kept: Ledger | None, writer: ZarrWriter, executor: Distributed
) -> None:
    """Copy its arrays from scratch, but for those that are `kept` already."""
    old = kept.arrays if kept else {}
    arrays = {name: x for name, x in ledger.arrays.items() if x is not old.get(name)}
    like = zarr.create_array({}, shape=(1,), dtype="u1", compressors=BloscCodec(**CODEC))
    specs = [
        ArraySpec(
            name, Variable(name, tuple(map(str, range(x.ndim))), x.shape, x.dtype), name, x.chunks
        )
        for name, x in arrays.items()
    ]
    executor.copy("ledger", specs, arrays, {x.like: writer.add(x.like, x, like) for x in specs})
    writer.write_metadata()


def with_pasts(work: Workload, pasts: Mapping[int, Past | None], model: Model) -> Workload:
    own = {n: replace(past, fit=model.fits[n]) for n, past in pasts.items() if past}
    return replace(work, groups=[replace(x, past=own.get(x.number)) for x in work.groups])
