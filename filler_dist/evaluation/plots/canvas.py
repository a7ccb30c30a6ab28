"""What the plots share: sizes, colours, and names that stay text."""

import io
import itertools
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.text import Text

from filler_dist.display.text import printable
from filler_dist.evaluation.results import GroupResult
from filler_dist.evaluation.summary import Evaluation

Result = Evaluation | GroupResult

WIDTH = 10  # inches
LONGEST_NAME = 28
# Okabe and Ito's colours, which the colour-blind can tell apart.
OWN_COLOURS = {"guided": "#0072b2", "filler": "#d55e00", "linear": "#009e73", "mean": "#777777"}
OTHER_COLOURS = ("#cc79a7", "#e69f00", "#56b4e9", "#000000", "#b8ab18")
GAP, STAYS, OBSERVED = "#e69f00", "#e4e7eb", "#c9d1da"
LAND, QUIET, INK = "#b4b0a8", "#566371", "#1d2733"


class Plot(Figure):
    """A figure that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png")
        return buffer.getvalue()


def group_of(result: Result) -> GroupResult:
    return result.families[0] if isinstance(result, Evaluation) else result


def panels(
    rows: int, columns: int, height: float, width: float = WIDTH, **options: Any
) -> tuple[Figure, np.ndarray]:
    figure = Plot((width, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def colours(group: GroupResult) -> dict[str, str]:
    others = itertools.cycle(OTHER_COLOURS)
    return {name: OWN_COLOURS.get(name) or next(others) for name in group.lead.scores}


def short(name: object, longest: int = LONGEST_NAME) -> str:
    text = printable(name)
    return text if len(text) <= longest else f"{text[: longest - 9]}…{text[-8:]}"


def open_frame(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)


def date_axis(axes: Axes) -> None:
    axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))


def legend(figure: Figure, handles: dict[str, Any], ncols: int = 6, **options: Any) -> None:
    options |= {"loc": "outside upper left", "ncols": ncols, "frameon": False}
    figure.legend([*handles.values()], [short(name) for name in handles], **options)


def finished(figure: Figure) -> Figure:
    """Between two dollar signs, matplotlib would read a name as mathematics."""
    for text in figure.findobj(Text):
        text.set(parse_math=False, usetex=False)
    return figure
