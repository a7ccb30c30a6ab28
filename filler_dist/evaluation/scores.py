"""Scores of a fill against the truth. Arrays are (n, ...) rows; `hidden` marks the scored cells."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import stats
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from filler_dist.evaluation.depth import DEPTH_NAMES
from filler_dist.evaluation.fidelity_card import FidelityCard
from filler_dist.evaluation.patterns import plane
from filler_dist.evaluation.results import (
    Bands,
    BandScore,
    Comparison,
    Fills,
    Outcome,
    Score,
    Trial,
)
from filler_dist.evaluation.sample import EvaluationSample, is_image
from filler_dist.layouts.base import Part
from filler_dist.methods.series.neighbours import LENGTH_NAMES
from filler_dist.methods.validation.calibration import Z

Axis = int | tuple[int, ...] | None
SSIM_WINDOW = 7  # scikit-image's default
MOST_COLUMNS = 4096  # a variable with more is scored as a whole, as an image is


def rmse(
    truth: np.ndarray, filled: np.ndarray, hidden: np.ndarray, axis: Axis = None
) -> np.ndarray:
    """The root mean squared error over the hidden cells; NaN where there are none."""
    return np.sqrt(masked_mean(_misses(truth, filled) ** 2, hidden, axis))


def mae(truth: np.ndarray, filled: np.ndarray, hidden: np.ndarray, axis: Axis = None) -> np.ndarray:
    """The mean absolute error over the hidden cells."""
    return masked_mean(np.abs(_misses(truth, filled)), hidden, axis)


def accuracy(
    truth: np.ndarray, filled: np.ndarray, hidden: np.ndarray, axis: Axis = None
) -> np.ndarray:
    """The share of hidden cells that got the right level."""
    return masked_mean(truth == filled, hidden, axis)


def psnr(truth: np.ndarray, filled: np.ndarray, data_range: float) -> np.ndarray:
    """(n,) each whole image's peak signal-to-noise ratio in dB; infinite for a perfect one.

    Pixels that are NaN in the truth do not count.
    """
    ratios = np.full(len(truth), np.nan)
    with np.errstate(divide="ignore"):
        for number, (true, ours) in enumerate(zip(truth, filled, strict=True)):
            if (known := ~np.isnan(true)).any():
                ratios[number] = peak_signal_noise_ratio(
                    true[known], ours[known], data_range=data_range
                )
    return ratios


def ssim(truth: np.ndarray, filled: np.ndarray, data_range: float) -> np.ndarray:
    """(n,) each whole image's structural similarity, averaged over its channels.

    Pixels that are NaN in the truth (land, in a sea) do not count, and in their neighbours'
    windows both images hold one constant there. NaN for images less than three pixels across.
    """
    truth, filled = _channels_last(truth), _channels_last(filled)
    side = min(SSIM_WINDOW, *truth.shape[1:3])
    window, similarities = side - 1 + side % 2, np.full(len(truth), np.nan)
    inside = (slice(window // 2, -(window // 2)),) * 2  # as scikit-image crops its own mean
    for number, (true, ours) in enumerate(zip(truth, filled, strict=True)):
        if window >= 3 and (known := ~np.isnan(true)).any():
            pair = (np.where(known, image, true[known].mean()) for image in (true, ours))
            _, local = structural_similarity(
                *pair, win_size=window, data_range=data_range, channel_axis=-1, full=True
            )
            similarities[number] = masked_mean(local[inside], known[inside])
    return similarities


def wilcoxon(first: np.ndarray, second: np.ndarray) -> float:
    """The two-sided p-value of Wilcoxon's signed-rank test on paired scores, such as rows' errors.

    Pairs that are not both finite are left out. Where no pair differs, it is 1.
    """
    paired = np.isfinite(first) & np.isfinite(second)
    first, second = first[paired], second[paired]
    return float(stats.wilcoxon(first, second).pvalue) if (first != second).any() else 1.0


def masked_mean(values: np.ndarray, counted: np.ndarray, axis: Axis = None) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.where(counted, values, 0).sum(axis, np.float64) / counted.sum(axis)


def _misses(truth: np.ndarray, filled: np.ndarray) -> np.ndarray:
    return np.subtract(filled, truth, dtype=np.float64)


def _channels_last(images: np.ndarray) -> np.ndarray:
    moved = np.moveaxis(images, [1 + axis for axis in plane(images.shape[1:])], [1, 2])
    return moved.reshape(*moved.shape[:3], -1).astype(np.float64, copy=False)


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


def units_of(part: Part) -> str:
    """Nothing for a ratio, whose unit CF spells 1."""
    units = part.variable.attrs.get("units")
    return units.strip() if isinstance(units, str) and units.strip() != "1" else ""


def in_bands(
    names: Sequence[str], bands: np.ndarray, squares: np.ndarray, covered: np.ndarray
) -> Bands:
    """From each scored cell's place in `names`. `covered` is NaN where it has no interval."""
    counts, totals, hits, tries = (
        np.bincount(bands, weights, len(names))
        for weights in (None, squares, covered == 1, ~np.isnan(covered))
    )
    return {
        names[n]: BandScore(
            int(counts[n]),
            float(np.sqrt(totals[n] / counts[n])),
            float(hits[n] / tries[n]) if tries[n] else None,
        )
        for n in np.flatnonzero(counts).tolist()
    }


