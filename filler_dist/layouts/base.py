"""The interface of a layout, and what all share: a block's variables as rows of features."""

import math
from abc import ABC, abstractmethod
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import compress
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from filler_dist.blocks.executor import Executor
from filler_dist.blocks.passes import Block, Blocks, Later
from filler_dist.blocks.plan import Budget, Plan, Shape
from filler_dist.encoding.categorical import Encoding
from filler_dist.encoding.columns import Columns
from filler_dist.encoding.conditions import Condition
from filler_dist.encoding.conventions import is_time_name
from filler_dist.encoding.directions import Directions
from filler_dist.encoding.masks import Mask
from filler_dist.encoding.times import Clock
from filler_dist.layouts.groups import VariableGroup
from filler_dist.layouts.past import Growth, Past
from filler_dist.layouts.stacks import STACKED_ROWS, Stacking
from filler_dist.methods.base import Field, Training
from filler_dist.model.fit import Fit
from filler_dist.settings import Settings
from filler_dist.source import Arrays, Region, Source, Values, Variable
from filler_dist.stats.kernels import LONG_COLUMN

if TYPE_CHECKING:
    from filler_dist.layouts.imputer import MakeImputer
    from filler_dist.layouts.planned import PlannedGroup
    from filler_dist.layouts.scan import ColumnStats


