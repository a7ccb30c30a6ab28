"""Training a method on a sample of rows, and validating it on cells that it did not see."""

from dataclasses import replace

from filler_dist.methods import circular
from filler_dist.methods.base import Loading, Method, StdPredictor, Training
from filler_dist.methods.validation.calibration import calibrate
from filler_dist.methods.validation.holdout import hold_out
from filler_dist.methods.validation.scoring import score
from filler_dist.model.fit import STD_FACTORS, Fit
from filler_dist.stats.sampling import Sample


def train_rows(fit: Fit, method: Method, sample: Sample, training: Training, search: str) -> Fit:
    schema, own = fit.schema, training.own
    coded = replace(sample, rows=fit.to_codes(sample.rows))
    rows, holdout = hold_out(coded, schema, training.seed)
    if own:  # it gives angles as they are
        weights = method.train(rows, holdout, schema, training)
    else:
        expanded = replace(holdout, truth=fit.expand(holdout.truth))
        weights = method.train(fit.expand(rows), expanded, circular.expand_schema(schema), training)
    fit = replace(fit, method=method.name, weights=weights, training_rows=len(rows))
    predictor = fit.load(Loading(training.device, search, own and own.decoder))
    validation = score(predictor, rows, holdout, schema)
    if isinstance(predictor, StdPredictor):
        factors, coverage = calibrate(predictor, rows, holdout, schema)
        weights = replace(weights, tensors=weights.tensors | {STD_FACTORS: factors})
        validation = validation and replace(validation, coverage=coverage)
    return replace(fit, weights=weights, validation=validation)
