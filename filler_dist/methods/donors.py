"""Donors: training rows that a fit keeps among its weights, so that they can lend their values."""

from dataclasses import replace

import numpy as np

from filler_dist.methods.base import Holdout, Weights

DONORS = "donors"  # in the weights' config, and before a dot in their names
ROWS = f"{DONORS}.rows"  # as the method was given them
INDEX = f"{DONORS}.index"  # which training rows they are


def count(weights: Weights) -> int:
    return len(weights.tensors.get(ROWS, ()))


def removed(weights: Weights) -> Weights:
    return Weights(
        {key: x for key, x in weights.config.items() if key != DONORS},
        {name: x for name, x in weights.tensors.items() if not name.startswith(f"{DONORS}.")},
    )


def restored(weights: Weights, holdout: Holdout) -> Weights:
    """With their held-out cells put back, once validation is over."""
    if not count(weights):
        return weights
    rows, index = weights.tensors[ROWS].copy(), weights.tensors[INDEX]
    _, own, lost = np.intersect1d(index, holdout.index, return_indices=True)
    rows[own] = np.fmax(rows[own], holdout.truth[lost])
    return replace(weights, tensors=weights.tensors | {ROWS: rows})
