"""The downstream study on a sample, whose columns have any scale and gaps of their own."""

import numpy as np

from filler_dist.encoding.roles import MAX_CATEGORIES
from filler_dist.evaluation.candidates import TrainingSet
from filler_dist.evaluation.downstream import Outcome, Study
from filler_dist.evaluation.features import Features
from filler_dist.evaluation.results import Fills
from filler_dist.evaluation.sample import EvaluationSample

# An SVC and agglomerative clustering take time by the square of these.
TRAINING_ROWS, SCORED_ROWS = 2000, 1000
ROWS_IN_A_CLASS = 5  # on average; with fewer, the label is a quantity or an id


def spread_out(rows: np.ndarray, most: int) -> np.ndarray:
    """The numbers of at most `most` of the marked rows, the same each time."""
    # At random, since even steps could fall in with labels that take turns.
    return np.sort(np.random.default_rng(0).permutation(np.flatnonzero(rows))[:most])


def obstacle_to_study(
    sample: EvaluationSample, training: np.ndarray, scored: np.ndarray
) -> str | None:
    classes = len(set(sample.labels[training | scored]))
    if classes > min(MAX_CATEGORIES, (training | scored).sum() / ROWS_IN_A_CLASS):
        return f"No downstream study: the label has {classes:,} values, too many to be classes."
    samples = spread_out(training, TRAINING_ROWS), spread_out(scored, SCORED_ROWS)
    if any(len(set(sample.labels[rows])) < 2 for rows in samples):
        return "No downstream study: the fitted rows and the scored rows each need two classes."
    return None


class LabelStudy:
    """Real gaps hold the mean throughout, so that the results differ by the hidden cells alone."""

    def __init__(
        self,
        sample: EvaluationSample,
        training_set: TrainingSet,
        training: np.ndarray,
        scored: np.ndarray,
        seed: int,
    ) -> None:
        self.sample, self.features = sample, Features(training_set.means)
        self.rows, taught = spread_out(scored, SCORED_ROWS), spread_out(training, TRAINING_ROWS)
        labels = sample.labels.astype(str)
        self.study = Study(self._complete(sample.values[taught]), labels[taught], seed)
        self.labels = labels[self.rows]
        self.unhidden = self.study.score(self._complete(sample.values[self.rows]), self.labels)

    def score_fills(self, fills: Fills) -> dict[str, Outcome]:
        """Each method's outcome, for the fills of one draw."""
        _, here, there = np.intersect1d(self.rows, fills.index, return_indices=True)
        outcomes = {}
        for name, filled in fills.rows.items():
            rows = self.sample.values[self.rows]
            rows[here] = filled[there]
            outcomes[name] = self.study.score(self._complete(rows), self.labels)
        return outcomes

    def _complete(self, rows: np.ndarray) -> np.ndarray:
        means = self.features.fit.means.astype(rows.dtype)
        return self.features.encode(np.where(np.isnan(rows), means, rows))
