"""A mask of --keep-missing that marks the cells to fill, and not those to leave."""

import re
from shlex import quote

import numpy as np

from filler_dist.errors import InputError
from filler_dist.layouts.base import Layout, Rows
from filler_dist.layouts.screening.markers import Counts
from filler_dist.settings import Settings

KINDS = "gaps", "kept gaps", "observed cells", "kept observed cells"
MOST_OBSERVED, MOST_GAPS = 0.95, 0.99  # that a mask may cover
LAND_OBSERVED = 0.05  # under a map of land, observed cells for each gap
ZERO_TEST = re.compile(r"([\w./]+) *(?:==?|(!=)) *0")


def count_kept(layout: Layout, rows: Rows) -> Counts:
    if rows.kept is None:
        return Counts()
    masked = np.repeat([bool(p.keep) for p in layout.parts], [p.columns.size for p in layout.parts])
    counted = masked & layout.used
    gaps, kept = (x if counted.all() else x[:, counted] for x in (rows.gaps, rows.kept))
    total, under, both = (int(np.count_nonzero(x)) for x in (gaps, kept, gaps & kept))
    numbers = total, both, gaps.size - total, under - both
    return +Counts({(kind, 0): number for kind, number in zip(KINDS, numbers, strict=True)})


def check_mask(layout: Layout, counts: Counts, settings: Settings) -> None:
    """A right map of land may hold most gaps, and an inverted one few: land is gaps too.

    So the observed cells under a mask count as well, since the gaps that matter lie among them.
    """
    gaps, kept, observed, covered = (counts[kind, 0] for kind in KINDS)
    if settings.confirm_mask or not kept:
        return
    condition = next(part.keep for part in layout.parts if part.keep)
    dims = {dim for variable in condition.variables for dim, n in variable.sizes.items() if n > 1}
    if observed and covered >= MOST_OBSERVED * observed:
        sign = f"{covered / observed:.0%} of the observed cells, and so nearly every gap among them"
    elif kept >= MOST_GAPS * gaps and (len(dims) != 2 or covered > LAND_OBSERVED * kept):
        sign = f"{kept / gaps:.0%} of the gaps, which"
    else:
        return
    text = str(settings.keep_missing)
    raise InputError(
        f"--keep-missing {quote(text)} is probably inverted: it holds for {sign} would stay "
        f"unfilled. It must hold where nothing is to be filled. Pass --keep-missing "
        f"{quote(_opposite(text, condition.is_one_variable))} for the opposite, or --confirm-mask "
        "if it is right."
    )


def _opposite(text: str, is_one_variable: bool) -> str:
    file, colon, test = text.rpartition(":") if not {"'", '"'} & {*text} else ("", "", text)
    if is_one_variable:
        name = test if re.fullmatch(r"[^\W\d][\w./]*", test) else f"`{test}`"
        return f"{file}{colon}{name} == 0"
    if match := ZERO_TEST.fullmatch(test):
        return f"{file}{colon}{match[1]} {'==' if match[2] else '!='} 0"
    return f"{file}{colon}not ({test})"
