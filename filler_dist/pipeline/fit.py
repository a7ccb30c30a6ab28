"""Fitting a family of variables on a cluster: from its survey, by a sample, to a worker's fit."""

from collections.abc import Callable
from functools import partial
from typing import Any

from dask.utils import format_bytes

from filler_dist.checkpoint.journal import fit_name
from filler_dist.errors import InputError
from filler_dist.executors.distributed import Engine
from filler_dist.io import model_file
from filler_dist.layouts.base import Layout
from filler_dist.layouts.grid import windows
from filler_dist.layouts.grid.layout import CubeStages
from filler_dist.layouts.scan import SAMPLE_BYTES, first_quota, row_bytes
from filler_dist.methods.base import Progress, Sample
from filler_dist.model import tiled, training
from filler_dist.model.fit import Fit
from filler_dist.model.model import Model
from filler_dist.settings import Settings
from filler_dist.stats.angles import Angles

TILED_WIDTH = 400  # a tiled fit takes about the memory of one to rows this wide


def fit_all(engine: Engine, only_for_gaps: bool) -> Model:
    """With `only_for_gaps`, data that has none is not trained on."""
    fits = tuple(_fit_once(engine, number, only_for_gaps) for number in engine.layouts)
    return Model(engine.settings, fits, engine.source.table_columns)


def _fit_once(engine: Engine, number: int, only_for_gaps: bool) -> Fit:
    journal, name = engine.journal, fit_name(number)
    if journal and journal.has(name):
        (fit,) = model_file.load(journal.folder / name).fits
    else:
        if cube := engine.cube(number):
            fit = _fit_cube(engine, cube, only_for_gaps)
        else:
            fit = _fit_rows(engine, number, only_for_gaps)
        if journal:
            journal.write(name, model_file.dumps(Model(engine.settings, (fit,))))
    if not (stage := engine.runner.stage("fit", number, 1)).done:
        stage.add(None)
    return fit


def _fit_rows(engine: Engine, number: int, only_for_gaps: bool) -> Fit:
    layout = engine.layouts[number]
    rows = engine.decide(f"sample-{number}", partial(_sample_rows, engine, layout))
    survey = engine.survey(number, rows)
    survey.check(layout)
    fit = training.fit_means(layout, survey, rounds=engine.settings.method != "mean")
    has_gaps = survey.gaps[survey.statistics.count > 0].any()
    if not training.can_learn(survey) or (only_for_gaps and not has_gaps):
        return fit
    sample = survey.pool.sample()
    del survey  # its pieces would double the client's memory for as long as the fit runs
    return _train(engine, number, partial(_on_rows, fit, engine.settings), sample)


def _fit_cube(engine: Engine, cube: CubeStages, only_for_gaps: bool) -> Fit:
    settings = engine.settings
    # The means come from the pass that the fill needs anyway.
    census = cube.count(None, Angles())[1] if settings.method == "mean" else cube.survey()
    fit, tiling = tiled.start(cube.layout, census, settings, only_for_gaps)
    if tiling is None:
        return fit
    budget = engine.decide(f"sample-{cube.number}", partial(_sample_bytes, engine))
    sample = cube.sample(tiling, fit.angles, budget, settings.seed)
    return _train(engine, cube.number, partial(tiled.train, fit, tiling, settings), sample)


def _train(engine: Engine, number: int, work: Callable[[Any, Progress], Fit], sample: Any) -> Fit:
    engine.runner.stage("fit", number, 1)  # for `filler status`
    threads = engine.decide("threads", engine.workers.training_threads)
    return engine.workers.train(work, sample, threads)


def _on_rows(fit: Fit, settings: Settings, sample: Sample, progress: Progress) -> Fit:
    return training.train(fit, sample, settings, progress)


def _sample_rows(engine: Engine, layout: Layout) -> int:
    """The default sample shrinks to what a worker can train on. A chosen size is kept."""
    if engine.settings.method == "mean":
        return 0
    room = engine.workers.sample_bytes(layout.width)
    if room < 2 * row_bytes(layout):
        raise InputError(
            f"A worker has too little memory to train {engine.settings.method} on these rows. "
            "Raise --memory-limit to 2GB, or use --method mean."
        )
    quota = first_quota(layout, engine.settings, int(min(SAMPLE_BYTES, room)))
    if (size := min(quota.size, layout.row_count) * row_bytes(layout)) > room:
        raise InputError(
            f"A training sample of {format_bytes(size)} is more than a worker can train on. "
            f"Lower --sample-size to {format_bytes(int(room))}, or raise --memory-limit."
        )
    return quota.size


def _sample_bytes(engine: Engine) -> int:
    room, chosen = int(engine.workers.sample_bytes(TILED_WIDTH)), engine.settings.sample_size
    if room < (chosen or 1):
        fix = f"Lower --sample-size to {format_bytes(room)}, or raise" if room > 0 else "Raise"
        raise InputError(f"A worker has too little memory for this fit. {fix} --memory-limit.")
    return chosen or min(windows.SAMPLE_BYTES, room)
