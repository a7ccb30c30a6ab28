"""How much of its variance each column keeps."""

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from filler_dist.errors import InputError
from filler_dist.evaluation import summary
from filler_dist.evaluation.plots import canvas
from filler_dist.evaluation.plots.canvas import Result

MOST_COLUMNS = 20


def variance_kept(result: Result) -> Figure:
    """Under each single fill and any draws, in the columns where the best method keeps least."""
    group = canvas.group_of(result)
    lead, colours, handles = group.lead, canvas.colours(group), {}
    if not (best := summary.variances(lead.scores[lead.ranking[0]].single)):
        raise InputError("This evaluation scored no variance. That needs columns of numbers.")
    columns = sorted(best, key=best.__getitem__)[:MOST_COLUMNS]
    figure, ((axes,),) = canvas.panels(1, 1, 1.1 + 0.24 * len(columns), 7)
    for name, title, found in summary.fidelities(lead):
        kept = [*map(summary.variances(found).get, columns)]
        style = {"marker": "o"} if title == name else {"marker": "D", "mfc": "none", "ms": 7}
        (handles[title],) = axes.plot(kept, range(len(kept)), ls="", color=colours[name], **style)
    axes.axvline(1, color="black", ls="--", lw=1)
    axes.set_yticks(range(len(columns)), map(canvas.short, columns))
    axes.set(xlabel="of the true variance", ylim=(len(columns) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="y", color=canvas.STAYS)
    canvas.open_frame(axes)
    canvas.legend(figure, handles)
    return canvas.finished(figure)
