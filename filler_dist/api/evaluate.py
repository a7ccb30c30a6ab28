"""`evaluate`: from an input and options to an evaluation."""

from typing import Any

from filler_dist.evaluation.candidates import choose
from filler_dist.evaluation.design import Design
from filler_dist.evaluation.summary import Evaluation
from filler_dist.jobs.evaluate import run_evaluate
from filler_dist.jobs.run import Run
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
    design = Design.of(patterns, rates, refit, settings.seed)
    return run_evaluate(run, data, choose(methods, settings), design, settings, report)