@dataclass(frozen=True)
class Part:
    """One variable's place in the rows."""

    variable: Variable
    columns: Columns
    encoding: Encoding
    sample_dims: tuple[str, ...]
    span: slice
    order: np.ndarray | None = None  # puts the stored columns in a model's order
    keep: Condition | None = None  # cells that are never filled
    written_as: Encoding | None = None  # of values that are decoded already, their file's

    @cached_property
    def _axes(self) -> list[int]:
        dims = self.variable.dims
        rows = [dims.index(dim) for dim in self.sample_dims]
        return rows + [axis for axis in range(len(dims)) if axis not in rows]

    def flatten(self, values: np.ndarray) -> np.ndarray:
        matrix = values.transpose(self._axes).reshape(-1, self.columns.size)
        return matrix if self.order is None else matrix[:, self.order]

    def unflatten(self, matrix: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        if self.order is not None:
            matrix = matrix[:, np.argsort(self.order)]
        if len(axes := self._axes) == 1:
            return matrix.reshape(shape)
        return matrix.reshape([shape[axis] for axis in axes]).transpose(np.argsort(axes))


class Rows(NamedTuple):
    """A block as rows. The arrays may share memory with the block, so none is changed in place."""

    stored: Values  # each part's matrix
    values: np.ndarray  # (n, d) physical values; NaN in gaps and in columns that are not used
    gaps: np.ndarray  # (n, d)
    kept: np.ndarray | None  # (n, d) cells under --keep-missing
    discarded: np.ndarray  # (n,)
    sizes: dict[str, int]  # the block's extent along each sample dimension


def titles_of(parts: Sequence[Part], columns: Iterable[int]) -> list[str]:
    starts = [part.span.start for part in parts]
    places = ((parts[bisect(starts, c) - 1], c) for c in columns)
    return [part.columns.title(column - part.span.start) for part, column in places]


@dataclass(frozen=True)
class Layout(ABC):
    """How a group of variables is cut into blocks, scanned, learned from and estimated."""

    kind: ClassVar[str]  # stored in a model
    rescans: ClassVar[bool] = False  # fills rest on each input's own statistics, kept in scratch
    reads_neighbours: ClassVar[bool] = False  # a fill needs other rows than its own

    parts: tuple[Part, ...]
    used: np.ndarray  # (d,) false for a label and for ignored columns
    categorical: np.ndarray  # (d,)
    is_table: bool = False
    label: Part | None = None
    label_columns: np.ndarray | None = None  # which of the label's columns count
    max_missing: float | None = None
    fit_rows: range | Mask | None = None
    keeps_empty_rows: bool = False
    # With several sample dimensions, a variable stays missing wherever it is never observed.
    keeps_empty_places: bool = False
    time_dim: str | None = None  # the sample dimension that "never" runs along
    standardize: bool = False
    uncertainty: bool = False
    marks_gaps: bool = False  # all of them, beside those that are filled
    fills_empty_rows: bool = False  # the user has asked for that
    is_screened: bool = False  # its values were screened before, so nothing in them is doubted
    directions: Directions = field(default_factory=Directions)
    discarded_name: str = "discarded"
    finding: dict[str, Any] | None = None  # of the survey, for a model and a summary to keep
    first_row: int = 0  # of a partition that is filled on its own, its place in the whole

    @classmethod
    @abstractmethod
    def choose(cls, group: VariableGroup, source: Source, settings: Settings) -> Iterator["Choice"]:
        """Those of a group's variables that this layout takes for a fit."""

    @classmethod
    @abstractmethod
    def match(cls, fit: Fit, source: Source, settings: Settings) -> "Choice | None":
        """An input's variables for a fit that was made with this layout, if it has them."""

    @abstractmethod
    def plan(self, units: Mapping[str, Shape] | None, budget: Budget) -> Plan:
        """Blocks of whole storage units of every filled variable, so each unit has one writer."""

    @abstractmethod
    def sample_size(self, settings: Settings, room: Callable[[int], float]) -> int:
        """Of the training sample, in any unit. `room` is `Executor.sample_room`."""

    @abstractmethod
    def scan(self, group: "PlannedGroup", sample_size: int) -> "Later[ColumnStats]":
        """The statistics of the whole group."""

    @abstractmethod
    def sample(
        self, group: "PlannedGroup", scan: "Later[ColumnStats]", fit: Fit, size: int
    ) -> Later[Any]:
        """What `train` learns from."""

    @abstractmethod
    def train(self, fit: Fit, settings: Settings, sample: Any, training: Training) -> Fit:
        """With the settings' method, from the fit that holds only statistics."""

    @abstractmethod
    def context(self, group: "PlannedGroup", fit: Fit) -> tuple[Blocks, Later["MakeImputer"]]:
        """What a fill reads, halos included, and what estimates each block."""

    def remember(self, group: "PlannedGroup", fit: Fit) -> Past | None:
        """After a fill: what it knew of the whole record, for a later one to go on from."""
        return None

    def refill_start(self, group: "PlannedGroup", fit: Fit, growth: Growth) -> int:
        """From where along the dimension that grew the fills are written, or written again."""
        return 0

    def clock(self, dim: str, source: Source, settings: Settings) -> Clock | None:
        """What gives each position along a dimension a time of its own."""
        return None

    def scaling(self, group: "PlannedGroup", fit: Fit) -> tuple[Blocks, Later["MakeImputer"]]:
        """As `context`, for an imputer that is asked for nothing but `standard`."""
        return self.context(group, fit)

    def borrow(self, group: "PlannedGroup", fit: Fit, past: Past) -> Past | None:
        """The `past` of the output that a model came from, if this input needs it."""
        return None

    def why_alone(self, group: "PlannedGroup", has_model: bool, past: Past | None) -> str | None:
        """Of a single step that could get no fill, what it needs. It did not `borrow` this past."""
        return None

    @property
    def has_images(self) -> bool:
        return any(Field(x.columns.name, x.columns.shape).is_spatial for x in self.parts)

    @property
    def can_draw(self) -> bool:
        """Whether `train_draws` and its imputer can give completions of this data."""
        return False

    def train_draws(self, fit: Fit, settings: Settings, sample: Any, training: Training) -> Fit:
        """The fit that `train` gave from this sample, with what draws need among its weights."""
        raise NotImplementedError

    @property
    def needs_survey(self) -> bool:
        """Whether only the values can tell if, and how, this layout suits."""
        return False

    def survey(self, source: Source, settings: Settings, executor: Executor) -> dict[str, Any]:
        """JSON values, with which the layouts then `choose` again."""
        raise NotImplementedError

    def can_learn(self, found: "ColumnStats", has_decoder: bool) -> bool:
        return found.can_learn(has_decoder)

    @property
    def may_be_one_hot(self) -> np.ndarray:
        """(d,) the columns in which the scan looks for one-hot groups."""
        return np.zeros(self.width, bool)

    @property
    def codes(self) -> list[int]:
        """The columns that are taken for categories by their names."""
        return [part.span.start for part in self.parts if part.columns.is_code]

    def with_covariates(self, values: np.ndarray, stored: Values, chosen: np.ndarray) -> np.ndarray:
        """The `values` of a block's `chosen` rows, as a sample holds them."""
        return values

    def blocks(self, plan: Plan, arrays: Arrays) -> Blocks:
        return Blocks(plan, self.inputs, arrays, partial(Block.at, self.sizes))

    @classmethod
    def tile_side(cls, fit: Fit) -> int | None:
        return None

    def describe(self) -> dict[str, Any] | None:
        """A summary's `tiles`."""
        return None

    @property
    def record_count(self) -> int:
        """What a summary calls rows."""
        return self.row_count

    @property
    def pooled_dims(self) -> tuple[str, ...]:
        """The dimensions that a mean is taken along."""
        return tuple(self.sizes)

    def layer_dims(self, part: Part) -> list[str]:
        """The dimensions of a variable that may hold layers."""
        return [*part.sample_dims, *part.columns.dims]

    def step_dim(self, part: Part, layer_dim: str) -> str | None:
        """The dimension that those layers then run along."""
        others = [dim for dim in (*part.sample_dims, *part.variable.dims) if dim != layer_dim]
        return next(filter(is_time_name, others), others[0])

    @cached_property
    def sizes(self) -> dict[str, int]:
        lead = self.parts[0]
        return {dim: lead.variable.sizes[dim] for dim in lead.sample_dims}

    @property
    def row_count(self) -> int:
        return math.prod(self.sizes.values())

    @property
    def width(self) -> int:
        return len(self.used)

    @cached_property
    def precision(self) -> np.dtype:
        # A z-score is exactly zero only if the mean reaches it unrounded.
        least = np.float64 if self.standardize else np.float32
        return np.result_type(least, *{part.encoding.precision for part in self.parts})

    @property
    def sampled_row_bytes(self) -> int:
        """What one row takes of a sample's budget, with its key and number."""
        return self.width * self.precision.itemsize + 16

    @property
    def discards(self) -> bool:
        return self.label is not None or self.max_missing is not None

    @cached_property
    def inputs(self) -> list[Variable]:
        """Every variable that a block needs."""
        readers = [*self.parts, self.label, self.fit_rows]
        found = [reader.variable for reader in readers if isinstance(reader, Part | Mask)]
        found += (v for part in self.parts if part.keep for v in part.keep.variables)
        return list({variable.name: variable for variable in found}.values())

    @cached_property
    def stacking(self) -> Stacking:
        return Stacking.of(self.parts)

    def stacking_for(self, rows: int) -> Stacking:
        """How the values of a block with this many rows are best decoded and encoded."""
        return self.stacking if rows <= STACKED_ROWS else Stacking((), self.parts)

    def is_scaled(self, part: Part) -> bool:
        """Whether a variable is written as z-scores."""
        is_fixed = part.variable.names_folders
        return self.standardize and not (is_fixed or self.categorical[part.span].all())

    def titles(self, columns: Iterable[int]) -> list[str]:
        return titles_of(self.parts, columns)

    def names(self, chosen: np.ndarray) -> list[str]:
        """Name a mask of columns briefly: a variable stands for all of its own."""
        names = []
        starts = [part.span.start for part in self.parts]
        for part in compress(self.parts, np.logical_or.reduceat(chosen, starts)):
            columns, own = part.columns, chosen[part.span]
            is_labelled = len(columns.shape) == 1 and columns.labels[0] and columns.size <= 256
            if own.all() and not is_labelled:
                names.append(columns.name)
            elif own.sum() > 256:
                names.append(f"{columns.name} ({own.sum():,} of {columns.size:,} columns)")
            else:
                names += map(columns.title, np.flatnonzero(own).tolist())
        return names

    def positions(self, region: Region) -> np.ndarray:
        """The numbers of a region's rows in the whole data."""
        sizes = self.sizes
        axes = [np.arange(*region.get(dim, slice(None)).indices(n)) for dim, n in sizes.items()]
        return np.ravel_multi_index(np.ix_(*axes), tuple(sizes.values())).ravel() + self.first_row

    def to_rows(self, values: Values) -> Rows:
        lead = self.parts[0].variable
        extent = dict(zip(lead.dims, values[lead.name].shape, strict=True))
        sizes = {dim: extent[dim] for dim in self.sizes}
        stacking, precision = self.stacking_for(math.prod(sizes.values())), self.precision
        matrices: Values = {}
        pairs = []
        for stack in stacking.stacks:
            matrix = stack.matrix(values)
            matrices.update(zip(stack.names, matrix.T[:, :, None], strict=True))
            pairs.append(stack.like.encoding.decode(matrix, precision))
        for part in stacking.others:
            matrix = matrices[part.variable.name] = part.flatten(values[part.variable.name])
            pairs.append(part.encoding.decode(matrix, precision))
        decoded, gaps = (_join(each) for each in zip(*pairs, strict=True))
        if stacking.order is not None:
            decoded, gaps = decoded[:, stacking.order], gaps[:, stacking.order]
        if not self.used.all():
            decoded = np.where(self.used, decoded, np.nan)
        kept = self._kept(values)
        return Rows(matrices, decoded, gaps, kept, self._discarded(values, gaps, kept), sizes)

    def may_fit(self, values: Values, rows: Rows, positions: np.ndarray) -> np.ndarray:
        """Which rows statistics and training may see."""
        allowed = ~rows.discarded
        if isinstance(self.fit_rows, range):
            allowed &= (self.fit_rows.start <= positions) & (positions < self.fit_rows.stop)
        elif self.fit_rows is not None:
            allowed &= self.fit_rows.spread(values, rows.sizes).ravel()
        return allowed

    @cached_property
    def _keeps(self) -> bool:
        return any(part.keep for part in self.parts)

    def _kept(self, values: Values) -> np.ndarray | None:
        if not self._keeps:
            return None
        matrices = []
        for part in self.parts:
            sizes = dict(zip(part.variable.dims, values[part.variable.name].shape, strict=True))
            none = np.zeros([*sizes.values()], bool)
            matrices.append(part.flatten(part.keep.spread(values, sizes) if part.keep else none))
        return _join(matrices)

    def _discarded(self, values: Values, gaps: np.ndarray, kept: np.ndarray | None) -> np.ndarray:
        discarded = np.zeros(len(gaps), bool)
        if self.max_missing is not None:
            counted = self.used if kept is None else self.used & ~kept
            share = (gaps & counted).sum(axis=1) / np.maximum(counted.sum(axis=-1), 1)
            discarded |= share > self.max_missing
        if label := self.label:
            matrix = label.flatten(values[label.variable.name])
            _, absent = label.encoding.decode(matrix, label.encoding.precision)
            discarded |= absent[:, self.label_columns].any(axis=1)
        return discarded


class Choice(NamedTuple):
    variables: VariableGroup
    make: Callable[..., Layout]  # from the fields that all layouts have
    keys: Mapping[str, str] = {}  # variables that it reads, and does not fill, with their roles


def _join(matrices: "list[np.ndarray] | tuple[np.ndarray, ...]") -> np.ndarray:
    """The long columns of a table stay in one piece each, as they are read and written."""
    if len(matrices) == 1:
        return matrices[0]
    if len(matrices[0]) >= LONG_COLUMN and all(matrix.shape[1] == 1 for matrix in matrices):
        return np.concatenate([matrix.T for matrix in matrices]).T
    return np.concatenate(matrices, axis=1)
