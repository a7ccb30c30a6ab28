"""Rows that are filled each on its own: a table's, or images, or the steps of a small grid."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from operator import methodcaller
from typing import Any, Self

import numpy as np
from dask.utils import format_bytes

from filler_dist.blocks.passes import Blocks, Later, Pass, Ready
from filler_dist.blocks.plan import FILL_COPIES, Budget, ChunkGrid, Plan, Shape, grow, plan_copy
from filler_dist.encoding.conventions import Axes
from filler_dist.encoding.masks import Mask, fitting_mask
from filler_dist.encoding.roles import MAX_CATEGORIES
from filler_dist.errors import InputError
from filler_dist.layouts import groups
from filler_dist.layouts.base import (
    BlockImputer,
    Choice,
    Estimated,
    Layout,
    MakeImputer,
    Part,
    PlannedGroup,
    Rows,
)
from filler_dist.layouts.groups import VariableGroup
from filler_dist.layouts.scan import SAMPLE_BYTES, ColumnStats
from filler_dist.methods import circular
from filler_dist.methods.base import Loading, Method, StdPredictor, Training
from filler_dist.methods.validation.calibration import calibrate
from filler_dist.methods.validation.holdout import hold_out
from filler_dist.methods.validation.scoring import score
from filler_dist.model import trial
from filler_dist.model.fit import ROWS, STD_FACTORS, Fit
from filler_dist.settings import Settings
from filler_dist.source import Arrays, Source, Variable
from filler_dist.stats.sampling import Quota, Sample
from filler_dist.tuning import tuning

# Why gaps stay.
UNUSED, KEPT = "in the label or an ignored column", "under --keep-missing"
NEVER_OBSERVED = "in columns that were never observed"
EMPTY_ROWS = "in rows with nothing observed (--empty-rows fill fills them)"
EMPTY_PLACES = "where their variable is never observed (--empty-rows fill fills them)"


@dataclass(frozen=True)
class RowLayout(Layout):
    kind = ROWS

    @classmethod
    def choose(cls, group: VariableGroup, source: Source, settings: Settings) -> Iterator[Choice]:
        yield Choice(group, partial(cls._of, source, settings))

    @classmethod
    def match(cls, fit: Fit, source: Source, settings: Settings) -> Choice | None:
        group = groups.match(source, settings, fit.columns, fit.sample_dims)
        return group and Choice(group, partial(cls._of, source, settings))

    @classmethod
    def _of(cls, source: Source, settings: Settings, **shared: Any) -> Self:
        layout = cls(**shared)
        dims, rule = layout.sizes, settings.empty_rows
        keeps = len(dims) > 1 if rule is None else rule == "keep"
        keeps_places = keeps and len(dims) > 1
        times = Axes(layout.parts[0].variable, source).time_dims if keeps_places else ()
        return replace(
            layout,
            keeps_empty_rows=keeps,
            keeps_empty_places=keeps_places,
            time_dim=next((dim for dim in dims if dim in times), None),
            fit_rows=_fit_rows(layout, source, settings),
        )

    @property
    def least_block(self) -> dict[str, int]:
        """Whether a place is ever observed shows only in a block that spans all its times."""
        return {self.time_dim: self.sizes[self.time_dim]} if self.time_dim else {}

    @property
    def block_cells(self) -> float:
        return tuning().block_cells

    def plan(self, units: Mapping[str, Shape] | None, budget: Budget) -> Plan:
        dims, shape = tuple(self.sizes), tuple(self.sizes.values())
        row_bytes = self.width * self.precision.itemsize
        most_rows = budget.task_bytes / (FILL_COPIES * row_bytes)
        wanted_rows = min(self.block_cells / self.width, tuning().block_rows, most_rows)

        least = tuple(min(n, self.least_block.get(dim, 1)) for dim, n in self.sizes.items())
        if math.prod(least) > most_rows:
            raise budget.refusal("The smallest block", math.prod(least) * FILL_COPIES * row_bytes)

        aligned, units = [1] * len(dims), units or {}
        variables = [part.variable for part in self.parts] if units else []
        for variable, (axis, dim) in itertools.product(variables, enumerate(dims)):
            unit = units[variable.name][variable.dims.index(dim)]
            aligned[axis] = min(math.lcm(aligned[axis], unit), shape[axis])
        aligned = [min(x + -x % unit, n) for x, unit, n in zip(least, aligned, shape, strict=True)]

        fits = math.prod(aligned) <= most_rows
        steps = grow(shape, aligned if fits else least, wanted_rows)
        cut = {dim: step for dim, step, n in zip(dims, steps, shape, strict=True) if step < n}
        staged = {
            v.name: _staged_chunks(v, units[v.name], cut, budget) for v in variables if not fits
        }
        return Plan(dims, ChunkGrid(shape, steps), math.prod(steps) * row_bytes, staged or None)

    def blocks(self, plan: Plan, arrays: Arrays) -> Blocks:
        free_dims = tuple(dim for dim in self.sizes if dim != self.time_dim)
        return replace(super().blocks(plan, arrays), free_dims=free_dims)

    def sample_size(self, settings: Settings, room: Callable[[int], float]) -> int:
        """In rows. The default shrinks to what a worker can train on, and a chosen size is kept."""
        most, each = room(self.width), self.sampled_row_bytes
        if most < 2 * each:
            raise InputError(
                f"A worker has too little memory to train {settings.method} on these rows. "
                "Raise --memory-limit to 2GB, or use --method mean."
            )
        if (rows := (settings.sample_size or int(min(SAMPLE_BYTES, most))) // each) < 2:
            raise InputError(f"--sample-size must hold two rows at least, of {each:,} bytes each.")
        rows = min(rows, settings.abilities.training_rows)
        if (size := min(rows, self.row_count) * each) > most:
            raise InputError(
                f"A training sample of {format_bytes(size)} is more than a worker can train on. "
                f"Lower --sample-size to {format_bytes(int(most))}, or raise --memory-limit."
            )
        return rows

    def scan(self, group: PlannedGroup, sample_size: int) -> Later[ColumnStats]:
        quota = Quota(sample_size, group.settings.seed)
        columns = self.width + MAX_CATEGORIES * int(self.categorical.sum())
        task = Pass(
            "survey",
            group.number,
            group.blocks,
            Ready(partial(ColumnStats.of, self)),
            hint=lambda total: total.reservoir.quota if total else quota,
            result_columns=None if sample_size else columns,
        )
        return group.executor.reduce(task)

    def sample(
        self, group: PlannedGroup, scan: Later[ColumnStats], fit: Fit, size: int
    ) -> Later[Sample]:
        return scan.then(methodcaller("sample"))

    def train(self, fit: Fit, settings: Settings, sample: Sample, training: Training) -> Fit:
        return train_rows(fit, settings.abilities, sample, training, settings.search)

    def context(self, group: PlannedGroup, fit: Fit) -> tuple[Blocks, Later[MakeImputer]]:
        return group.blocks, Ready(RowImputer)

    def reasons_to_leave(self, rows: Rows, unseen: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        """`unseen` marks the columns that the fit never observed."""
        yield UNUSED, ~self.used
        if rows.kept is not None:
            yield KEPT, rows.kept
        yield "in discarded rows", rows.discarded[:, None]
        yield NEVER_OBSERVED, unseen
        if self.keeps_empty_rows:
            empty = (rows.gaps | ~self.used).all(axis=1, keepdims=True)
            yield EMPTY_ROWS, empty
        if self.keeps_empty_places:
            yield EMPTY_PLACES, self._empty_places(rows)

    def _empty_places(self, rows: Rows) -> np.ndarray:
        """(n, d) the cells of variables that are never observed at their row's place."""
        blank = np.zeros(rows.gaps.shape, bool)
        for part in self.parts:
            never = np.reshape(rows.gaps[:, part.span].all(axis=1), [*rows.sizes.values()])
            if self.time_dim is not None:
                always = never.all(axis=part.sample_dims.index(self.time_dim), keepdims=True)
                never = np.broadcast_to(always, never.shape)
            blank[:, part.span] = never.reshape(-1, 1)
        return blank


