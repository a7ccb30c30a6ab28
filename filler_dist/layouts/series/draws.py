"""A fit's draws of series: its label and weights as `methods.series.draws` takes them."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from filler_dist.methods.base import Training, Weights
from filler_dist.methods.levels.search import draw_levels
from filler_dist.methods.series.model import SeriesModel
from filler_dist.methods.series.neighbours import Find
from filler_dist.methods.series.readings import Readings
from filler_dist.model.draws import FittedLabel, Informants
from filler_dist.model.fit import DRAWS, Fit
from filler_dist.model.model import Fitted
from filler_dist.model.stored import under
from filler_dist.stats import noise

if TYPE_CHECKING:
    from filler_dist.methods.series.draws.drawer import SeriesDrawer


def learn_draws(
    model: SeriesModel, fit: Fit, sample: Readings, label_is_text: bool, training: Training
) -> Fit:
    """The sample's rows end with the cells of any label."""
    values, cells = np.hsplit(sample.values, [fit.schema.width])
    label = FittedLabel.of(cells, label_is_text)
    coded = sample._replace(values=with_label(fit.for_series(values), label, cells, label_is_text))
    found = model.train_draws(fit.weights, coded, nominal(label), training)
    config = fit.weights.config | {DRAWS: found.config | {"label": label._asdict()}}
    tensors = {f"{DRAWS}.{name}": tensor for name, tensor in found.tensors.items()}
    return replace(fit, weights=Weights(config, fit.weights.tensors | tensors))


def is_drawing(fitted: Fitted) -> bool:
    """The pipeline refuses a fit that cannot draw, unless there is nothing to fill."""
    return fitted.draw is not None and fitted.fit.can_draw


def drawer_of(model: SeriesModel, fitted: Fitted, find: Find) -> "SeriesDrawer":
    assert fitted.draw is not None
    weights, key = fitted.fit.weights, noise.keys(fitted.settings.seed, fitted.number, fitted.draw)
    own = Weights(weights.config[DRAWS], under(f"{DRAWS}.", weights.tensors))
    return model.drawer(own, key, find)


def label_of(fitted: Fitted) -> FittedLabel:
    """Of no columns, but in a draw."""
    if not is_drawing(fitted):
        return FittedLabel(False, [])
    return FittedLabel(**fitted.fit.weights.config[DRAWS]["label"])


def nominal(label: FittedLabel) -> np.ndarray:
    return np.array([*map(bool, label.classes)], bool)


def with_label(
    rows: np.ndarray, label: FittedLabel, cells: np.ndarray, is_text: bool
) -> np.ndarray:
    if not label.classes:
        return rows
    return np.hstack([rows, label.coded(Informants(None, cells, is_text))], dtype=rows.dtype)


def with_drawn_levels(fit: Fit, drawn: np.ndarray, values: np.ndarray) -> tuple[Fit, np.ndarray]:
    """For `Fit.from_series`, which would take the likeliest levels, and might take their means.

    The rows as they are `drawn` so far serve as their keys. Positions would follow their order.
    """
    assert fit.effects
    cells = np.where(np.isnan(values), drawn, values).astype(np.float32).view(np.uint32)
    codes = fit.to_codes(values).astype(np.float64)
    codes = draw_levels(codes, fit.effects, fit.schema, noise.keys(*cells.T))
    known = np.where(np.isnan(codes) | ~np.isnan(values), values, fit.from_codes(codes.copy()))
    effects = replace(fit.effects, is_plain=np.zeros_like(fit.effects.is_plain))
    return replace(fit, effects=effects), known
