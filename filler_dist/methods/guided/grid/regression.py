"""A ridge regression of a step's shown cells on other fields, for each square and those around."""

from typing import NamedTuple, Self

import numpy as np

from filler_dist.methods.guided.grid import squares

EMPTY = 1e-12
ROUNDING = 1e-5  # of a mean square: float32 cannot tell a field from a constant by less


class Regression(NamedTuple):
    """Each is for a square, over the shown cells of its surroundings."""

    share: np.ndarray  # (rows, columns, 1)
    means: np.ndarray  # (rows, columns, fields)
    covariance: np.ndarray  # (rows, columns, fields, fields)

    @classmethod
    def of(cls, products: np.ndarray) -> Self:
        """From each square's `products_of` the fields, the first of which is one."""
        products = squares.blur(products)
        share = products[..., 0, :1]
        moments = products[..., 1:, :] / (share[..., None] + EMPTY)
        means = moments[..., 0]
        return cls(share, means, moments[..., 1:] - means[..., None] * means[..., None, :])

    @property
    def variances(self) -> np.ndarray:
        return self.covariance.diagonal(axis1=-2, axis2=-1).clip(0)

    def solve(
        self,
        ridges: np.ndarray,
        offset_ridge: float,
        trust: float = 1,
        usual: np.ndarray | float = 0,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The last field on the others: the intercept with the slopes, and the variance left.

        With few shown cells, or little `trust` in them, its mean is taken to be the `usual` one.
        """
        share, shared = trust * self.share, self.covariance[..., :-1, -1]
        system = share[..., None] * self.covariance[..., :-1, :-1]
        ridges = ridges + ROUNDING * self.means[..., :-1] ** 2 + EMPTY
        np.einsum("...ii->...i", system)[:] += ridges
        slopes, is_shown = np.zeros_like(shared), share[..., 0] > 0
        slopes[is_shown] = np.linalg.solve(system[is_shown], (share * shared)[is_shown, :, None])[
            ..., 0
        ]
        offset = (share * self.means[..., -1:] + offset_ridge * usual) / (share + offset_ridge)
        offset -= (slopes * self.means[..., :-1]).sum(axis=-1, keepdims=True)
        left = self.variances[..., -1:] - (slopes * shared).sum(axis=-1, keepdims=True)
        return np.concatenate([offset, slopes], axis=-1), left.clip(0)


def products_of(fields: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """Of (..., fields, cells), over the shown cells and as a share of all."""
    return fields * (shown / shown.shape[-1])[..., None, :] @ fields.swapaxes(-1, -2)
