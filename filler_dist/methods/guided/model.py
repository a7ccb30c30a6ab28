"""From rows to weights."""

from dataclasses import asdict, replace

import numpy as np
import torch

from filler_dist.methods.base import Holdout, Predictor, Schema, Training, Weights
from filler_dist.methods.guided import quantile_head
from filler_dist.methods.guided.config import (
    TrainConfig,
    choose,
    find_picture,
    for_spread,
    gains_from_bfloat16,
)
from filler_dist.methods.guided.masks import MaskGenerator
from filler_dist.methods.guided.predictor import build, build_spread, load
from filler_dist.methods.guided.quantile_head import QuantileHead
from filler_dist.methods.guided.scaling import Scaling
from filler_dist.methods.guided.search import Network
from filler_dist.methods.guided.training import drawing, optimise
from filler_dist.methods.nn import hardware, networks
from filler_dist.methods.validation import scoring
from filler_dist.methods.validation.holdout import is_table

BATCH_CELLS = 2**17  # a batch's activations stay in cache
FEWEST_CELLS = 5  # on fewer held-back cells, the mean wins a column by luck
TRIAL_CELLS = 2**15  # few, since a processor without bfloat16 emulates it slowly
# Rounding noise that is this share of an error adds a quarter of a per cent to it.
MOST_NOISE = 0.07


def train(rows: np.ndarray, holdout: Holdout, schema: Schema, training: Training) -> Weights:
    """Fit on `rows`, from which the cells of `held` have been blanked."""
    picture = find_picture(schema)
    shape, recipe = choose(schema, len(rows))
    if training.steps is not None:
        recipe = replace(recipe, steps=training.steps)
    rng = np.random.default_rng([training.seed, 2])
    generator = _generator(rng)

    scaling = Scaling.of(rows, schema, picture)
    scaled = scaling.apply(rows)
    network = build(schema, shape)
    networks.initialise(network, generator)
    network.prepare(scaled, scaling.apply(np.stack(schema.bounds)), generator)
    hider = MaskGenerator(rows, holdout, picture, rng)
    checked = scaled[holdout.index], scaling.apply(holdout.truth)
    best, steps = optimise(network, shape, scaled, checked, hider, recipe, training, rng)
    errors = _train_spread(best, scaled, hider, for_spread(recipe, schema.width), training, rng)

    # Every batch is padded to full size, which a model of a few rows should not have to pay for.
    batch_rows = min(4096, max(256, len(rows)), max(1, BATCH_CELLS // schema.width))
    config = {"shape": asdict(shape), "steps": steps, "batch_rows": batch_rows, "mean_columns": []}
    config["bfloat16"] = gains_from_bfloat16(schema.width) and _bears_bfloat16(best, *checked)
    means = scoring.baseline(rows, schema)
    columns = {"centre": scaling.centre, "scale": scaling.scale, "means": means}
    tensors = networks.export(best, "network.") | networks.export(errors, "spread.") | columns
    if is_table(schema):
        predictor = load(Weights(config, tensors), schema, training.device)
        config["mean_columns"] = _no_better_than_the_mean(predictor, rows, holdout, schema, means)
    return Weights(config, tensors)


def _train_spread(
    network: Network,
    rows: np.ndarray,
    hider: MaskGenerator,
    recipe: TrainConfig,
    training: Training,
    rng: np.random.Generator,
) -> QuantileHead:
    device, errors = hardware.locate(training.device), build_spread(network, rows.shape[1])
    networks.initialise(errors, _generator(rng)).to(device)
    quantile_head.train(errors, network, drawing(rows, hider, rng), recipe)
    return errors


def _generator(rng: np.random.Generator) -> torch.Generator:
    return torch.Generator().manual_seed(int(rng.integers(2**63)))


def _no_better_than_the_mean(
    predictor: Predictor, rows: np.ndarray, holdout: Holdout, schema: Schema, means: np.ndarray
) -> list[int]:
    estimates = predictor(rows[holdout.index])
    ours, theirs = (
        np.nansum(scoring.squared_errors(x, holdout, schema), axis=0) for x in (estimates, means)
    )
    cells = (~np.isnan(holdout.truth)).sum(axis=0)
    return np.flatnonzero((ours >= theirs) & (cells >= FEWEST_CELLS)).tolist()


@torch.no_grad()
def _bears_bfloat16(network: Network, rows: np.ndarray, truth: np.ndarray) -> bool:
    """Whether bfloat16's rounding is lost in the error on held-back cells.

    Any processor tries it, since the model may fill on another. An old GPU cannot.
    """
    device, count = next(network.parameters()).device, max(2, TRIAL_CELLS // rows.shape[1])
    if not len(rows) or (hardware.is_gpu(device) and not hardware.has_bfloat16(device)):
        return False
    shown, lost = (hardware.upload(part[:count], device) for part in (rows, truth))
    exact = network(shown)
    with hardware.products(device, bfloat16=True):
        rounded = network(shown)
    noise, error = ((exact - other)[~lost.isnan()].square().sum() for other in (rounded, lost))
    return bool(noise <= MOST_NOISE**2 * error)
