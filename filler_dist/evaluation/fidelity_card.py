"""A trial's scores for statistics: of each method's single fill, and of any draws."""

import numpy as np

from filler_dist.evaluation import fidelity
from filler_dist.evaluation.results import Fidelity, Fills
from filler_dist.evaluation.sample import EvaluationSample, spread_out

CORRELATED_COLUMNS = 128  # at most, since pairs cost by the square


class FidelityCard:
    def __init__(
        self, sample: EvaluationSample, fills: Fills, rows: np.ndarray, names: dict[int, str]
    ) -> None:
        """`rows` counts how often each row could have lost cells. Columns in `names` are listed."""
        self.names, self.spreads = names, sample.spreads
        # A row that lost nothing is part of the completed column too.
        spared = np.repeat(np.arange(len(rows)), rows - np.bincount(fills.index, None, len(rows)))
        self.truth = sample.values[np.concatenate([fills.index, spared])]
        self.cells = fills.cells.nonzero()
        self.columns = self.cells[1]
        self.turns = np.full(sample.layout.width, np.inf)
        self.turns[[*sample.schema.angles.turns]] = [*sample.schema.angles.turns.values()]
        self.is_level = sample.layout.categorical
        self.is_number = sample.layout.used & ~self.is_level & np.isinf(self.turns)

    def score(self, draws: np.ndarray) -> Fidelity:
        """From (m, cells) values in the scored cells. A single fill counts as one draw."""
        scores = fidelity.crps(self.truth[self.cells], draws, self._distance)
        counts, sums = (np.bincount(self.columns, x, len(self.turns)) for x in (None, scores))
        each = [self._moments(draw) for draw in draws]
        kept, error = (np.mean(x, axis=0) for x in zip(*each, strict=True))
        has_variance = self.is_number & (counts > 0) & np.isfinite(kept)
        columns = {
            name: {"crps": float(sums[c] / counts[c])}
            | ({"variance_kept": float(kept[c])} if has_variance[c] else {})
            for c, name in self.names.items()
            if counts[c]
        }
        return Fidelity(
            float(np.mean(scores / np.where(self.is_level, 1, self.spreads)[self.columns])),
            float(np.median(kept[has_variance])) if has_variance.any() else None,
            float(error) if np.isfinite(error) else None,
            columns,
        )

    def _distance(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """A wrong level counts 1, and an angle goes the shorter way round."""
        turns = self.turns[self.columns]
        apart = fidelity.absolute_difference(first, second) % turns
        return np.where(self.is_level[self.columns], apart > 0, np.minimum(apart, turns - apart))

    def _moments(self, draw: np.ndarray) -> tuple[np.ndarray, float]:
        completed, paired = self.truth.copy(), spread_out(self.is_number, CORRELATED_COLUMNS)
        completed[self.cells] = draw
        error = fidelity.correlation_error(self.truth[:, paired], completed[:, paired])
        return fidelity.variance_kept(self.truth, completed), error
