"""A short input, such as one scene, under a model that is an output with statistics of its own."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from filler_dist.checkpoint.journal import Journal
from filler_dist.errors import InputError
from filler_dist.jobs.appending.ledger import Ledger, with_pasts
from filler_dist.jobs.run import Run
from filler_dist.jobs.sinks import sink_for
from filler_dist.jobs.sinks.base import GrowingSink, Job
from filler_dist.layouts.past import Past
from filler_dist.model.model import Model
from filler_dist.storage import objects
from filler_dist.storage.repositories import Place, Ref

LENDER = "lender"  # in a journal, since that output may grow before this job is carried on
BORROWED = "filler_borrowed"  # in the provenance: by group, the length of the record that was lent


def lender_of(run: Run, model: Any, target: Place) -> GrowingSink | None:
    """The output that was given as the model, unless this job replaces it."""
    if hasattr(model, "fitted_model"):
        return None
    if not isinstance(path := run.place(model, "model"), Ref) and objects.describe(path):
        return None
    sink = sink_for(path, None)
    is_replaced = path == target if isinstance(path, Ref) else str(path) == str(target)
    return sink if isinstance(sink, GrowingSink) and not is_replaced else None


def with_borrowed(work: Job, model: Model, lender: GrowingSink | None, journal: Journal) -> Job:
    ledger = None
    if lender and (data := journal.read(LENDER)):
        ledger = Ledger.from_bytes(data, lender.ledger_array)
    elif lender:
        ledger = lender.ledger()
    work = _borrow(work, model, offered := ledger.pasts if ledger else {})
    if ledger and any(group.past for group in work.groups):
        journal.write(LENDER, ledger.to_bytes())
    else:
        check_not_alone(work, offered)
    return work


def check_not_alone(work: Job, offered: Mapping[int, Past] | None = None) -> None:
    """Refuse a single step whose gaps would all stay. Only a saved model has `offered` any.

    The largest group decides, since a static map beside it has a single step too.
    """
    group = work.groups[0]
    why = group.layout.why_alone(group, offered is not None, (offered or {}).get(group.number))
    if why and group.layout.scan(group, 0).result().gaps.any():
        raise InputError(f"{group.layout.parts[0].variable.name} has a single step, so {why}.")


def as_borrowed(
    work: Job, model: Model, lender: GrowingSink | None, lengths: Mapping[str, int]
) -> Job:
    """For `verify`, of a file. Unlike a store, that has no copy of what it borrowed."""
    if not (lender and (ledger := lender.ledger())):
        raise InputError("Pass as --model the output whose statistics this one was filled with.")
    lent = ((n, past) for n, past in ledger.pasts.items() if str(n) in lengths)
    return _borrow(work, model, {n: replace(past, length=lengths[str(n)]) for n, past in lent})


def _borrow(work: Job, model: Model, offered: Mapping[int, Past]) -> Job:
    groups = (group for group in work.groups if group.number in offered)
    pasts = {x.number: x.layout.borrow(x, model.fits[x.number], offered[x.number]) for x in groups}
    return with_pasts(work, pasts, model)
