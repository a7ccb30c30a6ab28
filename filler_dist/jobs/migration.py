"""Carrying on a job that an earlier release began.

Under journal format 1, fewer cells counted as gaps, and more columns were filled. Finished work
is kept where today's rules read the input just as it did. Otherwise the job starts over, since an
output must not follow two sets of rules.
"""

from collections.abc import Callable
from functools import partial
from operator import attrgetter

import numpy as np

from filler_dist.blocks.passes import Block
from filler_dist.checkpoint.journal import MODEL, Journal, fit_name
from filler_dist.checkpoint.stages import FOLDER, saved_results
from filler_dist.display.progress import Reporter
from filler_dist.io import model_file
from filler_dist.jobs.state import DAMAGED, FINGERPRINT
from filler_dist.layouts.arrange import FINDINGS
from filler_dist.layouts.base import Layout
from filler_dist.layouts.planned import PlannedGroup
from filler_dist.model.fit import Fit
from filler_dist.pipeline import Workload
from filler_dist.source import Values
from filler_dist.storage import objects

# Of the input, and of this run: they hold under any rules.
LASTING = {FINGERPRINT, f"{DAMAGED}.json", f"{FINDINGS}.json", "table.json", "scratch"}

Counted = tuple[list[int] | None, int]  # which blocks (None is all), and the gaps that they had


def migrate(
    journal: Journal, layouts: dict[int, Layout], start: Callable[[], Workload], reporter: Reporter
) -> None:
    fits = _fits(journal, layouts)
    counted = {number: _counted(journal, number) for number in fits}
    is_alike = all(_has_columns(layouts.get(number), fit) for number, fit in fits.items())
    if not journal.has(MODEL):  # nothing is filled yet, and the scan now gathers more
        _clear(journal, keep={fit_name(n) for n, (blocks, _) in counted.items() if blocks is None})
    if is_alike and fits:
        groups = {group.number: group for group in start().groups}
        is_alike = all(_gaps(groups[n], blocks) == gaps for n, (blocks, gaps) in counted.items())
    if not is_alike:
        reporter.say("This release reads the input otherwise than the one that began the job.")
        reporter.say("Starting over.")
        _clear(journal, keep=set())
    elif any(layout.is_table for layout in layouts.values()):
        _forget_blocks(journal)
    journal.write_head()


def _fits(journal: Journal, layouts: dict[int, Layout]) -> dict[int, Fit]:
    if not journal.has(MODEL):
        done = {n: fit_name(n) for n in layouts if journal.has(fit_name(n))}
        return {n: model_file.read(journal.folder / name).fits[0] for n, name in done.items()}
    fits = dict(enumerate(model_file.read(journal.folder / MODEL).fits))
    # A given model may be for more variables than the input has.
    return {n: fit for n, fit in fits.items() if n in layouts or not journal.request["model"]}


def _has_columns(layout: Layout | None, fit: Fit) -> bool:
    if layout is None or layout.kind != fit.layout:
        return False
    form = attrgetter("shape", "categories", "is_code")
    return [form(part.columns) for part in layout.parts] == list(map(form, fit.columns))


def _counted(journal: Journal, number: int) -> Counted:
    """From a finished scan, or else from as much of the fill as there is."""
    for name in (f"survey-{number}", f"statistics-{number}"):
        state = journal.recall(f"{FOLDER}/{name}")
        if state and state["done"] == state["total"]:
            return None, int(saved_results(journal, name)[1][0].gaps.sum())
    blocks, totals = saved_results(journal, f"fill-{number}")
    return blocks, sum(int(counts.filled.sum()) + counts.left.total() for counts in totals)


def _gaps(group: PlannedGroup, blocks: list[int] | None) -> int:
    regions = list(group.plan.regions())
    regions = regions if blocks is None else [regions[block] for block in blocks]
    count = partial(_count_gaps, group.layout)
    return sum(group.executor.sample(group.blocks, count, regions).result())


def _count_gaps(layout: Layout, block: Block, values: Values) -> int:
    return int(np.count_nonzero(layout.to_rows(values).gaps))


def _forget_blocks(journal: Journal) -> None:
    """A table is now cut into other blocks. It keeps its fit, and is filled anew."""
    stages = (name.removesuffix(".json") for name in objects.children(journal.folder / FOLDER))
    for name in {name for name in stages if name.startswith(("fill-", "copy-"))}:
        objects.remove(journal.folder / FOLDER, [f"{name}.json"])
        objects.remove_tree(journal.folder / FOLDER / name)
    objects.remove(journal.folder, ["copy-rest.json"])
    objects.remove_tree(journal.folder / "store")


def _clear(journal: Journal, keep: set[str]) -> None:
    """The model goes first: without it, a run that is killed here clears the rest next time."""
    names = sorted({*objects.children(journal.folder)} - LASTING - keep, key=MODEL.__ne__)
    for name in names:
        if journal.has(name):
            objects.remove(journal.folder, [name])
        else:
            objects.remove_tree(journal.folder / name)
