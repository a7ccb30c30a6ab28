"""The pipeline on data that the caller holds, in memory or lazily."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from operator import getitem
from typing import Any, NamedTuple

import dask
import numpy as np

from filler_dist.blocks.executor import Executor
from filler_dist.display.progress import Reporter
from filler_dist.encoding.conditions import tested_names
from filler_dist.encoding.times import forms
from filler_dist.errors import InputError
from filler_dist.executors.lazy import Lazy, Partitions
from filler_dist.executors.serial import Uncopied
from filler_dist.io.containers import dispatch, frames, labelled
from filler_dist.io.containers.assembly import Assembly, Extras
from filler_dist.io.containers.base import Frame, FrameSchema
from filler_dist.io.containers.partitions import PartitionedFrame, map_in_order
from filler_dist.io.selecting import selected
from filler_dist.jobs.prepared import NoArrays, PreparedFill, ValuesNeeded
from filler_dist.layouts.arrange import arrange
from filler_dist.methods.nn.devices import device_label
from filler_dist.model.model import Model
from filler_dist.outputs import check_names_are_free
from filler_dist.outputs.extras import Discarded, Missing
from filler_dist.pipeline import Workload
from filler_dist.pipeline.blanking import with_blanks
from filler_dist.pipeline.fill import FillResult
from filler_dist.pipeline.flags import with_flags
from filler_dist.results.remaining import Remaining, gaps_left, is_set_aside
from filler_dist.settings import Settings
from filler_dist.source import UNNAMED, Source
from filler_dist.tuning import Tuning, tuning

# A schema includes the number of rows. Each of its columns takes about 5 kB.
CACHED_SCHEMAS, CACHED_COLUMNS = 64, 2**14


def open_object(data: Any, settings: Settings, reporter: Reporter) -> Workload:
    """For a fit. `data` is as `validated` gives it."""
    run: Executor = Lazy(reporter)
    if dispatch.is_eager_frame(data):
        source, _ = frames.profiled(frame := dispatch.to_pandas(data), [frame])
    elif dispatch.is_frame(data):
        source, lengths = frames.profiled(data, pieces := data.to_delayed())
        run = Partitions(reporter, pieces, lengths)
    else:
        source = labelled.as_source(labelled.as_dataset(data), settings.categorical)
    source = with_flags(selected(source, settings.sel), settings, run.map)
    source = with_blanks(source, settings, None)
    return Workload.plan(source, arrange(source, settings), settings, run)


class Transformed(NamedTuple):
    filled: Any  # in the type of the input, with any extras that it has room for
    std: Any
    remaining: Remaining
    copied_with_gaps: tuple[str, ...] = ()  # a frame's columns that the model does not fill


class _ArraySchema(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype

    def source(self, arrays: Any) -> Source:
        blank = np.broadcast_to(np.zeros((), self.dtype), self.shape)
        return replace(labelled.as_source(labelled.as_dataset(blank), ()), arrays=arrays)


class Transformer:
    """Fills data with one model, and remembers how it laid out the latest schemas."""

    def __init__(self, model: Model) -> None:
        self.model, self.is_text = model, model.text_columns
        # The process keeps few predictors, and a service may have many models.
        self._resident = replace(model, predictors={})
        size = min(CACHED_SCHEMAS, max(2, CACHED_COLUMNS // len(self.is_text)))
        self._prepared = lru_cache(size)(partial(_prepare, model, self._resident))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.model,)

    def transform(self, data: Any, settings: Settings, extras: Extras) -> Transformed:
        """`data` is as `validated` gives it."""
        if dispatch.is_eager_frame(data):
            return self._frame(dispatch.as_frame(data), settings, extras)
        if dispatch.is_frame(data):
            return self._dask_frame(data, settings, extras)
        if isinstance(data, np.ndarray):
            prepared, result = self._run_array(data, settings, extras)
            filled, std = labelled.restore_array(result.arrays, extras.std)
        else:
            source = labelled.as_source(labelled.as_dataset(data), ())
            source = with_blanks(source, settings, self.model)
            prepared = PreparedFill.of(self.model, settings, extras, source)
            if dask.is_dask_collection(data):
                prepared.check_draws()
            filled, std = _labelled(data, prepared, result := prepared.run(source))
        if extras.indicators:
            gaps = result.arrays[Missing.suffix, UNNAMED][:, [*map(int, extras.indicators)]]
            filled = np.concatenate([filled, gaps.astype(filled.dtype)], axis=1)
        return Transformed(filled, std, _remaining(prepared, result.counts))

    def by_position(self, data: Any, settings: Settings, extras: Extras) -> Transformed:
        """A frame in memory, for a model of an array."""
        frame = dispatch.as_frame(data)
        names = frame.names
        try:
            matrix = np.array([frame.values(name, np.dtype(float)) for name in names]).T
        except (TypeError, ValueError) as error:
            raise InputError(f"The model is for an array of numbers: {error}.") from error
        prepared, result = self._run_array(matrix, settings, extras)
        arrays = {
            (suffix, name): column
            for (suffix, _), array in result.arrays.items()
            if array.ndim == 2
            for name, column in zip(names, array.T, strict=True)
        }
        whole, marked = prepared.assembly, extras.indicators or ()
        assembly = Assembly(
            dict.fromkeys(names if whole.filled else (), False),
            names if whole.scaled else (),
            names if whole.with_std else (),
            replace(extras, indicators=tuple(names[int(place)] for place in marked)),
        )
        return Transformed(*assembly(frame, arrays), _remaining(prepared, result.counts))

    def _run_array(
        self, array: np.ndarray, settings: Settings, extras: Extras
    ) -> tuple[PreparedFill, FillResult]:
        schema, arrays = _ArraySchema(array.shape, array.dtype), {UNNAMED: array}
        if settings.missing_where:
            arrays = with_blanks(schema.source(arrays), settings, self.model).arrays
            schema = _ArraySchema(array.shape, arrays[UNNAMED].dtype)
        prepared = self._prepared(settings, extras, tuning(), schema)
        if isinstance(prepared, str):
            prepared = PreparedFill.of(self.model, settings, extras, schema.source(arrays))
        return prepared, prepared.run_in_memory(arrays)

    def _prepare_frame(self, frame: Frame, settings: Settings, extras: Extras) -> PreparedFill:
        schema = frame.schema(self.is_text, has_markers=bool(settings.missing))
        while isinstance(found := self._prepared(settings, extras, tuning(), schema), str):
            known = schema.types[schema.names.index(found)]
            assert known.time_form is None  # a layout looks at values for nothing else
            cells = frame.values(found, known.dtype)[: forms.EXAMPLES]
            schema = schema.with_time_form(found, forms.form_of(cells))
        return found

    def _frame(self, frame: Frame, settings: Settings, extras: Extras) -> Transformed:
        prepared = self._prepare_frame(frame, settings, extras)
        if not len(frame):
            empty = {x.key: np.empty(0, x.variable.dtype) for x in prepared.outputs}
            return Transformed(*prepared.assembly(frame, empty), {})
        values = frame.arrays(prepared.source.variables.values())
        arrays, counts = prepared.run_in_memory(values, Uncopied)
        tested = tested_names(prepared.source, settings.keep_missing, None)
        copied = (x for x in prepared.arrangement.copied if x in frame.places and x not in tested)
        gappy = tuple(x for x in copied if not is_set_aside(x, settings) and frame.gaps(x).any())
        return Transformed(*prepared.assembly(frame, arrays), _remaining(prepared, counts), gappy)

    def _dask_frame(self, data: Any, settings: Settings, extras: Extras) -> Transformed:
        # Filling no rows checks the columns now, and gives the results' types.
        fill_piece = _PieceFill(self, settings, extras)
        metas = fill_piece(data._meta)
        prepared = self._prepare_frame(frames.PandasFrame(data._meta), settings, extras)
        prepared.check_draws()
        if prepared.reads_neighbours:
            results = self._across_partitions(data, settings, extras, metas)
        elif extras.draw is not None:  # a row's draw goes by its place in the whole frame
            results = map_in_order(data, fill_piece, metas)
        else:
            shared = dask.delayed(fill_piece, traverse=False)
            both = data.map_partitions(_apply, shared, meta=metas[0], enforce_metadata=False)
            results = [both.map_partitions(getitem, n, meta=x) for n, x in enumerate(metas)]
        return Transformed(results[0], results[1] if extras.std else None, _remaining(prepared, {}))

    def _across_partitions(
        self, data: Any, settings: Settings, extras: Extras, metas: tuple[Any, ...]
    ) -> list[Any]:
        """A row's neighbours may lie in any partition, so the columns are filled as Dask arrays."""
        partitions = PartitionedFrame.of(data)
        if not sum(partitions.lengths):
            return [data.map_partitions(lambda _, x=x: x, meta=x) for x in metas]
        source = partitions.as_source(frames.for_model(data._meta, self.is_text))
        prepared = PreparedFill.of(self.model, settings, extras, source)
        return partitions.restore(prepared.assembly, prepared.run(source).arrays, metas)


