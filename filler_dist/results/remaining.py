"""The gaps that are still in data that was filled in memory, and that nobody asked to keep."""

from collections import defaultdict
from collections.abc import Mapping

from filler_dist.blocks.passes import Later, Ready
from filler_dist.encoding.durations import TOO_LONG
from filler_dist.layouts.base import Layout
from filler_dist.layouts.rows import EMPTY_PLACES, EMPTY_ROWS, KEPT, NEVER_OBSERVED, UNUSED
from filler_dist.model.model import Model
from filler_dist.pipeline.fill import FillCounts
from filler_dist.settings import Settings

Remaining = dict[str, list[str]]  # the names of columns, by the reason


def gaps_left(
    layouts: Mapping[int, Layout],
    counts: Mapping[int, Later[FillCounts]],
    model: Model,
    settings: Settings,
) -> Remaining:
    """Of a result that is not computed yet, only what the model shows."""
    wanted = {UNUSED, KEPT, TOO_LONG}
    wanted |= {EMPTY_ROWS, EMPTY_PLACES} if settings.empty_rows == "keep" else set()
    found: Remaining = defaultdict(list)
    for number, layout in layouts.items():
        if isinstance(total := counts.get(number), Ready):
            left = total.result().left_in
        else:
            left = {NEVER_OBSERVED: (model.fits[number].statistics.count == 0) & layout.used}
        for reason, columns in left.items():
            if reason not in wanted and columns.any():
                found[reason] += layout.names(columns)
    return dict(found)


def is_set_aside(name: str, settings: Settings) -> bool:
    """Whether a table's column that the model does not fill is one that the user left out."""
    named = *settings.ignore, settings.label, settings.keep_missing, settings.fit_rows
    return bool(settings.variables) or name in named
