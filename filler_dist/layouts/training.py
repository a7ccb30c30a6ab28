"""Training a method on a sample of rows, and validating it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from filler_dist.errors import InputError
from filler_dist.layouts.base import Layout
from filler_dist.layouts.covariates import CovariateReader
from filler_dist.methods import donors
from filler_dist.methods.base import (
    Estimates,
    Holdout,
    Loading,
    Method,
    Schema,
    StdPredictor,
    Training,
)
from filler_dist.methods.levels.effects import LevelEffects, large_categories
from filler_dist.methods.validation.calibration import calibrate
from filler_dist.methods.validation.holdout import TABLE_WIDTH, hold_out, is_table
from filler_dist.methods.validation.scoring import score
from filler_dist.model.covariates import Covariates
from filler_dist.model.fit import ROWS, STD_FACTORS, Fit, Unaided
from filler_dist.stats.constraints import ColumnLimits, Constraints
from filler_dist.stats.sampling import Sample
from filler_dist.stats.statistics import Statistics

FORGOTTEN_SHARE = 0.04


def train_rows(
    fit: Fit,
    method: Method,
    sample: Sample,
    reader: CovariateReader,
    training: Training,
    search: str,
) -> Fit:
    """The sample's rows have the cells of the `reader`'s covariates after their own."""
    width, own = fit.schema.width, training.own
    if reader.width:
        is_kept = ~np.isnan(sample.rows[:, :width]).all(axis=1)
        sample = Sample(sample.rows[is_kept], sample.positions[is_kept])
    codes = fit.to_codes(sample.rows[:, :width])
    features = np.empty((len(codes), 0), codes.dtype)
    if reader.width and method.takes_covariates:
        fit, features = _with_covariates(fit, reader, sample.rows[:, width:], codes)
    if not own and not fit.covariates and np.count_nonzero(fit.statistics.count) < 2:
        return fit

    has_covariates = np.asarray(~np.isnan(features).all(axis=1))
    rows, holdout = hold_out(replace(sample, rows=codes), fit.schema, training.seed, has_covariates)
    if fit.covariates:
        rows = np.hstack([rows, features], dtype=rows.dtype)
        holdout = _padded(holdout, rows.shape[1])
        _forget_covariates(rows, holdout, fit.wide_schema, training.seed)
    fit = replace(fit, method=method.name, training_rows=len(rows))
    loading = Loading(training.device, search, own and own.decoder)
    if own:  # it gives the rows as they are
        fit = replace(fit, weights=method.train(rows, holdout, fit.schema, training))
        return _validated(fit, rows, holdout, loading)
    fit, shown, lost = _trained(with_constraints(fit, codes), rows, holdout, training)

    def finished(fit: Fit, lends: bool) -> Fit:
        if not fit.effects:
            return _validated(fit, rows, holdout, loading)
        if len(shown):
            estimates = fit.load_expanded(loading)(shown)
            fit = replace(fit, effects=fit.effects.judged(estimates, lost.truth))
        fit = _validated(_with_effects(fit, rows, lends) if lends else fit, rows, holdout, loading)
        whole = rows.copy()  # a level has few rows, and can spare none
        whole[holdout.index] = np.fmax(rows[holdout.index], holdout.truth)
        return _with_effects(fit, whole, lends)

    plain = finished(replace(fit, weights=donors.removed(fit.weights)), lends=False)
    if not (training.donors and (fit.donors or fit.effects)):
        return plain
    fit = finished(fit, lends=True)
    unaided = Unaided(plain.validation, plain.weights.tensors.get(STD_FACTORS), plain.effects)
    return replace(fit, weights=donors.restored(fit.weights, lost), unaided=unaided)


def with_constraints(fit: Fit, rows: np.ndarray) -> Fit:
    """With the equations and orders that hold in these rows of a table."""
    if not (fit.abilities.has_std and is_table(fit.schema)):
        return fit
    flags = (column for start, stop, _ in fit.one_hot for column in range(start, stop))
    others = {*fit.levels, *fit.angles.turns, *flags}
    numbers = (c for c in np.flatnonzero(fit.statistics.count).tolist() if c not in others)
    limits = (ColumnLimits.of(column, fit.statistics, fit.support) for column in numbers)
    return replace(fit, constraints=Constraints.find(rows, limits))


def check_can_lend(layout: Layout) -> None:
    """For a user who asks for donors."""
    if layout.has_images:
        reason, fix = "these are images", ""
    elif layout.kind != ROWS:
        reason = "this is filled as a series or a grid"
        fix = ", or have it filled as rows with --time none or --tile off"
    elif layout.width > TABLE_WIDTH:
        reason, fix = f"this has {layout.width:,}", ", or choose fewer with --var"
    else:
        return
    raise InputError(
        f"Donors are rows of a table of up to {TABLE_WIDTH} columns, and {reason}. "
        f"Leave out --donors{fix}."
    )


def _with_covariates(
    fit: Fit, reader: CovariateReader, cells: np.ndarray, codes: np.ndarray
) -> tuple[Fit, np.ndarray]:
    clocks = [clock.to_json() for clock in reader.clocks if clock]
    keys = [key.name for key in reader.keys if key]
    covariates, cells = Covariates.choose(clocks, keys, cells, fit.expand(codes))
    if not covariates:
        return fit, cells
    features = covariates.features(cells)
    return replace(
        fit, covariates=replace(covariates, statistics=Statistics.of(features))
    ), features


def _forget_covariates(rows: np.ndarray, holdout: Holdout, schema: Schema, seed: int) -> None:
    """In a few rows, so that a model knows what to do without them. Large keys see to their own."""
    chosen = np.random.default_rng([seed, 5]).random(len(rows)) < FORGOTTEN_SHARE
    chosen[holdout.index] = False
    columns = np.setdiff1d(schema.covariates, [*large_categories(schema)])
    rows[np.ix_(chosen, columns)] = np.nan


def _trained(
    fit: Fit, rows: np.ndarray, holdout: Holdout, training: Training
) -> tuple[Fit, np.ndarray, Holdout]:
    """Also gives the holdout's rows and the holdout, as the method saw them."""
    rows, truth = fit.expand(rows), fit.expand(holdout.truth)
    if large_categories(fit.circular_schema):
        effects, covariates = LevelEffects.fit(rows, fit.circular_schema, training.seed)
        width = rows.shape[1]
        effects = effects if fit.abilities.takes_covariates else effects.narrowed(width)
        fit = replace(fit, effects=effects)
        truth = effects.expand(truth, covariates[holdout.index])
        truth[:, width:] = np.nan
        rows = effects.expand(rows, covariates)
    holdout = replace(holdout, truth=truth)
    fit = replace(fit, weights=fit.abilities.train(rows, holdout, fit.method_schema, training))
    return fit, rows[holdout.index], holdout


