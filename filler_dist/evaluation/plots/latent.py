"""The map of `filler`'s latent plane."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from filler_dist.errors import InputError
from filler_dist.evaluation.plots import canvas
from filler_dist.evaluation.plots.canvas import Result

MOST_CLASSES = 10
DOTS = {"s": 7, "alpha": 0.7, "lw": 0, "rasterized": True}
BOX = canvas.OWN_COLOURS["filler"]


def latent_map(result: Result) -> Figure:
    """Where `filler` puts the rows, and the shrinking boxes of the paper's search for one."""
    if not (search := canvas.group_of(result).plot_data.latent):
        raise InputError("Only filler has a latent map. Evaluate with it among the methods.")
    figure, ((rows, plane, errors),) = canvas.panels(1, 3, 3.9, width_ratios=[1, 1.15, 0.55])
    classes = np.unique(search.labels.astype(str))
    if 1 < len(classes) <= MOST_CLASSES:
        dots = {c: rows.scatter(*search.places[search.labels == c].T, **DOTS) for c in classes}
        canvas.legend(figure, dots, ncols=MOST_CLASSES, markerscale=3)
    else:
        rows.scatter(*search.places.T, color=canvas.OWN_COLOURS["guided"], **DOTS)
    (left, bottom), (right, top) = search.boxes[0]
    extent = (left, right, bottom, top)
    shown = plane.imshow(search.landscape, "Blues_r", aspect="auto", origin="lower", extent=extent)
    figure.colorbar(shown, label="error on its observed cells")
    for axes, title in ((rows, "the rows"), (plane, "the search for one row")):
        for low, high in search.boxes:
            axes.add_patch(Rectangle(low, *(high - low), fill=False, color=BOX, lw=1.1))
        axes.plot(*search.path.T, ".-", color="black", lw=0.8, ms=3)
        axes.set(title=title, xticks=[], yticks=[])
    errors.plot(np.arange(len(search.errors)) + 1, search.errors, "o-", color=BOX, ms=3)
    errors.set(title="its best error", xlabel="round", xticks=[1, 5, 10])
    canvas.open_frame(errors)
    return canvas.finished(figure)
