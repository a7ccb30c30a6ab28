"""Training a method on series, and loading it with the rules that validation has set."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, cast

import numpy as np

from filler_dist.methods import circular
from filler_dist.methods.base import Loading, Schema, StdPredictor, Training, Weights
from filler_dist.methods.levels.effects import as_one_level, large_categories
from filler_dist.methods.series import SeriesForm, SeriesMethod, by_rows
from filler_dist.methods.series.constants import Constants
from filler_dist.methods.series.estimator import Rules, SeriesEstimator
from filler_dist.methods.series.grid import TimeGrid, series_lengths
from filler_dist.methods.series.holdout import choose_runs
from filler_dist.methods.series.neighbours import Find, Neighbours
from filler_dist.methods.series.readings import Readings, pooled
from filler_dist.methods.series.validation import LENGTHS, HeldOutRuns
from filler_dist.methods.validation.scoring import Validation
from filler_dist.stats.statistics import Statistics

if TYPE_CHECKING:
    from filler_dist.methods.series.draws.drawer import SeriesDrawer

SAMPLE = "sample"  # among the weights: its statistics, whose sums do not follow the rows' order
TRAINING_CELLS = 2**22  # on the grid, which has more steps than rows where those are uneven


@dataclass(frozen=True)
class SeriesModel:
    """A method on one fit's series. Rows have categories as codes, and angles expanded."""

    method: SeriesMethod
    form: SeriesForm
    grid: TimeGrid
    schema: Schema  # of the rows before their angles are expanded

    @cached_property
    def expanded(self) -> Schema:
        return circular.expand_schema(self.schema)

    @cached_property
    def categorical(self) -> np.ndarray:
        return np.isin(np.arange(self.expanded.width), list(self.schema.levels))

    @cached_property
    def large(self) -> list[int]:
        """The categories with too many levels for the method. They get the nearest, or the mode."""
        return [*large_categories(self.schema)]

    def load(self, weights: Weights, device: str) -> SeriesEstimator:
        schema = self._as_trained(Statistics.from_arrays(SAMPLE, weights.tensors))
        predictor = self.method.load_series(weights, self.form, schema, device)
        rules = Rules.from_arrays(weights.tensors)
        estimator = SeriesEstimator(
            self.grid, self.categorical, schema.bounds, predictor, rules, large=self.large
        )
        if not (own := by_rows.weights_of(weights)):
            return estimator
        rows = cast(StdPredictor, self.method.load(own, schema, Loading(device)))
        return replace(estimator, by_rows=by_rows.RowOpinion(rows))

    def train(
        self, sample: Readings, stretch: int, training: Training
    ) -> tuple[Weights, Validation | None]:
        """`stretch` is the steps of each piece of the sample."""
        points, _ = sample.points(self.categorical)
        rules = self._first_rules(points)
        hidden = self.held_out(points, rules, training.seed)
        shown = points._replace(values=np.where(hidden, np.nan, points.values))

        everywhere, known = np.ones(len(hidden), bool), Statistics.of(shown.values)
        pieces = self.grid._replace(window=stretch, halo=0)
        plain = shown._replace(values=as_one_level(shown.values, self.large))
        placed = next(pieces.place(plain, everywhere, self.categorical, TRAINING_CELLS))
        schema = self._as_trained(known)
        weights = self.method.train_series(placed.segments, self.form, schema, training)
        del placed
        second = by_rows.train(self.method, plain, schema, training)
        tensors = weights.tensors | second.tensors | known.to_arrays(SAMPLE)
        weights = Weights(weights.config | second.config, tensors)

        def with_rules(rules: Rules) -> Weights:
            return replace(weights, tensors=weights.tensors | rules.to_arrays())

        if not hidden.any():  # nothing shows that the model is any good
            return with_rules(rules._replace(prefers_line=~rules.prefers_line)), None
        gaps = self.gaps(shown, hidden)
        estimator = self.load(with_rules(rules), training.device)
        found = estimator(shown, everywhere, gaps, True)
        if estimator.by_rows:
            opinion = estimator.by_rows(plain, gaps, True)
            truth = points.values[gaps.rows, gaps.columns]
            errors = found.values - truth, opinion.values - truth
            shares = by_rows.choose_shares(*errors, gaps.columns, self.categorical)
            rules = rules._replace(row_shares=shares)
            found = by_rows.blend(found, opinion, shares[gaps.columns])
        real = self.gaps(points, np.isnan(points.values) & hidden.any(axis=0))
        runs = HeldOutRuns(self.expanded, self.grid.step, points, gaps, real, known.mean)
        rules, validation = runs.judge(found, rules)
        return with_rules(rules), circular.collapse_validation(validation, self.schema)

    def train_draws(
        self, weights: Weights, sample: Readings, nominal: np.ndarray, training: Training
    ) -> Weights:
        """What draws need beside `weights`. The rows end with a label's, some of them `nominal`."""
        from filler_dist.methods.series.draws import learning, storing

        estimator = self.load(weights, training.device)
        return storing.to_weights(learning.learn(self, estimator, sample, nominal, training))

    def drawer(self, weights: Weights, key: np.ndarray, find: Find) -> "SeriesDrawer":
        """Of the completion that has this key."""
        from filler_dist.methods.series.draws import drawer, storing

        return drawer.SeriesDrawer(storing.from_weights(weights, self.form), key, find)

    def held_out(self, points: Readings, rules: Rules, seed: int) -> np.ndarray:
        """The cells of the sample that the method does not train on."""
        width = self.schema.width
        observed = ~np.isnan(points.values[:, :width])
        observed[:, rules.constants.columns[rules.constants.columns < width]] = False
        hidden = choose_runs(observed, np.random.default_rng([seed, 1]))
        return self.schema.angles.expand_mask(hidden)

    def gaps(self, points: Readings, cells: np.ndarray) -> Neighbours:
        return Neighbours.of(points.starts, points.times, points.values, cells, self.form.is_causal)

    def _as_trained(self, sample: Statistics) -> Schema:
        whole = self.expanded.statistics
        mean = np.where(sample.count > 0, sample.mean, whole.mean)
        known = replace(sample, mean=mean, minimum=whole.minimum, maximum=whole.maximum)
        levels = self.schema.levels | dict.fromkeys(self.large, 1)
        return replace(self.expanded, statistics=known, levels=levels)

    def _first_rules(self, points: Readings) -> Rules:
        means = pooled(points.values, points.starts, self.categorical)
        within = Statistics.of(points.values - means.repeat(series_lengths(points), axis=0))
        width = self.expanded.width
        return Rules(
            prefers_line=np.zeros((LENGTHS, width), bool),
            std_factors=np.ones((LENGTHS, width)),
            line_std=within.std,
            levels_differ=Statistics.of(means).std > within.std,
            flat=np.full(width, np.nan),
            row_shares=np.zeros(width),
            constants=Constants.of(points, self.schema.levels),
        )