class RowImputer(BlockImputer):
    layout: RowLayout

    def reasons_to_leave(self, rows: Rows) -> Iterator[tuple[str, np.ndarray]]:
        return self.layout.reasons_to_leave(rows, self.fit.statistics.count == 0)

    def estimate(self, rows: Rows, todo: np.ndarray) -> Estimated:
        fit = self.fit
        if not (fit.is_trained and todo.any()):
            return Estimated(fit.mean_fills, fit.mean_std)
        wanted = np.asarray(todo.any(axis=1))
        predictor = self.fitted.predictor(
            Fit.load, partial(trial.on_rows, fit, rows.values, wanted)
        )
        if self.layout.uncertainty:
            assert isinstance(predictor, StdPredictor)  # Settings refuses the other methods
            values, std = fit.estimate_with_std(predictor, rows.values, wanted)
            return Estimated(values, std, self.fitted.device, is_merged=True)
        values = fit.estimate(predictor, rows.values, wanted)
        return Estimated(values, None, self.fitted.device, is_merged=True)

    def standard(self, part: Part) -> tuple[np.ndarray, np.ndarray]:
        known, span = self.fit.statistics, part.span
        scaled = (self.layout.used & ~self.layout.categorical)[span]
        centre = np.where(scaled, known.mean[span], 0)
        return centre, np.where(scaled & (known.std[span] > 0), known.std[span], 1)


def _fit_rows(layout: Layout, source: Source, settings: Settings) -> range | Mask | None:
    if (chosen := settings.fit_range) is None:
        return fitting_mask(settings.fit_rows, source, "--fit-rows", layout.sizes)
    if rows := range(layout.row_count)[chosen]:
        return rows
    raise InputError(
        f"--fit-rows {settings.fit_rows} selects no rows. "
        f"Choose a range within 0:{layout.row_count}."
    )


def _staged_chunks(variable: Variable, unit: Shape, steps: dict[str, int], budget: Budget) -> Shape:
    """Chunks where the regions of a copy and the blocks cross: each is whole chunks."""
    written = tuple(steps.get(dim, length) for dim, length in zip(variable.dims, unit, strict=True))
    tile = plan_copy(variable, unit, written, budget).chunks
    return tuple(steps.get(dim, length) for dim, length in zip(variable.dims, tile, strict=True))


def train_rows(fit: Fit, method: Method, sample: Sample, training: Training, search: str) -> Fit:
    schema, own = fit.schema, training.own
    coded = replace(sample, rows=fit.to_codes(sample.rows))
    rows, holdout = hold_out(coded, schema, training.seed)
    if own:  # it gives angles as they are
        weights = method.train(rows, holdout, schema, training)
    else:
        expanded = replace(holdout, truth=fit.expand(holdout.truth))
        weights = method.train(fit.expand(rows), expanded, circular.expand_schema(schema), training)
    fit = replace(fit, method=method.name, weights=weights, training_rows=len(rows))
    predictor = fit.load(Loading(training.device, search, own and own.decoder))
    validation = score(predictor, rows, holdout, schema)
    if isinstance(predictor, StdPredictor):
        factors, coverage = calibrate(predictor, rows, holdout, schema)
        weights = replace(weights, tensors=weights.tensors | {STD_FACTORS: factors})
        validation = validation and replace(validation, coverage=coverage)
    return replace(fit, weights=weights, validation=validation)
