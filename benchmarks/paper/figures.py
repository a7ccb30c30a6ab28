"""The two pictures of benchmarks/paper/README.md."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from benchmarks.paper.design import DATA_SETS, METHODS, PATTERNS
from benchmarks.paper.experiment import Experiment
from filler_dist.evaluation.patterns import hide

# Okabe and Ito's colours, and a marker each, so that no reader depends on hue.
STYLES = {
    "mean": ("#999999", "."),
    "neighbours": ("#56b4e9", "v"),
    "GAIN": ("#e69f00", "s"),
    "MIWAE": ("#009e73", "D"),
    "filler": ("#d55e00", "o"),
    "guided": ("#000000", "^"),
}
EXAMPLE_RATE = 0.5


def errors(scores: pd.DataFrame) -> Figure:
    """RMSE against the rate of gaps, with a panel for each pattern and data set."""
    names = scores["data"].unique()
    figure = Figure(figsize=(2.2 * len(names), 6.4), layout="constrained")
    panels = figure.subplots(len(PATTERNS), len(names), sharex=True, sharey="col", squeeze=False)
    for panel, (pattern, name) in zip(panels.flat, product(PATTERNS, names), strict=True):
        shown = scores[(scores["data"] == name) & (scores["pattern"] == pattern)]
        for method, line in shown.groupby("method", sort=False):
            colour, marker = STYLES[method]
            panel.plot(line["rate"], line["rmse"], color=colour, marker=marker, ms=3, label=method)
        panel.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        panel.set_xticks([0.25, 0.5, 0.75])
        panel.grid(color="0.9")
    for panel, name in zip(panels[0], names, strict=True):
        panel.set_title(DATA_SETS[name], fontsize="medium")
        panel.set_ylim(bottom=0)
    for panel, pattern in zip(panels[:, 0], PATTERNS, strict=True):
        panel.set_ylabel(f"RMSE, {pattern} gaps")
    figure.supxlabel("hidden pixels", fontsize="medium")
    lines, labels = panels[0, 0].get_legend_handles_labels()
    figure.legend(lines, labels, loc="outside upper center", ncols=len(labels), frameon=False)
    return figure


def examples(experiments: Sequence[Experiment]) -> Figure:
    """Each data set's first test image under each pattern: true, with gaps, and filled."""
    rows, columns = list(product(experiments, PATTERNS)), ("true", "with gaps", *METHODS)
    figure = Figure(figsize=(0.9 * len(columns), 0.87 * len(rows)), layout="constrained")
    panels = figure.subplots(len(rows), len(columns))
    for row, (experiment, pattern) in zip(panels, rows, strict=True):
        truth = experiment.test.images[0]
        gappy = hide(experiment.test.images, pattern, EXAMPLE_RATE)[:1]
        images = [truth, gappy[0], *(experiment.fill(method)(gappy)[0] for method in METHODS)]
        for panel, image in zip(row, images, strict=True):
            panel.imshow(np.ma.masked_invalid(image), "gray", vmin=0, vmax=truth.max())
            panel.set(xticks=[], yticks=[], facecolor=STYLES["neighbours"][0])
        row[0].set_ylabel(pattern, fontsize="small")
    for panel, title in zip(panels[0], columns, strict=True):
        panel.set_title(title, fontsize="small")
    return figure
