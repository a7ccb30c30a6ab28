"""How the series of a panel differ in their means: a Gaussian over series, with all columns."""

from typing import NamedTuple, Self

import numpy as np

from filler_dist.stats import noise

MOST_CELLS, ROUNDS = 2**21, 16  # of the matrices that a round of the fit solves; and its rounds
UNKNOWN = 1e9  # the variance of a mean of no cells


class Offsets(NamedTuple):
    """A constant field is a column with no variance within a series."""

    within: np.ndarray  # (d,) variances
    mean: np.ndarray  # (d,)
    root: np.ndarray  # (d, d) the Cholesky factor of the covariance between series
    counts: np.ndarray  # (d,) the series that had each column

    @classmethod
    def fit(
        cls, means: np.ndarray, counts: np.ndarray, spreads: np.ndarray, rng: np.random.Generator
    ) -> Self:
        """By stochastic EM, from (k, d) means of so many cells. `spreads` is `panel_spreads`."""
        width = means.shape[1]
        chosen = rng.permutation(len(means))[: max(width, MOST_CELLS // width**2)]
        means, counts, (within, between) = means[chosen], counts[chosen], spreads
        found = cls(within, np.zeros(width), np.diag(np.sqrt(between)), (counts > 0).sum(axis=0))
        history = []
        for _ in range(ROUNDS):
            drawn = found.given(means, counts, rng.normal(size=(len(means), 2 * width)))
            centre = drawn.mean(axis=0)
            squares = (drawn - centre).T @ (drawn - centre) + np.diag(between)
            # The fewer series for each column, the less their correlations are believed.
            trust = len(drawn) / (len(drawn) + width)
            covariance = squares / len(drawn) * (trust + (1 - trust) * np.eye(width))
            history.append(np.vstack([centre, covariance]))
            found = found._replace(mean=centre, root=np.linalg.cholesky(covariance))
        settled = np.mean(history[ROUNDS // 3 :], axis=0)
        return found._replace(mean=settled[0], root=np.linalg.cholesky(settled[1:]))

    def perturbed(self, key: np.ndarray) -> Self:
        """As another sample of series might have given it, by Bartlett's decomposition."""
        width = len(self.mean)
        normal = noise.normal(key, np.arange(width + 1)[:, None], np.arange(width))
        normal /= np.sqrt(self.counts + 1)
        factor = np.tril(normal[1:].T, -1) + np.diag(np.exp(normal[1:].diagonal() / np.sqrt(2)))
        own = self.root.diagonal()[:, None]
        root = self.root + own * (factor - np.eye(width))
        return self._replace(mean=self.mean + self.root @ normal[0], root=root)

    def given(
        self, means: np.ndarray, counts: np.ndarray, normal: np.ndarray | None = None
    ) -> np.ndarray:
        """(k, d) each series' expected offsets. With (k, 2d) `normal` noise, a draw of them."""
        covariance, width = self.root @ self.root.T, len(self.mean)
        doubts = np.where(counts > 0, self.within / counts.clip(min=1), UNKNOWN)
        prior, seen = np.broadcast_to(self.mean, means.shape), np.nan_to_num(means)
        if normal is not None:
            prior = prior + _product(self.root, normal[:, :width])
            seen = seen + np.where(counts > 0, np.sqrt(doubts), 0) * normal[:, width:]
        pull = np.linalg.solve(
            covariance + doubts[..., None] * np.eye(width), (seen - prior)[..., None]
        )
        return np.asarray(prior + _product(covariance, pull[..., 0]))


def _product(matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A matrix product rounds by its size, and each block must get the very same constants."""
    return np.asarray((matrix * rows[:, None]).sum(axis=2))
