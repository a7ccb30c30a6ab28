"""Rows that are filled each on its own: a table's, or images, or the steps of a small grid."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from operator import methodcaller
from typing import Any, Self

import numpy as np
from dask.utils import format_bytes

from filler_dist.blocks.passes import Blocks, Later, Pass, Ready
from filler_dist.blocks.plan import FILL_COPIES, Budget, ChunkGrid, Plan, Shape, grow, plan_copy
from filler_dist.encoding.categorical import spelling
from filler_dist.encoding.conventions import Axes
from filler_dist.encoding.masks import Mask, fitting_mask
from filler_dist.encoding.roles import MAX_CATEGORIES
from filler_dist.encoding.times import Clock, find_clocks
from filler_dist.errors import InputError
from filler_dist.layouts import groups
from filler_dist.layouts.base import Choice, Layout, Part, Rows
from filler_dist.layouts.covariates import CovariateReader
from filler_dist.layouts.groups import VariableGroup
from filler_dist.layouts.imputer import BlockImputer, Estimated, MakeImputer
from filler_dist.layouts.label import LabelReader
from filler_dist.layouts.past import Growth, Past
from filler_dist.layouts.planned import PlannedGroup
from filler_dist.layouts.scan import SAMPLE_BYTES, ColumnStats
from filler_dist.layouts.training import train_rows
from filler_dist.methods.base import StdPredictor, Training
from filler_dist.model import trial
from filler_dist.model.draws import Informants, RowDraws, train_draws
from filler_dist.model.fit import ROWS, Fit
from filler_dist.settings import Settings
from filler_dist.source import Arrays, Source, Values, Variable
from filler_dist.stats import noise
from filler_dist.stats.sampling import Quota, Sample
from filler_dist.tuning import tuning

# Why gaps stay.
UNUSED, KEPT = "in the label or an ignored column", "under --keep-missing"
NEVER_OBSERVED = "in columns that were never observed"
EMPTY_ROWS = "in rows with nothing observed (--empty-rows fill fills them)"
EMPTY_PLACES = "where their variable is never observed (--empty-rows fill fills them)"

ONE_HOT_WIDTH = 4096  # the widest rows that are searched for such groups


@dataclass(frozen=True)
class RowLayout(Layout):
    kind = ROWS

    covariates: CovariateReader = field(default_factory=CovariateReader)
    finds_one_hot: bool = False
    reads_label: bool = False  # for draws

    @classmethod
    def choose(cls, group: VariableGroup, source: Source, settings: Settings) -> Iterator[Choice]:
        reader = CovariateReader.find(source, settings, group.variables)
        yield Choice(group, partial(cls._of, source, settings, covariates=reader))

    @classmethod
    def match(cls, fit: Fit, source: Source, settings: Settings) -> Choice | None:
        if not (group := groups.match(source, settings, fit.columns, fit.sample_dims)):
            return None
        reader = CovariateReader.match(fit.covariates, source, settings, group.variables[0])
        return Choice(group, partial(cls._of, source, settings, covariates=reader))

    @classmethod
    def _of(cls, source: Source, settings: Settings, **shared: Any) -> Self:
        layout = cls(**shared)
        dims, rule = layout.sizes, settings.empty_rows
        keeps = len(dims) > 1 if rule is None else rule == "keep"
        keeps_places = keeps and len(dims) > 1
        times = Axes(layout.parts[0].variable, source).time_dims if keeps_places else ()
        # In an array, and in z-scores, a mean fill is the mean itself.
        is_plain_mean = settings.standardize or not source.is_table
        return replace(
            layout,
            finds_one_hot=settings.abilities.learns or not is_plain_mean,
            reads_label=settings.abilities.has_draws,
            keeps_empty_rows=keeps,
            keeps_empty_places=keeps_places,
            time_dim=next((dim for dim in dims if dim in times), None),
            fit_rows=_fit_rows(layout, source, settings),
        )

    @cached_property
    def inputs(self) -> list[Variable]:
        return list({v.name: v for v in (*super().inputs, *self.covariates.variables)}.values())

    @cached_property
    def may_be_one_hot(self) -> np.ndarray:
        found = np.zeros(self.width, bool)
        for part in self.parts if self.finds_one_hot and self.width <= ONE_HOT_WIDTH else ():
            levels = part.columns.categories
            is_boolean = [*map(spelling, (levels or ())[:3])] in (["false"], ["false", "true"])
            found[part.span] = len(part.columns.shape) < 2 and (levels is None or is_boolean)
        return found & self.used

    @property
    def sampled_row_bytes(self) -> int:
        added = self.covariates.width + self.label_reader.width
        return super().sampled_row_bytes + added * self.precision.itemsize

    @cached_property
    def label_reader(self) -> LabelReader:
        return LabelReader(self.label if self.reads_label else None, self.label_columns)

    def to_rows(self, values: Values) -> Rows:
        rows = super().to_rows(values)
        rows.stored.update({v.name: values[v.name] for v in self.covariates.variables})
        return rows

    def with_covariates(self, values: np.ndarray, stored: Values, chosen: np.ndarray) -> np.ndarray:
        if not (self.covariates.width or self.label_reader.width):
            return values
        index = np.flatnonzero(chosen)
        cells = self.covariates.read(stored, index), self.label_reader.read(stored, index)
        return np.hstack([values, *cells], dtype=values.dtype)

    def can_learn(self, found: ColumnStats, has_decoder: bool) -> bool:
        """Beside a date or a key, one column is enough."""
        has_covariates = self.covariates.width > 0 and found.statistics.count.sum() > 1
        return has_covariates or found.can_learn(has_decoder)

    @property
    def least_block(self) -> dict[str, int]:
        """Whether a place is ever observed shows only in a block that spans all its times."""
        return {self.time_dim: self.sizes[self.time_dim]} if self.time_dim else {}

    @cached_property
    def keys(self) -> np.ndarray:
        """(d,) the columns that name an output's folders."""
        sizes = [part.columns.size for part in self.parts]
        return np.repeat([part.variable.names_folders for part in self.parts], sizes)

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
        columns = self.width + sum(
            len(part.columns.categories or range(MAX_CATEGORIES))
            * self.categorical[part.span].sum()
            for part in self.parts
        )
        task = Pass(
            "survey",
            group.number,
            group.blocks,
            Ready(partial(ColumnStats.of, self)),
            hint=lambda total: total.reservoir.quota if total else quota,
            result_columns=None if sample_size else int(columns),
        )
        return group.executor.reduce(task)

    def sample(
        self, group: PlannedGroup, scan: Later[ColumnStats], fit: Fit, size: int
    ) -> Later[Sample]:
        return scan.then(methodcaller("sample"))

    def train(self, fit: Fit, settings: Settings, sample: Sample, training: Training) -> Fit:
        if self.label_reader.width:  # only draws may see it
            rows = sample.rows[:, : -self.label_reader.width]
            is_kept = ~np.isnan(rows).all(axis=1)
            sample = Sample(rows[is_kept], sample.positions[is_kept])
            if len(sample.rows) < 2:
                return fit
        return train_rows(
            fit, settings.abilities, sample, self.covariates, training, settings.search
        )

    @property
    def can_draw(self) -> bool:
        return not self.has_images

    def train_draws(self, fit: Fit, settings: Settings, sample: Sample, training: Training) -> Fit:
        values, cells, label = np.hsplit(
            sample.rows, np.cumsum([self.width, self.covariates.width])
        )
        used = self.covariates.select(cells, fit.covariates) if fit.covariates else None
        return train_draws(
            fit, values, Informants(used, label, self.label_reader.is_text), training
        )

    def context(self, group: PlannedGroup, fit: Fit) -> tuple[Blocks, Later[MakeImputer]]:
        return group.blocks, Ready(RowImputer)

    def scaling(self, group: PlannedGroup, fit: Fit) -> tuple[Blocks, Later[MakeImputer]]:
        return RowLayout.context(self, group, fit)

    def refill_start(self, group: PlannedGroup, fit: Fit, growth: Growth) -> int:
        return 0 if growth.dim == self.time_dim else growth.before

    def why_alone(self, group: PlannedGroup, has_model: bool, past: Past | None) -> str | None:
        if has_model or self.row_count > 1 or not self.has_images:
            return None
        return "its gaps are observed nowhere. Give more steps, or pass a --model"

    def clock(self, dim: str, source: Source, settings: Settings) -> Clock | None:
        """Only a coordinate names its rows. Any other time may be shared by chance."""
        lead = self.parts[0].variable
        if settings.time or not (own := source.coordinate(lead, dim)):
            return None
        clocks = find_clocks(source, lead, (), settings.missing)
        return next((x for x in clocks if [v.name for v in x.variables] == [own.name]), None)

    def reasons_to_leave(self, rows: Rows, unseen: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        """`unseen` marks the columns that the fit never observed."""
        yield UNUSED, ~self.used
        if rows.gaps[:, self.keys].any():
            yield "in a partition key, since the row would have to move", self.keys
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
        if not todo.any():
            return Estimated(self.fit.mean_fills, self.fit.mean_std)
        found = self._estimate(rows, todo) if self.fitted.draw is None else self._draw(rows, todo)
        return found._replace(values=self.fit.settled(found.values, rows.values))

    def _estimate(self, rows: Rows, todo: np.ndarray) -> Estimated:
        fit, cells = self.fit, None
        if not fit.is_trained:
            return Estimated(fit.mean_fills, fit.mean_std)
        rows = rows._replace(values=np.ascontiguousarray(rows.values))  # or sums would differ
        wanted = np.asarray(todo.any(axis=1))
        if fit.covariates:
            cells = self.layout.covariates.read(rows.stored, np.flatnonzero(wanted), fit.covariates)
        tried = partial(trial.on_rows, fit, rows.values, wanted)
        predictor = self.fitted.predictor(Fit.load, tried)
        if self.layout.uncertainty:
            assert isinstance(predictor, StdPredictor)  # Settings refuses the other methods
            values, std = fit.estimate_with_std(predictor, rows.values, wanted, cells)
            return Estimated(values, std, self.fitted.device, is_merged=True)
        values = fit.estimate(predictor, rows.values, wanted, cells)
        return Estimated(values, None, self.fitted.device, is_merged=True)

    def _draw(self, rows: Rows, todo: np.ndarray) -> Estimated:
        layout, fit, fitted = self.layout, self.fit, self.fitted
        assert fitted.draw is not None
        index, values = np.flatnonzero(todo.any(axis=1)), np.array(rows.values, order="C")
        cells = (
            layout.covariates.read(rows.stored, index, fit.covariates) if fit.covariates else None
        )
        stored = self.block.crop(layout.inputs, self.gathered)
        label = layout.label_reader.read(stored, index).astype(values.dtype)
        known = Informants(cells, label, layout.label_reader.is_text)
        key = noise.keys(fitted.settings.seed, fitted.number, fitted.draw)
        positions = layout.positions(self.block.region)[index]
        values[index] = RowDraws(fit)(values[index], known, positions, key)
        return Estimated(values, None, "cpu")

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
