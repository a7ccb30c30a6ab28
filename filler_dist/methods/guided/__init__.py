"""`guided`: FILLER's search for a latent point, in a wider space and with learned steps."""

from typing import Any

import numpy as np

from filler_dist.methods.base import Holdout, Loading, Predictor, Schema, Training, Weights
from filler_dist.methods.donors import DONORS
from filler_dist.methods.guided.grid.tiling import GuidedTiling
from filler_dist.methods.series import Segments, SeriesForm, SeriesMethod, SeriesPredictor
from filler_dist.methods.tiles import TileMethod, TilePredictor, Window
from filler_dist.methods.validation.scoring import Validation
from filler_dist.stats.statistics import Statistics


class Guided(TileMethod, SeriesMethod):
    name = "guided"
    uses_torch = True
    has_std = True
    has_donors = True
    has_draws = True
    takes_covariates = True

    def train(
        self, rows: np.ndarray, holdout: Holdout, schema: Schema, training: Training
    ) -> Weights:
        from filler_dist.methods.guided.model import train

        return train(rows, holdout, schema, training)

    def load(self, weights: Weights, schema: Schema, loading: Loading) -> Predictor:
        from filler_dist.methods.guided.lending.predictor import LendingPredictor
        from filler_dist.methods.guided.predictor import GuidedPredictor

        kind = LendingPredictor if DONORS in weights.config else GuidedPredictor
        return kind(weights, schema, loading.device)

    def choose_tiling(self, statistics: Statistics, tile: int | None) -> GuidedTiling:
        return GuidedTiling.choose(statistics, tile)

    def tiling_of(self, weights: Weights) -> GuidedTiling:
        return GuidedTiling.from_json(weights.config["tiling"])

    def train_tiles(
        self, windows: list[Window], tiling: Any, statistics: Statistics, training: Training
    ) -> tuple[Weights, Validation | None]:
        from filler_dist.methods.guided.grid.model import train

        return train(windows, tiling, statistics, training)

    def load_tiles(self, weights: Weights, device: str) -> TilePredictor:
        from filler_dist.methods.guided.grid.predictor import GridPredictor

        return GridPredictor(weights, self.tiling_of(weights), device)

    def train_series(
        self, segments: Segments, form: SeriesForm, schema: Schema, training: Training
    ) -> Weights:
        from filler_dist.methods.guided.series.model import train

        return train(segments, form, schema, training)

    def load_series(
        self, weights: Weights, form: SeriesForm, schema: Schema, device: str
    ) -> SeriesPredictor:
        from filler_dist.methods.guided.series.predictor import GuidedSeriesPredictor

        return GuidedSeriesPredictor(weights, form, schema, device)
