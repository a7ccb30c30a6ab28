"""`filler evaluate`, and the option by which `impute` writes the same report."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import typer

from filler_dist.cli.options import (
    Cluster,
    Common,
    Count,
    Data,
    Dialect,
    Flag,
    Input,
    Storage,
    Text,
    Texts,
    fitting,
    output,
    with_options,
)

trials = partial(typer.Option, rich_help_panel="Trials", show_default=False)
Report = Annotated[
    Text, output("Write a page that shows how good the fill is.", "--report", takes="FILE.html")
]


# fmt: off
@dataclass
class Trials:
    methods: Annotated[Texts, trials("--method", metavar="NAME", help=(
        "guided or filler. Repeatable. Default: both. linear and mean always take part."))]
    patterns: Annotated[Texts, trials("--pattern", metavar="NAME", help=(
        "own, random, block, grid, clouds or dependent. Repeatable. Default: by the data."))]
    rates: Annotated[list[float] | None, trials("--rate", metavar="FRACTION", help=(
        "The share of the observed cells to hide. Repeatable. Default: 0.1, 0.3 and 0.5."))]
    refit: Annotated[Flag, trials("--refit", help=(
        "Fit anew in each trial, on the rows with their cells hidden. Slow."))]
    uncertainty: Annotated[Flag, trials("--uncertainty", help=(
        "Also score how often guided's 90% interval holds the truth."))]
    sample_size: Annotated[Text, trials(metavar="SIZE", help=(
        "The sample's budget. Default: at most 10,000 rows and four million cells."))]
    fit_rows: Annotated[Text, fitting("Fit to these rows, and score the others.", takes="A:B|VAR")]
    search: Annotated[Text, fitting("How filler searches. Default: atlas.", takes="atlas|paper")]
    steps: Annotated[Count, fitting("Training steps. Default: by the sample's size.", takes="N")]
    tile: Annotated[Text, fitting("As for impute. Default: by the grid's shape.", takes="N|off")]
    seed: Annotated[Count, fitting("Default: 0.", takes="N")]
# fmt: on


def command(run: Callable[..., None]) -> Callable[..., None]:
    """The command, which hands its job to `run`."""

    @with_options(Trials, Data, Dialect, Cluster, Storage, Common)
    def evaluate(source: Input, report: Report = None, **options: Any) -> None:
        """Hide known cells of a sample, fill them with each method, and score the fills."""
        from filler_dist.api.evaluate import evaluate

        run(evaluate, source, report=report, **options)

    return evaluate
