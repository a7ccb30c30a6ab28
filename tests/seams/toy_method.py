"""A method for columns that differ by constants."""

import numpy as np

from filler_dist.methods.base import Method, Weights


class Offsets(Method):
    name = "offsets"

    def train(self, rows, holdout, schema, training):
        return Weights(tensors={"offsets": np.nanmedian(rows - rows[:, :1], axis=0)})

    def load(self, weights, schema, loading):
        offsets = weights.tensors["offsets"]

        def predict(rows):
            estimates = np.nanmean(rows - offsets, axis=1, keepdims=True) + offsets
            return np.where(np.isnan(rows), estimates.clip(*schema.bounds), rows).astype(rows.dtype)

        return predict
