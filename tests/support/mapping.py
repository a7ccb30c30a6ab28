"""Plain functions as a stage's work."""

from functools import partial

from filler_dist.blocks.partials import Partials
from filler_dist.cluster.batches import Needs


def mapped(workers, work, items, **needs):
    """Each item's result, in order."""
    held, many = Partials(merges=False), partial(map, work)
    for _ in workers.run("test", many, enumerate(items), len(items), held, Needs(**needs)):
        yield from held.take()