@dataclass(frozen=True)
class _PieceFill:
    """Gives a partition filled and, if they are wanted, its standard deviations."""

    transformer: Transformer
    settings: Settings
    extras: Extras

    def __call__(self, piece: Any, first_row: int = 0) -> tuple[Any, ...]:
        extras = replace(self.extras, first_row=first_row)
        filled, std, *_ = self.transformer.transform(piece, self.settings, extras)
        return (filled, std) if self.extras.std else (filled,)


def _apply(piece: Any, fill_piece: _PieceFill) -> tuple[Any, ...]:
    return fill_piece(piece)


def _prepare(
    model: Model,
    resident: Model,
    settings: Settings,
    extras: Extras,
    _: Tuning,
    schema: FrameSchema | _ArraySchema,
) -> PreparedFill | str:
    """Or the name of a column whose values must be seen first."""
    model = resident if device_label(settings.model_device) == "cpu" else model  # a GPU is small
    try:
        return PreparedFill.of(model, settings, extras, schema.source(NoArrays()))
    except ValuesNeeded as needed:
        return needed.name


def _labelled(data: Any, prepared: PreparedFill, result: FillResult) -> tuple[Any, Any]:
    outputs, arrays = prepared.outputs, result.arrays
    # The other outputs do not come back among the data, so they take none of its names.
    check_names_are_free(prepared.source, (x for x in outputs if isinstance(x, Discarded)))
    filled, extras = labelled.restore(data, outputs, arrays), prepared.extras
    if not prepared.settings.uncertainty:
        return filled, None
    std = labelled.restore_std(data, outputs, arrays)
    return labelled.with_std(filled, std) if extras.std_columns else filled, std


def _remaining(prepared: PreparedFill, counts: Mapping[int, Any]) -> Remaining:
    return gaps_left(prepared.arrangement.layouts, counts, prepared.model, prepared.settings)