class Scorecard:
    def __init__(self, sample: EvaluationSample) -> None:
        self.sample, self.columns, layout = sample, columns_of(sample), sample.layout
        # One variable's pixels share a unit. Other columns are only comparable once standardised.
        has_unit = len(layout.parts) == 1 and bool(sample.images)
        own = units_of(layout.parts[0]) or "in the data's units"
        self.unit = own if has_unit else "standard deviations"
        self.spread = np.ones(layout.width) if has_unit else sample.spreads
        self.range = sample.schema.bounds[1] - sample.schema.bounds[0]

    def trial(
        self, pattern: str, rate: float, fills: Fills, downstream: dict[str, Outcome]
    ) -> Trial:
        truth, cells = self.sample.values[fills.index], fills.cells
        near = {name: self.sample.schema.angles.near(x, truth) for name, x in fills.rows.items()}
        fills = replace(fills, rows=near)  # an angle misses by the shorter way round
        # A row that several masks hit is one pair in the test.
        (row, column), patches = cells.nonzero(), self.sample.patches
        pair = self.sample.spans[fills.index[row]] * (patches.max() + 1) + patches[column]
        counts, marks, by_row = np.bincount(pair), {}, {}
        spread, is_category = self.spread[column], self.sample.layout.categorical[column]
        for name, filled in fills.rows.items():
            misses = np.subtract(filled[cells], truth[cells], dtype=np.float64)
            squares = np.where(is_category, misses != 0, misses / spread) ** 2
            by_row[name] = np.sqrt(np.bincount(pair, squares)[counts > 0] / counts[counts > 0])
            marks[name] = self._score(name, squares, truth, fills, downstream.get(name))
        if self.sample.has_maps:
            marks = self._on_maps(marks, truth, fills)

        ranking = Trial(pattern, rate, 0, marks, []).ranking
        tests = []
        for better, worse in itertools.combinations(ranking, 2):
            first, second = by_row[better], by_row[worse]
            won, lost = int((first < second).sum()), int((first > second).sum())
            tests.append(Comparison(better, worse, wilcoxon(first, second), won, lost))
        return Trial(pattern, rate, int(cells.sum()), marks, tests)

    def with_fidelity(self, trial: Trial, fills: Fills, rows: np.ndarray) -> Trial:
        """`rows` counts the masks in which each row could be scored."""
        if self.sample.images:
            return trial
        names = {x.span.start: x.name for x in self.columns if x.span.stop - x.span.start == 1}
        card, scores = FidelityCard(self.sample, fills, rows, names), {}
        for name, score in trial.scores.items():
            drawn = card.score(fills.draws[name]) if name in fills.draws else None
            single = card.score(fills.rows[name][fills.cells][None])
            scores[name] = replace(score, single=single, draws=drawn)
        return replace(trial, scores=scores, draws=max(map(len, fills.draws.values()), default=0))

    def _score(
        self,
        method: str,
        squares: np.ndarray,
        truth: np.ndarray,
        fills: Fills,
        downstream: Outcome | None,
    ) -> Score:
        """`squares` has the squared error of each scored cell."""
        filled, cells, categorical = fills.rows[method], fills.cells, self.sample.layout.categorical
        covered = np.abs(filled - truth) <= Z * fills.std.get(method, np.nan)
        has_interval = cells & ~categorical & (method in fills.std)
        scaled = truth / self.spread, filled / self.spread, cells & ~categorical
        columns = {}
        for name, span, _, is_category in self.columns:
            arrays = truth[:, span], filled[:, span], cells[:, span]
            kinds = [accuracy] if is_category else [rmse, mae]
            if count := int(cells[:, span].sum()):
                columns[name] = {kind.__name__: float(kind(*arrays)) for kind in kinds}
                columns[name]["cells"] = count
        psnr, ssim = self._of_images(truth, filled, cells)
        by_length = None
        if fills.lengths is not None:
            hits = np.where(has_interval, covered, np.nan)[cells]
            by_length = in_bands(LENGTH_NAMES, fills.lengths[cells], squares, hits)
        return Score(
            float(np.sqrt(squares.mean())),
            _finite_mean(rmse(*scaled)),
            _finite_mean(mae(*scaled)),
            _finite_mean(accuracy(truth, filled, cells & categorical)),
            psnr,
            ssim,
            _finite_mean(masked_mean(covered, has_interval)),
            columns,
            downstream,
            by_length,
        )

    def _on_maps(
        self, marks: dict[str, Score], truth: np.ndarray, fills: Fills
    ) -> dict[str, Score]:
        """With the errors by depth and by date."""
        sample = self.sample
        by_depth, by_date = ({name: dict[str, Bands]() for name in marks} for _ in range(2))
        for part in sample.images:
            cells, variable = fills.cells[:, part.span], part.variable.name
            if not cells.any() or sample.layout.categorical[part.span].any():
                continue
            depths = sample.depths(part, fills.index, fills.hidden)[cells]
            for name, filled in fills.rows.items():
                misses = _misses(truth[:, part.span][cells], filled[:, part.span][cells])
                std = fills.std[name][:, part.span][cells] if name in fills.std else np.nan
                found = misses**2, np.where(np.isnan(std), np.nan, np.abs(misses) <= Z * std)
                by_depth[name][variable] = in_bands(DEPTH_NAMES, depths, *found)
                if sample.dates and sample.has_steps:
                    steps = sample.positions[fills.index]
                    _, first, numbers = np.unique(steps, return_index=True, return_inverse=True)
                    dates, own = sample.dates.names[fills.index[first]], cells.nonzero()[0]
                    by_date[name][variable] = in_bands(dates.tolist(), numbers[own], *found)
        return {
            name: replace(score, by_depth=by_depth[name] or None, by_date=by_date[name] or None)
            for name, score in marks.items()
        }

    def _of_images(
        self, truth: np.ndarray, filled: np.ndarray, cells: np.ndarray
    ) -> tuple[float | None, float | None]:
        """The mean PSNR and SSIM."""
        truth = np.where(np.isnan(filled), np.nan, truth)  # a hidden cell may stay missing
        if ((filled != truth) & ~np.isnan(truth) & ~cells).any():
            return None, None  # a whole image would count fills that may not be scored
        psnrs, ssims = [], []
        for part in self.sample.images:
            true, ours = (x[:, part.span].reshape(-1, *part.columns.shape) for x in (truth, filled))
            is_category = self.sample.layout.categorical[part.span].any()
            if (data_range := float(self.range[part.span.start])) and not is_category:
                psnrs.append(psnr(true, ours, data_range))
                ssims.append(ssim(true, ours, data_range))
        return _finite_mean(psnrs), _finite_mean(ssims)


def _finite_mean(values: np.ndarray | list[np.ndarray]) -> float | None:
    """JSON has neither NaN nor infinity."""
    finite = np.extract(np.isfinite(values), values)
    return float(finite.mean()) if len(finite) else None
