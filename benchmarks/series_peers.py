"""Other ways to fill a series. Each fills (n, d) z-scores at even steps."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse.linalg import LinearOperator, cg
from sklearn.ensemble import HistGradientBoostingRegressor

ALTERNATIONS, ROUNDS = 4, 80
RIDGES = 10.0 ** np.arange(-4, 2.1, 0.5)  # for each row
FLOOR = 0.02  # of the residuals' eigenvalues, as a share of their mean
MOST_OTHERS = 16  # the columns that a column's trees read


def linear(gappy: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
    """Where a group never has a column, it gets the mean."""
    frame = pd.DataFrame(gappy)
    parts = [frame] if groups is None else [part for _, part in frame.groupby(groups)]
    lines = pd.concat(part.interpolate(limit_direction="both") for part in parts)
    return lines.sort_index().fillna(0).to_numpy()


def smoother(gappy: np.ndarray, day: int) -> np.ndarray:
    """The gaps' conditional mean under a vector autoregression, fitted to its own last fill."""
    gaps, filled = np.isnan(gappy), linear(gappy).astype(np.float32)
    for _ in range(ALTERNATIONS):
        model = Autoregression.fit(filled, gaps, (1, 2, 3, day - 1, day, day + 1, 2 * day))
        filled = model.solve(filled, gaps)
    return filled


class Autoregression(NamedTuple):
    """The sum of `x[t - lag] @ filter` is white noise."""

    lags: tuple[int, ...]  # from zero
    filters: np.ndarray  # (lags, d, d)

    @classmethod
    def fit(cls, x: np.ndarray, gaps: np.ndarray, lags: tuple[int, ...]) -> "Autoregression":
        """Each column's own past is free. The ridge on the rest is chosen on held-out stretches."""
        (n, d), start = x.shape, max(lags)
        past = np.stack([x[start - lag : n - lag] for lag in lags], axis=1, dtype=float)
        weights = np.zeros((len(lags), d, d))
        for j in range(d):
            weights[:, j, j] = np.linalg.lstsq(past[:, :, j], x[start:, j])[0]
        past, weights = past.reshape(n - start, -1), weights.reshape(-1, d)
        rest = x[start:] - past @ weights

        held = np.arange(len(past)) * 20 // len(past) % 5 == 2
        tries = _ridges(past[~held], rest[~held], RIDGES)
        errors = [np.square(rest[held] - past[held] @ w)[~gaps[start:][held]].sum() for w in tries]
        (shift,) = _ridges(past, rest, RIDGES[[np.argmin(errors)]])
        variances, axes = np.linalg.eigh(np.cov(rest - past @ shift, rowvar=False))
        whiten = axes / np.sqrt(np.maximum(variances, FLOOR * variances.mean()))
        filters = np.vstack([np.eye(d), -weights - shift]) @ whiten
        return cls((0, *lags), filters.reshape(-1, d, d).astype(np.float32))

    def precision(self, x: np.ndarray) -> np.ndarray:
        """Times `x`. Before its start, the series is at its mean."""
        noise, result = np.zeros_like(x), np.zeros_like(x)
        for lag, matrix in zip(self.lags, self.filters, strict=True):
            noise[lag:] += x[: len(x) - lag] @ matrix
        for lag, matrix in zip(self.lags, self.filters, strict=True):
            result[: len(x) - lag] += noise[lag:] @ matrix.T
        return result

    def solve(self, start: np.ndarray, gaps: np.ndarray) -> np.ndarray:
        cells = np.flatnonzero(gaps)

        def spread(fills: np.ndarray) -> np.ndarray:
            whole = np.zeros(gaps.size, np.float32)
            whole[cells] = fills
            return whole.reshape(gaps.shape)

        shape, diagonal = (len(cells),) * 2, np.square(self.filters).sum(axis=(0, 2))
        scales = 1 / diagonal[cells % len(diagonal)]
        matrix = LinearOperator(shape, lambda v: self.precision(spread(v)).take(cells), dtype="f4")
        jacobi = LinearOperator(shape, lambda v: v * scales, dtype="f4")
        step, _ = cg(matrix, -self.precision(start).take(cells), maxiter=ROUNDS, M=jacobi)
        return start + spread(step)


def _ridges(x: np.ndarray, y: np.ndarray, ridges: np.ndarray) -> list[np.ndarray]:
    values, axes = np.linalg.eigh(x.T @ x / len(x))
    turned = axes.T @ (x.T @ y / len(x))
    return [axes @ (turned / (values[:, None] + ridge)) for ridge in ridges]


def trees(gappy: np.ndarray, day: int) -> np.ndarray:
    """Boosted trees for each column, which correct its interpolation."""
    lines, rng = linear(gappy), np.random.default_rng(0)
    filled, closeness = lines.copy(), np.abs(np.corrcoef(np.diff(lines, axis=0), rowvar=False))
    for j in np.flatnonzero(np.isnan(gappy).any(axis=0)):
        others = [k for k in np.argsort(-closeness[j]) if k != j][:MOST_OTHERS]
        column, around = gappy[:, j], (gappy[:, others], lines[:, others], day)
        seen = ~np.isnan(column)
        # It learns from each observed cell left out alone, and from gaps like the column's own.
        lessons = [(column, seen)]
        is_long = np.mean(~seen & ~np.roll(seen, 3) & ~np.roll(seen, -3)) > 0.4 * np.mean(~seen)
        for shift in rng.integers(len(column), size=4 if is_long else 0):
            hidden = seen & np.roll(~seen, shift)
            lessons.append((np.where(hidden, np.nan, column), hidden))
        x = np.vstack([_features(shown, np.flatnonzero(at), *around) for shown, at in lessons])
        y = np.concatenate([column[at] for _, at in lessons]) - x[:, 0]
        model = HistGradientBoostingRegressor(
            learning_rate=0.07, max_iter=150, max_features=0.4, early_stopping=False, random_state=0
        )
        asked = _features(column, np.flatnonzero(~seen), *around)
        filled[~seen, j] = asked[:, 0] + model.fit(x, y).predict(asked)
    return filled


def _features(
    column: np.ndarray, rows: np.ndarray, others: np.ndarray, lines: np.ndarray, day: int
) -> np.ndarray:
    """The first is the interpolation between the nearest other observations."""
    seen = np.flatnonzero(~np.isnan(column))
    places = seen.searchsorted(rows) - 1, seen.searchsorted(rows, "right")
    before = seen[np.where(places[0] < 0, places[1], places[0])]
    after = seen[np.where(places[1] == len(seen), places[0], places[1])]
    share = (rows - before) / np.maximum(after - before, 1)

    def between(values: np.ndarray, shift: int = 0) -> np.ndarray:
        first, last = (values[(end + shift).clip(0, len(column) - 1)].T for end in (before, after))
        return (first + share * (last - first)).T

    line, own = between(column), np.interp(np.arange(len(column)), seen, column[seen])
    found = [line, column[after] - column[before], rows - before, after - rows, rows % day]
    found += [others[rows], others[rows] - between(lines)]
    for shift in (-day, day):
        then = np.pad(column, day, constant_values=np.nan)[rows + day + shift]
        found += [then - line, then - between(own, shift)]
    return np.column_stack(found)
