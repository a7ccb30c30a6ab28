"""A short input, such as one scene, under a model that is an output with statistics of its own."""

from filler_dist.checkpoint.journal import Journal
from filler_dist.jobs.appending.ledger import Ledger, with_pasts
from filler_dist.jobs.sinks.base import GrowingSink, Job
from filler_dist.model.model import Model

LENDER = "lender"  # in a journal, since that output may grow before this job is carried on


def with_borrowed(work: Job, model: Model, lender: GrowingSink | None, journal: Journal) -> Job:
    """Refuses an input of which the model alone could fill nothing."""
    ledger = None
    if lender and (data := journal.read(LENDER)):
        ledger = Ledger.from_bytes(data, lender.ledger_array)
    elif lender:
        ledger = lender.ledger()
    offered = ledger.pasts if ledger else {}
    pasts = {
        x.number: x.layout.borrow(x, model.fits[x.number], offered.get(x.number))
        for x in work.groups
    }
    if ledger and any(pasts.values()):
        journal.write(LENDER, ledger.to_bytes())
    return with_pasts(work, pasts, model)
