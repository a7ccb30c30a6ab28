"""From rows to weights: hide cells, ask for them, and keep the weights that validate best."""

from contextlib import nullcontext
from dataclasses import asdict, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from filler_dist.methods.base import Holdout, Schema, Training, Weights
from filler_dist.methods.donors import DONORS
from filler_dist.methods.guided import quantile_head
from filler_dist.methods.guided.config import Architecture, choose, find_image
from filler_dist.methods.guided.lending import model as lending
from filler_dist.methods.guided.lending.gate import Queries
from filler_dist.methods.guided.lending.predictor import LendingPredictor
from filler_dist.methods.guided.masks import MaskGenerator, Masks, for_schema
from filler_dist.methods.guided.predictor import HEAD, GuidedPredictor, Scaling, build
from filler_dist.methods.guided.search import Batch, Network
from filler_dist.methods.nn import hardware, networks
from filler_dist.methods.nn.devices import torch_threads
from filler_dist.methods.nn.training import Draw, train_loop
from filler_dist.methods.validation import comparison, scoring
from filler_dist.methods.validation.holdout import TABLE_WIDTH, is_table

BATCH_CELLS = 2**17  # a batch's activations stay in cache
VALIDATION_CELLS = 2**16  # in a batch
ONE_THREAD_CELLS = 2**12  # so small a table's products take less time than sharing them out
FEWEST_CELLS = 5  # on fewer held-out cells, the mean wins a column by luck
TRIAL_CELLS = 2**15  # few, since a processor without bfloat16 emulates it slowly
# Rounding noise that is this share of an error adds a quarter of a per cent to it.
MOST_NOISE = 0.07


def train(rows: np.ndarray, holdout: Holdout, schema: Schema, training: Training) -> Weights:
    """Fit on `rows`, from which the cells of `holdout` have been blanked."""
    is_small = is_table(schema) and rows.size <= ONE_THREAD_CELLS
    with torch_threads(1) if is_small else nullcontext():
        return _train(rows, holdout, schema, training)


