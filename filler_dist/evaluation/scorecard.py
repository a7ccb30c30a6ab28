"""Every score of a trial, from the truth and the fills."""

import itertools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from filler_dist.evaluation import scores
from filler_dist.evaluation.results import Comparison, Fills, Outcome, Score, Trial
from filler_dist.evaluation.sample import EvaluationSample, is_image
from filler_dist.layouts.parts import Part
from filler_dist.methods.validation.calibration import Z

MOST_COLUMNS = 4096  # a variable with more is scored as a whole, as an image is


class Column(NamedTuple):
    """What gets scores of its own: a column, or a whole image."""

    name: str
    span: slice
    part: Part
    is_category: bool


def columns_of(sample: EvaluationSample) -> list[Column]:
    layout, columns = sample.layout, []
    for part in layout.parts:
        start, size = part.span.start, part.columns.size
        if is_image(part) or size > MOST_COLUMNS:
            spans = [(part.variable.name, part.span)]
        else:
            spans = [(part.columns.title(i), slice(start + i, start + i + 1)) for i in range(size)]
        columns += [
            Column(name, span, part, bool(layout.categorical[span].all()))
            for name, span in spans
            if layout.used[span].any()
        ]
    return columns


class Scorecard:
    def __init__(self, sample: EvaluationSample) -> None:
        self.sample, self.columns, layout = sample, columns_of(sample), sample.layout
        # One variable's pixels share a unit. Other columns are only comparable once standardised.
        has_unit = len(layout.parts) == 1 and bool(sample.images)
        self.unit = "in the data's units" if has_unit else "standard deviations"
        self.spread = np.ones(layout.width) if has_unit else sample.spreads
        self.range = sample.schema.bounds[1] - sample.schema.bounds[0]

    def trial(
        self, pattern: str, rate: float, fills: Fills, downstream: dict[str, Outcome]
    ) -> Trial:
        truth, cells = self.sample.values[fills.index], fills.cells
        near = {name: self.sample.schema.angles.near(x, truth) for name, x in fills.rows.items()}
        fills = replace(fills, rows=near)  # an angle misses by the shorter way round
        # A row that was drawn several times is one pair in the test.
        (row, column), patches = cells.nonzero(), self.sample.patches
        pair = fills.index[row] * (patches.max() + 1) + patches[column]
        counts, marks, by_row = np.bincount(pair), {}, {}
        spread, is_category = self.spread[column], self.sample.layout.categorical[column]
        for name, filled in fills.rows.items():
            misses = np.subtract(filled[cells], truth[cells], dtype=np.float64)
            squares = np.bincount(pair, np.where(is_category, misses != 0, misses / spread) ** 2)
            by_row[name] = np.sqrt(squares[counts > 0] / counts[counts > 0])
            error = float(np.sqrt(squares.sum() / counts.sum()))
            marks[name] = self._score(name, error, truth, fills, downstream.get(name))

        ranking = Trial(pattern, rate, 0, marks, []).ranking
        tests = []
        for better, worse in itertools.combinations(ranking, 2):
            first, second = by_row[better], by_row[worse]
            won, lost = int((first < second).sum()), int((first > second).sum())
            tests.append(Comparison(better, worse, scores.wilcoxon(first, second), won, lost))
        return Trial(pattern, rate, int(cells.sum()), marks, tests)

    def _score(
        self, method: str, error: float, truth: np.ndarray, fills: Fills, downstream: Outcome | None
    ) -> Score:
        filled, cells, categorical = fills.rows[method], fills.cells, self.sample.layout.categorical
        covered = np.abs(filled - truth) <= Z * fills.std.get(method, np.nan)
        has_interval = cells & ~categorical & (method in fills.std)
        scaled = truth / self.spread, filled / self.spread, cells & ~categorical
        columns = {}
        for name, span, _, is_category in self.columns:
            arrays = truth[:, span], filled[:, span], cells[:, span]
            kinds = [scores.accuracy] if is_category else [scores.rmse, scores.mae]
            if count := int(cells[:, span].sum()):
                columns[name] = {kind.__name__: float(kind(*arrays)) for kind in kinds}
                columns[name]["cells"] = count
        psnr, ssim = self._of_images(truth, filled, cells)
        return Score(
            error,
            _finite_mean(scores.rmse(*scaled)),
            _finite_mean(scores.mae(*scaled)),
            _finite_mean(scores.accuracy(truth, filled, cells & categorical)),
            psnr,
            ssim,
            _finite_mean(scores.masked_mean(covered, has_interval)),
            columns,
            downstream,
        )

    def _of_images(
        self, truth: np.ndarray, filled: np.ndarray, cells: np.ndarray
    ) -> tuple[float | None, float | None]:
        """The mean PSNR and SSIM."""
        truth = np.where(np.isnan(filled), np.nan, truth)  # a hidden cell may stay missing
        if ((filled != truth) & ~np.isnan(truth) & ~cells).any():
            return None, None  # a whole image would count fills that may not be scored
        psnr, ssim = [], []
        for part in self.sample.images:
            true, ours = (x[:, part.span].reshape(-1, *part.columns.shape) for x in (truth, filled))
            is_category = self.sample.layout.categorical[part.span].any()
            if (data_range := float(self.range[part.span.start])) and not is_category:
                psnr.append(scores.psnr(true, ours, data_range))
                ssim.append(scores.ssim(true, ours, data_range))
        return _finite_mean(psnr), _finite_mean(ssim)


def _finite_mean(values: np.ndarray | list[np.ndarray]) -> float | None:
    """JSON has neither NaN nor infinity."""
    finite = np.extract(np.isfinite(values), values)
    return float(finite.mean()) if len(finite) else None
