"""`evaluate`: from an input and options to an evaluation."""

from dataclasses import replace
from typing import Any

from filler_dist.errors import InputError, listing
from filler_dist.evaluation import candidates, sampling
from filler_dist.evaluation.candidates import Candidate, OwnMethod
from filler_dist.evaluation.design import Design
from filler_dist.evaluation.experiment import Experiment
from filler_dist.evaluation.grid.experiment import GridExperiment
from filler_dist.evaluation.grid.sample import GridSample
from filler_dist.evaluation.page import Page
from filler_dist.evaluation.patterns import PATTERNS
from filler_dist.evaluation.results import GroupResult
from filler_dist.evaluation.sample import EvaluationSample, is_image
from filler_dist.evaluation.summary import Evaluation
from filler_dist.jobs.run import Run
from filler_dist.layouts.base import Layout
from filler_dist.layouts.screening import Screening
from filler_dist.methods import METHODS
from filler_dist.settings import Settings
from filler_dist.storage.paths import PathLike


def evaluate(
    data: Any,
    methods: Any = None,
    *,
    patterns: Any = None,
    rates: Any = None,
    refit: bool = False,
    report: PathLike | None = None,
    **options: Any,
) -> Evaluation:
    """Hide observed cells of a sample, fill them, and score the fills: `filler evaluate`.

    Parameters
    ----------
    data : path or URL, or NumPy, pandas, xarray or Dask data
        A path is read on a cluster, as by `impute`. Anything else needs none.
    methods : list or dict, default=["guided", "filler"]
        Names of methods, and scikit-learn imputers; a dictionary gives them names of your own.
        "linear" and "mean" always take part, and "spatial" does on a grid in tiles.
    patterns : list of {"own", "random", "block", "grid", "clouds", "dependent"}, optional
        By default, "own" and "clouds" for a grid, and else all the others that suit the data.
    rates : list of float, default=[0.1, 0.3, 0.5]
        The shares of the observed cells to hide.
    refit : bool
        Fit anew in each trial, on the rows with their cells hidden. Otherwise each method is
        fitted once, and scored on rows or cells that it did not see.
    report : path, optional
        An HTML page to write.
    **options
        Those of `impute` that say how to read the data, how to fit and where. With `label`, the
        downstream study runs too, and with `uncertainty`, guided's intervals are scored.
        `sample_size` bounds the sample.

    Examples
    --------
    >>> import numpy as np
    >>> waves = np.sin(np.arange(1000)[:, None] / [30, 50])
    >>> evaluate(waves, "mean", progress=False).verdict[:18]
    'linear fills best.'
    """
    run, options = Run.split(options)
    if methods is None:  # `impute` calls it `method`
        methods = options.pop("method", None) or list(METHODS)
    elif "method" in options:
        raise TypeError("Give methods or method, not both.")
    settings = Settings.of(options)
    entrants = candidates.choose(methods, settings)
    design = Design.of(patterns, rates, refit, settings.seed)
    page = None
    if report is not None:
        page = Page.at(run.place(report, "out"), sampling.places_of(data, settings, run))

    with sampling.open_site(data, _most_demanding(entrants, settings), run) as site:

        def assess(number: int, excerpt: EvaluationSample) -> GroupResult:
            if isinstance(excerpt, GridSample):
                return GridExperiment(excerpt, entrants, design, site.train, run.reporter).run()
            scored = excerpt.scored_rows(settings.seed)
            return Experiment(excerpt, scored, entrants, design, site.train, run.reporter).run()

        _check_patterns(design, site)
        families, skipped = sampling.assess_each(site, settings, assess, check=_check_markers)
    if not families:
        raise InputError(next(iter(skipped.values())))
    evaluation = Evaluation(sampling.name_of(data), families, skipped, site.copied, run.seconds)
    if page:
        page.write(evaluation)
    return evaluation


def _check_markers(excerpt: EvaluationSample) -> None:
    Screening.of(excerpt.layout, excerpt.values).check(excerpt.layout)


def _most_demanding(entrants: dict[str, Candidate], settings: Settings) -> Settings:
    """The settings by which to open the data: a method that trains has limits that others lack."""
    ours = [one.settings for one in entrants.values() if isinstance(one, OwnMethod)]
    if settings.uncertainty and not any(own.uncertainty for own in ours):
        raise InputError(
            "Only guided gives a standard deviation. Add it, or leave out --uncertainty."
        )

    def demand(own: Settings) -> tuple[int, bool, bool, bool]:
        """Where any guided would fill tiles, all the methods are judged on the cube."""
        return METHODS[own.method].width, own.method != "guided", own.tile == 0, not own.tile

    own = min(ours, key=demand)
    return replace(own, tile=own.tile or settings.tile) if own.method == "filler" else own


def _check_patterns(design: Design, site: sampling.Site) -> None:
    def suits(name: str, layout: Layout) -> bool:
        if layout.cube:
            return name != "dependent"
        return not PATTERNS[name].needs_images or any(map(is_image, layout.parts))

    suited = [name for name in PATTERNS if any(suits(name, x) for x in site.layouts.values())]
    for name in design.patterns:
        if name not in suited:
            need = "that are images or grids" if PATTERNS[name].needs_images else "and not tiles"
            raise InputError(f"--pattern {name} needs rows {need}. Choose from: {listing(suited)}.")
