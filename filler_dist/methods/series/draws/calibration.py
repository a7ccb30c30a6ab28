"""The centre and the spread of draws, from the runs that the method's fit held out."""

from typing import NamedTuple

import numpy as np

from filler_dist.methods.series.neighbours import Neighbours
from filler_dist.methods.series.readings import changes
from filler_dist.methods.series.validation import LENGTHS

CHANCE, FEWEST_RUNS = 2.0, 4
LEAST_TRUST = 0.1
POWER = 1.5  # of errors: 2 would suit the variance, and 1 the intervals, if their tails are heavy


class Proposal(NamedTuple):
    """For each gap, in scores."""

    mean: np.ndarray  # the Gaussian's
    correction: np.ndarray  # from there to the method's estimate
    departure: np.ndarray  # from there to a draw
    levels: np.ndarray  # (points, states)
    is_open: np.ndarray  # no other row of its step has the cell


class Adjustments(NamedTuple):
    """A length is a place in `LENGTH_NAMES`."""

    trust: (
        np.ndarray
    )  # (lengths, d) how far a draw's centre moves from the Gaussian's to the method's
    factors: np.ndarray  # (lengths, d) of its distance from that centre

    @property
    def is_idle(self) -> bool:
        """Whether a draw stays as the Gaussian gave it, so that no mean is needed."""
        return bool((self.trust == 0).all() and (self.factors == 1).all())

    def apply(self, found: Proposal, lengths: np.ndarray, columns: np.ndarray) -> np.ndarray:
        centre = found.mean + found.correction * self.trust[lengths, columns]
        return np.asarray(centre + found.departure * self.factors[lengths, columns])


def calibrate(
    found: Proposal, truth: np.ndarray, gaps: Neighbours, step: float, has_state: np.ndarray
) -> Adjustments:
    """Both move away from the plain Gaussian only as far as the runs show plainly.

    They move for all columns together first, since columns that differ lose some of their ties.
    """
    is_scored = found.is_open & np.isfinite(truth + found.mean)
    gaps, errors = gaps.select(is_scored), (truth - found.mean)[is_scored]
    corrections, departures = found.correction[is_scored], found.departure[is_scored]
    columns, lengths, width = gaps.columns, gaps.length_classes(step), len(has_state)
    runs, kinds = changes(columns, gaps.rows - np.arange(len(columns))), lengths * width + columns
    # Each column and length counts by its cells, however large its errors.
    sizes = np.bincount(kinds, errors**2 + departures**2)[kinds] / np.bincount(kinds)[kinds]
    errors, corrections, departures = np.array([errors, corrections, departures]) / np.sqrt(
        sizes + 1e-20
    )

    stages = (lengths, (LENGTHS, 1)), (columns, (1, width)), (kinds, (LENGTHS, width))
    trust, factors = np.zeros((LENGTHS, width)), np.ones((LENGTHS, width))
    for groups, shape in (0 * columns, (1, 1)), *stages:
        # An estimate blends an amount with a point mass, so it must earn its trust at each length.
        counts = ~has_state | (groups is kinds)
        own = corrections * counts[columns]
        products = own * (errors - trust[lengths, columns] * own)
        moves = _plain(*_ratios(products, own**2, runs, groups, shape[0] * shape[1]))
        trust += moves.reshape(shape) * counts
    trust = np.where(trust < LEAST_TRUST, 0, trust.clip(max=1))

    real = np.abs(errors - trust[lengths, columns] * corrections) ** POWER
    for groups, shape in stages:
        drawn = np.abs(departures * factors[lengths, columns]) ** POWER
        ratios, variances = _ratios(real + 1e-9, drawn + 1e-9, runs, groups, shape[0] * shape[1])
        ratios = np.where(np.isfinite(variances), ratios, 1)
        # A few small errors can seem to agree, and so to be certain.
        least = 1 / np.bincount(groups[runs], minlength=len(ratios)).clip(min=1)
        moves = _plain(np.log(ratios), np.maximum(variances / ratios**2, least))
        factors *= np.exp(moves / POWER).reshape(shape)
    trust[-1], factors[-1] = (
        0,
        1,
    )  # a series that lacks the column is seldom held out, and is like no other gap
    return Adjustments(trust, factors)


def _ratios(
    above: np.ndarray, below: np.ndarray, runs: np.ndarray, groups: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each group of cells, the ratio of two sums, and its variance.

    Errors within a run are much alike, so that comes from the `runs`, whose first cells it marks.
    """
    totals = np.bincount(groups, below, count) + 1e-30
    ratios, owners = np.bincount(groups, above, count) / totals, groups[runs]
    misses = np.bincount(runs.cumsum() - 1, above - ratios[groups] * below, len(owners))
    spare = np.bincount(owners, minlength=count) - FEWEST_RUNS
    variances = np.bincount(owners, misses**2, count) / totals**2
    return ratios, np.where(spare > 0, variances * (1 + FEWEST_RUNS / spare.clip(min=1)), np.inf)


def _plain(estimates: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Breiman's garrote: zero within `CHANCE` standard errors, and nearly whole far beyond."""
    return np.asarray(estimates * (1 - CHANCE**2 * variances / (estimates**2 + 1e-30)).clip(min=0))
