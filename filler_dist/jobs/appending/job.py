"""An append: the job that made an output, for the part of its input that is new."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from filler_dist.display.text import count
from filler_dist.errors import InputError, listing
from filler_dist.io.formats import Inputs
from filler_dist.io.zarr.chunks import read
from filler_dist.io.zarr.extending import chunked_like
from filler_dist.jobs.appending.growth import check_times, growth_of, refusal
from filler_dist.jobs.appending.ledger import Ledger, mask_digest, with_pasts
from filler_dist.jobs.appending.suspects import suspects
from filler_dist.jobs.sinks.base import Counts, Earlier, GrowingSink, Job
from filler_dist.layouts.past import Growth
from filler_dist.layouts.planned import PlannedGroup
from filler_dist.model.model import Model
from filler_dist.pipeline import older
from filler_dist.source import Arrays, Source


@dataclass
class Append:
    sink: GrowingSink
    inputs: Inputs
    earlier: Earlier
    ledger: Ledger
    model: Model
    output: Source
    # Once the input is open:
    grown: dict[str, Growth] = field(default_factory=dict)  # by variable
    stored: Arrays = field(default_factory=dict)  # its own, with no time taken from the ledger

    @classmethod
    def to(cls, sink: GrowingSink, earlier: Earlier, inputs: Inputs) -> Self:
        if not (ledger := sink.ledger()):
            raise InputError(
                f"Nothing was appended to {sink.path}: it keeps no statistics to go on from, as it "
                "is from release 0.1.0 or from a table. Pass --overwrite once, with that job's "
                "options, and append from then on."
            )
        if ledger.mask != mask_digest(inputs.mask):
            why = f"the mask in {listing(inputs.mask, most=1)} has been written to"
            raise refusal(sink.path, why, "Keep a mask that grows in the input itself")
        return cls(sink, inputs, earlier, ledger, sink.model(), sink.open())

    def admit(self, source: Source) -> Source:
        """Refuse an input that differs in more than its length."""
        path = self.sink.path
        self.grown = growth_of(source, self.ledger.variables, path)
        if lost := [name for name in source.variables if name not in self.output.variables]:
            raise refusal(path, f"it has lost {listing(lost, most=5)}", "Restore that")
        for columns in (columns for fit in self.model.fits for columns in fit.columns):
            if (growth := self.grown.get(columns.name)) and growth.dim in columns.dims:
                raise refusal(path, f"{columns.name} has more columns along {growth.dim}, not rows")
        self.stored = source.arrays
        return self._with_known_times(chunked_like(source, self.output))

    def narrowed(self, work: Job) -> Job:
        """To what is new, and what that changes. Refuses an input whose older values differ."""
        work = with_pasts(work, self.ledger.pasts, self.model)
        source = replace(work.source, arrays=self.stored)
        since = suspects(source, self.inputs, self.earlier.fingerprint, self.grown)
        whole = replace(work, source=source)
        found = older.changes(whole, self.model, self.output, self.grown, since)
        if faults := found.faults:
            each = (_changed(source, name, faults[name], found.first[name]) for name in faults)
            raise refusal(self.sink.path, listing(each, most=3))
        groups = [self._narrowed(group) for group in work.groups]
        if self.grown and all(group.is_settled for group in groups):
            raise refusal(self.sink.path, f"only {listing(self.grown, most=5)} has grown")
        return replace(work, groups=groups, grown=self.grown)

    def check_fills(self, counts: Counts) -> None:
        if any(counts[number].filled.any() for number in self.ledger.untrained):
            raise InputError(
                f"Nothing was appended to {self.sink.path}: its input had no gap to fill, so no "
                "model was trained. Pass --append --overwrite once, which trains one."
            )

    def describe(self, work: Job) -> dict[str, Any]:
        """A summary's `appended`, which is of the largest group."""
        plan, (dim, before, now) = next((x.plan, x.growth) for x in work.groups if x.growth)
        start = plan.part[dim].start if plan.part else 0
        first = (self.earlier.summary.get("appended") or {"first": before})["first"]
        counts = {"added": now - before, "refilled": before - start}
        return {"dim": dim, "length": now, "first": first} | counts

    def _with_known_times(self, source: Source) -> Source:
        known = {name: x for name, x in self.ledger.times.items() if name in self.grown}
        new = {x: read(x, source.arrays[x], (slice(len(known[x]), None),)) for x in known}
        arrays = source.arrays | {x: np.concatenate([known[x], new[x]]) for x in known}
        templates = source.templates | {name: source.template(name) for name in known}
        return replace(source, arrays=arrays, templates=templates)

    def _narrowed(self, group: PlannedGroup) -> PlannedGroup:
        if not (growth := self.grown.get(group.layout.parts[0].variable.name)):
            return replace(group, is_settled=True)
        check_times(group, growth, self.sink.path)
        new = replace(group, growth=growth, plan=group.plan.between(growth.dim, growth.before))
        start = group.layout.refill_start(new, self.model.fits[group.number], growth)
        return replace(new, plan=group.plan.between(growth.dim, start) if start else group.plan)


def _changed(source: Source, name: str, cells: int, first: str) -> str:
    what = "the coordinate" if source.variables[name].role == "coordinate" else "the older part of"
    return f"{what} {name} has changed (in {count(cells, 'cell')}, such as {first})"