def _train(rows: np.ndarray, holdout: Holdout, schema: Schema, training: Training) -> Weights:
    image, device = find_image(schema), hardware.locate(training.device)
    arch, config = choose(schema, len(rows))
    if training.steps is not None:
        config = replace(config, steps=training.steps)
    rng = np.random.default_rng([training.seed, 2])
    generator = networks.generator_from(rng)

    scaling = Scaling.of(rows, schema, image)
    scaled = scaling.apply(rows)
    scaled_holdout = scaled[holdout.index], scaling.apply(holdout.truth)
    network = networks.initialise(build(schema, arch), generator)
    network.prepare(scaled, scaling.apply(np.stack(schema.bounds)), generator)
    masks = for_schema(MaskGenerator(rows, holdout, image, rng, schema.covariates), schema, rng)
    draw_rows, draw_dropout = _batches(scaled, masks, rng), _dropout(config.dropout, arch, rng)
    # Narrow rows spend their time on other things than the products that could use it.
    wants_bfloat16 = schema.width > TABLE_WIDTH
    bfloat16 = wants_bfloat16 and hardware.has_bfloat16(device)

    def draw(size: int) -> list[hardware.Array]:
        batch, dropout = draw_rows(size), draw_dropout(size)
        return [*batch, network.draw_crop(rng), *dropout]

    def loss(*parts: Tensor) -> Tensor:
        with hardware.autocast(device, bfloat16):
            return network.loss(Batch.of(*parts))

    error = partial(_holdout_error, *scaled_holdout)
    best, steps = train_loop(network.to(device), draw, loss, error, config, training.progress)
    draw_anew = _batches(scaled, masks, rng)
    head = quantile_head.train(best, schema.width, draw_anew, config, networks.generator_from(rng))

    # Every batch is padded to full size, which a model of a few rows should not have to pay for.
    batch_rows = min(4096, max(256, len(rows)), max(1, BATCH_CELLS // schema.width))
    stored = {"shape": asdict(arch), "steps": steps, "batch_rows": batch_rows, "mean_columns": []}
    stored["bfloat16"] = wants_bfloat16 and _bears_bfloat16(best, *scaled_holdout)
    means = scoring.baseline(rows, schema)
    columns = {"centre": scaling.centre, "scale": scaling.scale, "means": means}
    tensors = networks.export(best, "network.") | networks.export(head, HEAD) | columns
    if is_table(schema):
        predictor = GuidedPredictor(Weights(stored, tensors), schema, training.device)
        estimates = predictor(rows[holdout.index])
        stored["mean_columns"] = _no_better_than_the_mean(estimates, means, holdout, schema)
    weights = Weights(stored, tensors)
    if training.donors and is_table(schema) and len(rows) >= lending.FEWEST_DONORS:
        lent = lending.train(
            rows, scaled, schema, partial(_ask, best, head), masks, config.steps, rng
        )
        return _if_better(weights, lent, rows[holdout.index], holdout, schema, training.device)
    return weights


@torch.no_grad()
def _ask(
    network: Network, head: quantile_head.QuantileHead, rows: np.ndarray, index: np.ndarray | None
) -> Queries:
    device, size = next(network.parameters()).device, max(1, VALIDATION_CELLS // rows.shape[1])
    found = []
    for start in range(0, len(rows), size):
        shown, batch = hardware.upload(rows[start : start + size], device), None
        if index is not None:
            batch = Batch(shown, shown, hardware.upload(index[start : start + size], device))
        activations = network.activations(shown, batch)
        found.append((activations.estimates.cpu(), head.doubts(activations).cpu()))
    return Queries(torch.from_numpy(rows), *map(torch.cat, zip(*found, strict=True)))


def _if_better(
    weights: Weights, lent: Weights, rows: np.ndarray, holdout: Holdout, schema: Schema, device: str
) -> Weights:
    """The weights with donors, if those lower the error on cells that no part was trained on."""
    both = Weights(weights.config | lent.config, weights.tensors | lent.tensors)
    # Not the mean's columns, which were chosen on these very cells.
    alone = replace(weights, config=weights.config | {"mean_columns": []})
    predictors = LendingPredictor(both, schema, device), GuidedPredictor(alone, schema, device)
    estimates = *(predictor(rows) for predictor in predictors), weights.tensors["means"]
    ours, theirs, means = (comparison.losses(x, holdout, schema) for x in estimates)
    gain = lending.Effort.of(schema).gain
    if not comparison.is_lower(ours.sum(axis=1), theirs.sum(axis=1), gain):
        return weights
    is_worse = comparison.is_lower(means, ours)
    columns = [column for column in weights.config["mean_columns"] if is_worse[column]]
    return replace(
        both, config=both.config | {DONORS: lent.config[DONORS] | {"mean_columns": columns}}
    )


def _batches(rows: np.ndarray, masks: Masks, rng: np.random.Generator) -> Draw:
    """What `Batch.of` needs, epoch after epoch. A batch may span several."""
    waiting = np.empty(0, int)

    def draw(size: int) -> list[np.ndarray]:
        nonlocal waiting
        while len(waiting) < size:
            waiting = np.concatenate([waiting, rng.permutation(len(rows))])
        index, waiting = waiting[:size], waiting[size:]
        return [rows[index], masks(size), index]

    return draw


def _dropout(share: float, arch: Architecture, rng: np.random.Generator) -> Draw:
    """Dropout from slices of one long draw: quick, and clear of torch's global generator."""
    if not share:
        return lambda size: []
    pool = (rng.random(2**19, np.float32) >= share) / np.float32(1 - share)

    def draw(size: int) -> list[np.ndarray]:
        cells = size * arch.hidden
        starts = (rng.integers(len(pool) - cells) for _ in range(arch.rounds))
        return [pool[start : start + cells].reshape(size, -1) for start in starts]

    return draw


@torch.no_grad()
def _holdout_error(rows: np.ndarray, truth: np.ndarray, network: Network) -> float:
    """With nothing held out this is always zero, and so the last weights win."""
    device, size = next(network.parameters()).device, max(1, VALIDATION_CELLS // rows.shape[1])
    total = torch.zeros((), dtype=torch.float64, device=device)
    for start in range(0, len(rows), size):
        shown, lost = (hardware.upload(x[start : start + size], device) for x in (rows, truth))
        total += network.total_error(shown, lost)
    return total.item()


def _no_better_than_the_mean(
    estimates: np.ndarray, means: np.ndarray, holdout: Holdout, schema: Schema
) -> list[int]:
    ours, theirs = (
        np.nansum(scoring.squared_errors(x, holdout, schema), axis=0) for x in (estimates, means)
    )
    cells = (~np.isnan(holdout.truth)).sum(axis=0)
    return np.flatnonzero((ours >= theirs) & (cells >= FEWEST_CELLS)).tolist()


@torch.no_grad()
def _bears_bfloat16(network: Network, rows: np.ndarray, truth: np.ndarray) -> bool:
    """Whether bfloat16's rounding is lost in the error on held-out cells.

    Any processor tries it, since the model may fill on another. An old GPU cannot.
    """
    device, count = next(network.parameters()).device, max(2, TRIAL_CELLS // rows.shape[1])
    if not len(rows) or (hardware.is_gpu(device) and not hardware.has_bfloat16(device)):
        return False
    shown, lost = (hardware.upload(part[:count], device) for part in (rows, truth))
    exact = network(shown)
    with hardware.autocast(device, bfloat16=True):
        rounded = network(shown)
    noise, error = ((exact - other)[~lost.isnan()].square().sum() for other in (rounded, lost))
    return bool(noise <= MOST_NOISE**2 * error)
