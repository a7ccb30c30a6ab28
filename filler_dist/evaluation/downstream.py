"""The FILLER paper's downstream study: what a fill does to classification and clustering."""

import warnings

import numpy as np
from sklearn import metrics
from sklearn.cluster import AgglomerativeClustering, KMeans
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVC

from filler_dist.evaluation.candidates import SklearnColumns, TrainingSet
from filler_dist.evaluation.design import LeftOut
from filler_dist.evaluation.results import Fills, Outcome
from filler_dist.evaluation.sample import spread_out

# An SVC and agglomerative clustering take time by the square of these.
TRAINING_ROWS, SCORED_ROWS = 2000, 1000
MOST_CLASSES = 256
ROWS_IN_A_CLASS = 5  # on average; with fewer, the label is a quantity or an id

AGREEMENTS = {
    "ami": metrics.adjusted_mutual_info_score,
    "ari": metrics.adjusted_rand_score,
    "fmi": metrics.fowlkes_mallows_score,
    "nmi": metrics.normalized_mutual_info_score,
}


class Study:
    """Classifiers trained once on complete rows, to score any number of fills of other rows.

    All models have scikit-learn's default settings, and see the rows as they are given.
    """

    def __init__(self, rows: np.ndarray, labels: np.ndarray, seed: int = 0) -> None:
        self.seed = seed % 2**32
        classifiers = {
            "random forest": RandomForestClassifier(random_state=self.seed),
            "SVC": SVC(),
        }
        self.classifiers = {name: c.fit(_flat(rows), labels) for name, c in classifiers.items()}

    def score(self, rows: np.ndarray, labels: np.ndarray) -> Outcome:
        return self.classify(rows, labels) | self.cluster(rows, labels)

    def classify(self, rows: np.ndarray, labels: np.ndarray) -> Outcome:
        """Accuracy; and precision, recall and F1, averaged over the classes with equal weights."""
        outcome = {}
        for name, classifier in self.classifiers.items():
            predicted = classifier.predict(_flat(rows))
            precision, recall, f1, _ = metrics.precision_recall_fscore_support(
                labels, predicted, average="macro", zero_division=0
            )
            outcome[name] = {
                "accuracy": float(metrics.accuracy_score(labels, predicted)),
                "precision": float(precision),
                "recall": float(recall),
                "f1": float(f1),
            }
        return outcome

    def cluster(self, rows: np.ndarray, labels: np.ndarray) -> Outcome:
        """How well as many clusters as there are classes agree with the classes."""
        count = len(np.unique(labels))
        clusterers = {
            "k-means": KMeans(count, random_state=self.seed),
            "agglomerative": AgglomerativeClustering(count),
        }
        with warnings.catch_warnings():  # a poor fill can leave fewer distinct rows than classes
            warnings.simplefilter("ignore", ConvergenceWarning)
            found = {name: c.fit_predict(_flat(rows)) for name, c in clusterers.items()}
        return {
            name: {score: float(agree(labels, clusters)) for score, agree in AGREEMENTS.items()}
            for name, clusters in found.items()
        }


class LabelStudy:
    """On a sample. Real gaps hold the mean, so that results differ by the hidden cells alone."""

    def __init__(
        self, training: TrainingSet, others: np.ndarray, scored: np.ndarray, seed: int
    ) -> None:
        """`others` marks the rows of the training set."""
        self.sample = sample = training.sample
        self.rows, fitted = spread_out(scored, SCORED_ROWS), spread_out(others, TRAINING_ROWS)
        labels = sample.labels.astype(str)
        classes = len(set(every := labels[others | scored]))
        if classes > min(MOST_CLASSES, len(every) / ROWS_IN_A_CLASS):
            raise LeftOut(f"the label has {classes:,} values, too many to be classes")
        if any(len(set(labels[rows])) < 2 for rows in (fitted, self.rows)):
            raise LeftOut("the fitted rows and the scored rows each need two classes")
        self.columns, self.labels = SklearnColumns(training.start), labels[self.rows]
        self.study = Study(self._complete(sample.values[fitted]), labels[fitted], seed)
        self.unhidden = self.study.score(self._complete(sample.values[self.rows]), self.labels)

    def score(self, fills: Fills) -> dict[str, Outcome]:
        """Each method's outcome, for the fills of one mask."""
        _, here, there = np.intersect1d(self.rows, fills.index, return_indices=True)
        outcomes = {}
        for name, filled in fills.rows.items():
            rows = self.sample.values[self.rows]
            rows[here] = filled[there]
            outcomes[name] = self.study.score(self._complete(rows), self.labels)
        return outcomes

    def _complete(self, rows: np.ndarray) -> np.ndarray:
        means = self.columns.fit.means.astype(rows.dtype)
        return self.columns.encode(np.where(np.isnan(rows), means, rows))


def _flat(rows: np.ndarray) -> np.ndarray:
    return rows.reshape(len(rows), -1)