def _with_effects(fit: Fit, rows: np.ndarray, lends: bool) -> Fit:
    assert fit.effects
    return replace(fit, effects=fit.effects.refit(fit.expand(rows), fit.circular_schema, lends))


@dataclass(frozen=True)
class _Constrained:
    """A predictor whose estimates are settled, as those of a fill are."""

    plain: Any
    schema: Schema
    constraints: Constraints

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return self._settled(self.plain(rows), rows)

    def with_std(self, rows: np.ndarray) -> Estimates:
        estimates, std = self.plain.with_std(rows)
        self.constraints.narrow(std, rows)
        return Estimates(self._settled(estimates, rows), std)

    def _settled(self, estimates: np.ndarray, rows: np.ndarray) -> np.ndarray:
        self.constraints.settle(fills := self.schema.as_fills(estimates), rows)
        return fills


def _validated(fit: Fit, rows: np.ndarray, holdout: Holdout, loading: Loading) -> Fit:
    schema, weights, predictor = fit.wide_schema, fit.weights, fit.load(loading)
    if fit.constraints:
        predictor = _Constrained(predictor, schema, fit.constraints)
    validation = score(predictor, rows, holdout, schema)
    if isinstance(predictor, StdPredictor):
        factors, coverage = calibrate(predictor, rows, holdout, schema)
        weights = replace(
            weights, tensors=weights.tensors | {STD_FACTORS: factors[: len(fit.whole)]}
        )
        validation = validation and replace(validation, coverage=coverage)
    return replace(fit, weights=weights, validation=validation)


def _padded(holdout: Holdout, width: int) -> Holdout:
    padding = (0, 0), (0, width - holdout.truth.shape[1])
    return replace(holdout, truth=np.pad(holdout.truth, padding, constant_values=np.nan))
