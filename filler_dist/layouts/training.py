"""Training a method on a sample of rows, and validating it."""

from dataclasses import replace

import numpy as np

from filler_dist.layouts.covariates import CovariateReader
from filler_dist.methods.base import Holdout, Loading, Method, Schema, StdPredictor, Training
from filler_dist.methods.levels.effects import LevelEffects, large_categories
from filler_dist.methods.validation.calibration import calibrate
from filler_dist.methods.validation.holdout import hold_out
from filler_dist.methods.validation.scoring import score
from filler_dist.model.covariates import Covariates
from filler_dist.model.fit import STD_FACTORS, Fit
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
    else:
        fit = _trained(fit, rows, holdout, training, loading)
    fit = _validated(fit, rows, holdout, loading)
    if fit.effects:  # a level has few rows, and can spare none
        rows[holdout.index] = np.fmax(rows[holdout.index], holdout.truth)
        fit = replace(fit, effects=fit.effects.refit(fit.expand(rows), fit.circular_schema))
    return fit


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
    fit: Fit, rows: np.ndarray, holdout: Holdout, training: Training, loading: Loading
) -> Fit:
    rows, truth = fit.expand(rows), fit.expand(holdout.truth)
    if large_categories(fit.circular_schema):
        effects, covariates = LevelEffects.fit(rows, fit.circular_schema, training.seed)
        width = rows.shape[1]
        effects = effects if fit.abilities.takes_covariates else effects.narrowed(width)
        fit = replace(fit, effects=effects)
        truth = effects.expand(truth, covariates[holdout.index])
        truth[:, width:] = np.nan
        rows = effects.expand(rows, covariates)
    weights = fit.abilities.train(rows, replace(holdout, truth=truth), fit.method_schema, training)
    fit = replace(fit, weights=weights)
    if not (fit.effects and len(truth)):
        return fit
    estimates = fit.load_expanded(loading)(rows[holdout.index])
    return replace(fit, effects=fit.effects.judged(estimates, truth))


def _validated(fit: Fit, rows: np.ndarray, holdout: Holdout, loading: Loading) -> Fit:
    schema, weights, predictor = fit.wide_schema, fit.weights, fit.load(loading)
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
