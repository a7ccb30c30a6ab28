"""FILLER (Mondal, Maitra and De, arXiv 2607.23295).

A row's gaps are read off the decoding that is nearest to its observed cells, which a search of
a decoder's two-dimensional latent plane finds.
"""

import numpy as np

from filler_dist.methods.base import Holdout, Loading, Method, Predictor, Schema, Training, Weights


class Filler(Method):
    name = "filler"
    # Each training row has a point of its own to learn: more rows would each get too few steps.
    training_rows = 2**16
    uses_torch = True
    has_latent_plane = True

    def train(
        self, rows: np.ndarray, holdout: Holdout, schema: Schema, training: Training
    ) -> Weights:
        from filler_dist.methods.filler import model

        if training.own:
            return model.adopt(*training.own, schema, training)
        return model.train(rows, holdout, schema, training)

    def load(self, weights: Weights, schema: Schema, loading: Loading) -> Predictor:
        from filler_dist.methods.filler import model

        return model.FillerPredictor(weights, schema, loading)
