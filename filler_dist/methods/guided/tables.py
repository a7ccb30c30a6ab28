"""The network for tables and wide flat rows, and how their columns are shown to it."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from filler_dist.methods.guided import gaussian, mixture
from filler_dist.methods.guided.config import Architecture
from filler_dist.methods.guided.search import (
    Activations,
    Batch,
    Network,
    Search,
    clipped_error,
    magnitude,
    split,
)
from filler_dist.methods.nn import hardware

QUANTILES = 256
RARE = 0.005
BENDS = (8.0, 2.0, 1.0, 0.5)  # in standard deviations, from nearly straight to sharp
MEASURED_ROWS, MEASURED_CELLS = 2**15, 2**25
FOLDS = 8
HUBER = 8.0  # errors beyond this many standard deviations count linearly
DAMPING = 0.2  # on the last layer, so that the first steps do not undo a good start


class NumberEmbedding(nn.Module):
    """Numeric columns, each warped towards a bell shape and also coded in quantile bins.

    The warp is asinh((x - origin) / bend), standardised. It is straight for a wide bend, a
    logarithm for an origin at the minimum, and tames both tails for an origin at the median.
    """

    origin: Tensor
    bend: Tensor
    centre: Tensor
    spread: Tensor  # the standard deviation; model files hold the names of buffers
    edges: Tensor  # (columns, bins + 1)
    usual: Tensor  # (2, columns): the range without its rarest values

    def __init__(self, columns: int, bins: int) -> None:
        super().__init__()
        for name in ("origin", "bend", "centre", "spread"):
            self.register_buffer(name, torch.empty(columns))
        self.register_buffer("edges", torch.empty(columns, bins + 1))
        self.register_buffer("usual", torch.empty(2, columns))

    def measure(self, rows: np.ndarray) -> None:
        """Choose each column's warp and bins from scaled rows, in which NaN is a gap."""
        ordered = np.sort(rows, axis=0)  # gaps go last
        last = np.maximum((~np.isnan(rows)).sum(axis=0) - 1, 0)

        def quantiles(shares: np.ndarray) -> Tensor:
            index = np.round(shares[:, None] * last).astype(int)
            return torch.from_numpy(np.take_along_axis(ordered, index, axis=0)).nan_to_num()

        self.origin.zero_()
        self.bend.fill_(BENDS[0])
        self.centre.zero_()
        self.spread.fill_(1 / BENDS[0])
        self.usual.copy_(quantiles(np.array([RARE, 1 - RARE])))
        if self.edges.shape[1] > 1:  # wide rows have no bins, and stay straight
            self._choose_warp(quantiles((np.arange(QUANTILES) + 0.5) / QUANTILES))
        shares = np.linspace(0, 1, self.edges.shape[1])
        edges = self.warp(quantiles(shares)).T
        # Where values tie, quantiles coincide. A pull towards even spacing keeps every bin useful.
        even = edges[:, :1] + (edges[:, -1:] - edges[:, :1]) * torch.from_numpy(shares).float()
        self.edges.copy_(edges.lerp(even, 0.2))

    def _choose_warp(self, values: Tensor) -> None:
        """Take the warp under which `values` are likeliest to be Gaussian."""
        best = torch.full_like(self.origin, -torch.inf)
        for bend in BENDS:
            for origin in (values[QUANTILES // 2], values[0], values[-1]):
                moved = (values - origin) / bend
                std, centre = torch.std_mean(moved.asinh(), dim=0)
                std = std.clamp(min=0.05 / bend)
                likelihood = -(std * bend).log() - moved.square().log1p().mean(0) / 2
                better = likelihood > best + 0.01
                best = torch.where(better, likelihood, best)
                self.origin[better], self.bend[better] = origin[better], bend
                self.centre[better], self.spread[better] = centre[better], std[better]

    def warp(self, values: Tensor) -> Tensor:
        moved = (values - self.origin) / self.bend
        # This is asinh, which torch does not vectorise.
        bent = (moved.abs() + (moved.square() + 1).sqrt()).log().copysign(moved)
        return (bent - self.centre) / self.spread

    def unwarp(self, warped: Tensor) -> Tensor:
        grown = (warped * self.spread + self.centre).clamp(-12, 12).exp()
        return (grown - 1 / grown) * (self.bend / 2) + self.origin

    def stretch(self, values: Tensor) -> Tensor:
        """How long one warped unit is, at these values."""
        return self.spread * ((values - self.origin).square() + self.bend.square()).sqrt()

    def bin_codes(self, warped: Tensor) -> Tensor:
        """(n, columns, bins): -1 in bins above the value, 1 in those below, a ramp in its own."""
        slope = 2 / self.edges.diff().clamp(min=1e-3)
        offset = -1 - self.edges[:, :-1] * slope
        return torch.addcmul(offset, warped[:, :, None], slope).clamp_(-1, 1)


class _Outputs(NamedTuple):
    numbers: Tensor  # estimates of the numeric columns, not yet within bounds
    logits: list[Tensor]  # of each category
    # What they were made from:
    start: Tensor
    proposals: list[Tensor]
    context: Tensor
    latent: Tensor


class TableNetwork(Network):
    """A Gaussian and a mixture each propose a value. The search weighs and corrects them."""

    low: Tensor
    high: Tensor
    mean: Tensor
    precision: Tensor
    mixtures: Tensor
    folds: Tensor
    numeric: Tensor  # the columns that are no categories

    def __init__(self, width: int, levels: dict[int, int], arch: Architecture) -> None:
        super().__init__()
        self.arch = arch
        self.levels = {column: max(1, levels[column]) for column in sorted(levels)}
        count = width - len(levels)
        linear, local = count * arch.gaussian, count * bool(arch.components)
        context = width + count * arch.bins + linear + 2 * local + bool(local)
        # The last layer gives a shift, a weight for each proposal, and each category's logits.
        self.sizes = [count + 2 * linear + local, *self.levels.values()]
        summary = arch.latent + (count + context if arch.bins else 0)
        self.feature_sizes = summary, 5 + 2 * bool(linear) + bool(local)

        self.numbers = NumberEmbedding(count, arch.bins)
        self.search = Search(count + sum(self.levels.values()), context, arch)
        self.finish = nn.Linear(arch.latent, sum(self.sizes))
        for name in ("low", "high", "mean"):
            self.register_buffer(name, torch.empty(count))
        self.register_buffer("numeric", torch.empty(count, dtype=torch.long))
        self.register_buffer("precision", torch.empty(linear, linear))
        self.register_buffer("mixtures", torch.empty(arch.mixtures, arch.components, 4 * count + 1))

    @torch.no_grad()
    def prepare(self, rows: np.ndarray, bounds: np.ndarray, generator: torch.Generator) -> None:
        self.numeric[:] = torch.from_numpy(np.setdiff1d(range(rows.shape[1]), list(self.levels)))
        most = min(MEASURED_ROWS, math.ceil(MEASURED_CELLS / rows.shape[1]))
        index = torch.randperm(len(rows), generator=generator)[:most]
        measured = torch.from_numpy(rows)[index]
        numbers = self._numbers_of(measured)
        self.low[:], self.high[:] = self._numbers_of(torch.from_numpy(bounds))
        self.numbers.measure(numbers.numpy())
        self.mean.zero_()
        if self.arch.gaussian:
            warped = self.numbers.warp(numbers)
            self.mean[:], self.precision[:] = gaussian.fit(*split(warped), generator)
            if self.arch.components:
                fold = index % FOLDS if len(rows) < FOLDS * len(index) else None
                self._fit_mixtures(*split(warped - self.mean), fold, generator)

        self.finish.weight.zero_()
        _, *priors = self.finish.bias.zero_().split(self.sizes)
        for column, prior in zip(self.levels, priors, strict=True):
            counts = (measured[:, column, None] == torch.arange(len(prior))).sum(0)
            prior.copy_((counts + 0.1).log())

    def _fit_mixtures(
        self, values: Tensor, shown: Tensor, fold: Tensor | None, generator: torch.Generator
    ) -> None:
        """A mixture remembers the hidden cells of its own rows, and would earn too much trust.

        So in training, each row gets its proposal from mixtures that were fitted without it. There
        is no `fold` where they saw few of the rows anyway.
        """
        count = self.arch.components
        filled = gaussian.complete(values, shown, self.precision)

        def several(rows: Tensor | slice, count: int) -> Tensor:
            fits = (mixture.fit(filled[rows], shown[rows], count, generator) for _ in self.mixtures)
            return torch.stack(list(fits))

        self.mixtures[:] = several(slice(None), count)
        fewer = math.ceil(count * (FOLDS - 1) / FOLDS)
        if fold is None:
            folds = [self.mixtures]
        else:
            folds = [several(fold != left_out, fewer) for left_out in range(FOLDS)]
        self.register_buffer("folds", torch.stack(folds), persistent=False)

    def forward(self, rows: Tensor) -> Tensor:
        return self._as_rows(self._estimate(rows), rows)

    def activations(self, rows: Tensor, batch: Batch | None = None) -> Activations:
        found = self._estimate(rows, batch)
        numbers = found.numbers.clamp(self.low, self.high)
        # Errors are wider where the warp is flat, and where the proposals disagree.
        sizes = [numbers - self.low, self.high - numbers, self.numbers.stretch(numbers)]
        sizes += [numbers - found.start, *found.proposals[1:]]
        own = self._numbers_of(rows)
        warped = self.numbers.warp(own.clamp(self.low, self.high).where(~own.isnan(), numbers))
        if self.arch.gaussian:  # a row that is unusual where it is shown is so in its gaps too
            with hardware.autocast(rows.device, bfloat16=False):
                pull = ((warped - self.mean) @ self.precision).square() / self.precision.diagonal()
            pull = pull.where(~own.isnan(), torch.nan).nanmean(1, keepdim=True).nan_to_num()
            sizes.append(pull.expand_as(own))
        cells = rows.new_zeros(*rows.shape, self.feature_sizes[1])
        cells.index_copy_(1, self.numeric, torch.stack([*map(magnitude, sizes), warped.tanh()], 2))
        summary = [functional.normalize(found.latent) * 4]
        if self.arch.bins:
            summary += [warped.clamp(-4, 4), found.context]
        is_number = rows.new_zeros(rows.shape[1], dtype=torch.bool)
        is_number.index_fill_(0, self.numeric, True)
        doubts = torch.zeros_like(rows)
        for column, scores in zip(self.levels, found.logits, strict=True):
            doubts[:, column] = 1 - scores.softmax(1).amax(1)
        features = torch.cat(summary, dim=1), cells
        return Activations(self._as_rows(found, rows), *features, is_number, doubts)

    def loss(self, batch: Batch) -> Tensor:
        cells = (~batch.truth.isnan()).sum().clamp(min=1)
        found = self._estimate(batch.rows, batch)
        return self._total_error(found.numbers, found.logits, batch.truth) / cells

    def total_error(self, rows: Tensor, truth: Tensor) -> Tensor:
        found = self._estimate(rows)
        return self._total_error(found.numbers.clamp(self.low, self.high), found.logits, truth)

    def _as_rows(self, found: _Outputs, rows: Tensor) -> Tensor:
        numbers = found.numbers.clamp(self.low, self.high)
        if not self.levels:
            return numbers
        estimates = torch.empty_like(rows).index_copy_(1, self.numeric, numbers)
        for column, scores in zip(self.levels, found.logits, strict=True):
            estimates[:, column] = scores.argmax(1)
        return estimates

    def _estimate(self, rows: Tensor, batch: Batch | None = None) -> _Outputs:
        warped = self.numbers.warp(self._numbers_of(rows).clamp(self.low, self.high))
        values, shown = split(warped - self.mean)
        # Solving the Gaussian and scoring the mixture both take differences of large terms.
        with hardware.autocast(rows.device, bfloat16=False):
            start, proposals, context = self._propose(values, shown, batch)
        context.append(0.5 - rows.isnan().float())
        if self.arch.bins:
            codes = self.numbers.bin_codes(values + self.mean)
            context.append((codes * shown[:, :, None]).flatten(1))
        if self.levels:
            values, shown = self._with_categories(values, shown, rows)

        joined = torch.cat(context, dim=1)
        latent = self.search(values, shown, joined, batch.dropout if batch else ())
        outputs, *logits = self.finish(DAMPING * latent).float().split(self.sizes, dim=1)
        shift, *weights = outputs.tensor_split(1 + len(proposals), dim=1)
        numbers = start + shift
        for weight, proposal in zip(weights, proposals, strict=True):
            numbers = numbers + weight * proposal
        return _Outputs(numbers, logits, start, proposals, joined, latent)

    def _propose(
        self, values: Tensor, shown: Tensor, batch: Batch | None
    ) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        """An untrained estimate, the terms that may be added to it, and context for the search."""
        if not self.arch.gaussian:
            return torch.zeros_like(values), [], []
        linear = gaussian.complete(values, shown, self.precision)
        # An outlier in one column throws the Gaussian far out in another, rightly or not.
        # That part of its estimate gets a weight of its own.
        whole = self.numbers.unwarp(linear + self.mean).clamp(self.low, self.high)
        central = whole.clamp(*self.numbers.usual)
        proposals, context = [central, whole - central], [linear]
        if self.arch.components:
            if batch is None:
                local, fit = mixture.complete(values, shown, self.mixtures)
            else:
                fold = batch.index % len(self.folds)
                local, fit = mixture.complete_by_fold(values, shown, self.folds, fold)
            nearby = self.numbers.unwarp(local + self.mean).clamp(*self.numbers.usual)
            proposals.append(nearby - central)
            context += [local * (1 - shown), 2 * (values - local) * shown, 2 * fit]
        return (central + whole) / 2, proposals, context

    def _with_categories(
        self, values: Tensor, shown: Tensor, rows: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Append each category as one column for each of its levels."""
        all_values, all_shown = [values], [shown]
        for column, levels in self.levels.items():
            codes = rows[:, column, None]
            all_values.append(2.0 * (codes == torch.arange(levels, device=rows.device)))
            all_shown.append(~codes.isnan().expand(-1, levels))
        return torch.cat(all_values, dim=1), torch.cat(all_shown, dim=1)

    def _numbers_of(self, rows: Tensor) -> Tensor:
        return rows.index_select(1, self.numeric) if self.levels else rows

    def _total_error(self, numbers: Tensor, logits: list[Tensor], truth: Tensor) -> Tensor:
        values, hidden = split(self._numbers_of(truth))
        error = clipped_error(numbers, values, self.low, self.high) * hidden
        total = 2 * functional.huber_loss(error, torch.zeros_like(error), "sum", HUBER)
        for column, scores in zip(self.levels, logits, strict=True):
            codes = truth[:, column].nan_to_num(-1).long()
            total += functional.cross_entropy(scores, codes, ignore_index=-1, reduction="sum")
        return total
