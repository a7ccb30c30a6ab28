"""Learning to draw, after the method's own fit and from the same sample."""

import numpy as np

from filler_dist.methods.base import Training
from filler_dist.methods.levels.effects import as_one_level
from filler_dist.methods.series.constants import Constants
from filler_dist.methods.series.draws.calibration import Adjustments, calibrate
from filler_dist.methods.series.draws.coding import Coding, Scatter
from filler_dist.methods.series.draws.learned import Learned
from filler_dist.methods.series.draws.sampler import SegmentSampler
from filler_dist.methods.series.draws.spells import Spells
from filler_dist.methods.series.draws.windows import WindowDrawer
from filler_dist.methods.series.estimator import SeriesEstimator
from filler_dist.methods.series.grid import TimeGrid
from filler_dist.methods.series.model import SeriesModel
from filler_dist.methods.series.readings import Readings, changes
from filler_dist.methods.series.validation import LENGTHS
from filler_dist.stats import noise

MOST_CELLS, CELLS_PER_STEP = 2**19, 2**11  # that the Gaussian learns from
FEWEST_ROUNDS, MOST_ROUNDS, STEPS_PER_ROUND = 6, 20, 3
PIECE = 1024  # steps, where only some of the sample is affordable
SCATTER_ROWS = 2**14


def learn(
    model: SeriesModel,
    estimator: SeriesEstimator,
    sample: Readings,
    nominal: np.ndarray,
    training: Training,
) -> Learned:
    """The sample's rows end with the label's columns, and `nominal` marks its categories."""
    rng, width = np.random.default_rng([training.seed, 6]), model.expanded.width
    categorical = np.append(model.categorical, nominal)
    (points, numbers), columns = sample.points(categorical), np.arange(len(categorical))
    constants = np.isin(columns, Constants.of(points, {}).columns) & model.form.is_panel
    spells = {c: Spells.of(points, c, model.schema.levels[c], constants[c]) for c in model.large}
    points = points._replace(values=as_one_level(points.values, model.large))
    is_angle = np.isin(columns, [*model.schema.angles.turns, *range(model.schema.width, width)])
    has_levels = categorical & ~np.isin(columns, model.large)
    coding, labels = (
        Coding.of(points.values, model.expanded, has_levels, is_angle),
        columns >= width,
    )

    steps = training.steps or MOST_CELLS
    rows = min(MOST_CELLS, CELLS_PER_STEP * steps) // len(coding.sources) + 1
    pieces = model.grid._replace(
        halo=0, window=model.grid.window if len(numbers) <= rows else PIECE
    )
    is_taken = _some_windows(points, pieces, rows, rng)
    segments = next(pieces.place(points, is_taken, categorical, 4 * MOST_CELLS)).segments
    rounds = min(steps // STEPS_PER_ROUND, MOST_ROUNDS * rows // len(segments.times), MOST_ROUNDS)
    sampler = SegmentSampler.fit(
        segments, coding, model.form, constants, labels, max(rounds, FEWEST_ROUNDS), rng
    )

    bounds = np.pad(estimator.bounds, ((0, 0), (0, len(nominal))))
    bounds[:, is_angle | labels] = [[-np.inf], [np.inf]]
    plain = Adjustments(np.zeros((LENGTHS, coding.width)), np.ones((LENGTHS, coding.width)))
    nearby = _about_the_line(coding, points, model)
    repeats = _between_repeats(coding, as_one_level(sample.values, model.large), numbers, nearby)
    learned = Learned(sampler, plain, categorical, constants, bounds, nearby, repeats, spells)
    # The method knows nothing of a label, and would dilute it. New rows may also lack it.
    if labels.any():
        return learned
    hidden = model.held_out(points, estimator.rules, training.seed)
    shown = points._replace(values=np.where(hidden, np.nan, points.values))
    gaps = model.gaps(shown, hidden & _some_windows(points, model.grid, rows, rng)[:, None])
    trusting = learned._replace(calibration=plain._replace(trust=plain.factors))
    drawer = WindowDrawer(trusting, sampler, estimator, noise.keys(training.seed))
    found = drawer.propose(shown, np.ones(len(hidden), bool), gaps)
    truth = coding.encode(points.values).scores[gaps.rows, gaps.columns]
    return learned._replace(
        calibration=calibrate(found, truth, gaps, model.grid.step, coding.has_state)
    )


def _some_windows(
    points: Readings, grid: TimeGrid, rows: int, rng: np.random.Generator
) -> np.ndarray:
    """A mask of about so many points, in whole windows of whole cohorts."""
    places = points.cohorts + 1j * (grid.slots(points.times) // grid.window)
    _, windows, sizes = np.unique(places, return_inverse=True, return_counts=True)
    order = rng.permutation(len(sizes))
    return np.isin(windows, order[sizes[order].cumsum() - sizes[order] < rows])


def _about_the_line(coding: Coding, points: Readings, model: SeriesModel) -> Scatter:
    """Of points that share a step. Where none do, half of that of all points."""
    is_new = changes(points.cohorts, points.series, model.grid.slots(points.times))
    found = Scatter(np.ones(coding.width), np.ones(len(coding.states)))
    for chosen, factor in (np.ones_like(is_new), 0.5), (~is_new, 1):
        rows = np.flatnonzero(chosen)[:: chosen.sum() // SCATTER_ROWS + 1]
        cells, line = np.zeros(points.values.shape, bool), np.full(points.values.shape, np.nan)
        cells[rows] = ~np.isnan(points.values[rows])
        around = model.gaps(points, cells)
        line[around.rows, around.columns] = around.line(coding.has_state)
        found = coding.scatter(points.values[rows], line[rows], found).scaled(factor)
    return found


def _between_repeats(
    coding: Coding, rows: np.ndarray, points: np.ndarray, otherwise: Scatter
) -> Scatter:
    """Of rows whose `points` have one number. They are paired at random, in any order of theirs."""
    sums = np.asarray(np.nansum(rows, axis=1, dtype=np.float64))
    order = np.lexsort((noise.keys(sums.view(np.uint64)), points))
    later = np.flatnonzero(~changes(points[order]))[:SCATTER_ROWS]
    return coding.scatter(rows[order[later - 1]], rows[order[later]], otherwise)
