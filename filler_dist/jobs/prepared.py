"""All of a fill that follows from a model and the input's schema, worked out once."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NoReturn, Self

import numpy as np

from filler_dist.blocks.passes import ArraySpec, Pass
from filler_dist.display.progress import Reporter
from filler_dist.executors.lazy import Lazy
from filler_dist.executors.serial import Serial
from filler_dist.io.containers.assembly import Assembly, Extras
from filler_dist.layouts.arrange import Arrangement, arrange_like
from filler_dist.model.model import Model
from filler_dist.outputs import outputs_of
from filler_dist.outputs.base import OutputVar
from filler_dist.pipeline import Workload
from filler_dist.pipeline.draws import check_layouts_draw, no_draws
from filler_dist.pipeline.fill import FillResult, fill, fill_pass
from filler_dist.settings import Settings
from filler_dist.source import Arrays, Source

QUIET = Reporter(enabled=False)


class ValuesNeeded(Exception):
    """The layout depends on more than the schema: on how this column spells a time."""

    def __init__(self, name: str) -> None:
        self.name = name


class NoArrays(dict[str, np.ndarray]):
    """In a source that is only a schema."""

    def __missing__(self, name: str) -> NoReturn:
        raise ValuesNeeded(name)


@dataclass(frozen=True)
class PreparedFill:
    """It holds none of the input's values, so it serves any of that schema, in any thread."""

    model: Model
    settings: Settings
    extras: Extras
    source: Source
    arrangement: Arrangement

    @classmethod
    def of(cls, model: Model, settings: Settings, extras: Extras, source: Source) -> Self:
        settings = replace(settings, uncertainty=extras.std or extras.std_columns)
        layouts, copied = arrange_like(source, settings, replace(model, settings=settings))
        if extras.draw is not None:
            check_layouts_draw(layouts.values())
        if extras.indicators:
            layouts = {number: replace(x, marks_gaps=True) for number, x in layouts.items()}
        if extras.first_row:
            layouts = {n: replace(x, first_row=extras.first_row) for n, x in layouts.items()}
        source = replace(source, arrays=dict.fromkeys(source.variables))
        return cls(model, settings, extras, source, Arrangement(layouts, copied))

    @cached_property
    def outputs(self) -> list[OutputVar]:
        return outputs_of(*self.arrangement.layouts.values())

    @cached_property
    def assembly(self) -> Assembly:
        return Assembly.of(self.outputs, self.extras)

    @cached_property
    def reads_neighbours(self) -> bool:
        return any(x.reads_neighbours or x.rescans for x in self.arrangement.layouts.values())

    def run(self, source: Source) -> FillResult:
        """On arrays of any kind. Lazy ones give a lazy result."""
        return fill(self._plan(source, Lazy(QUIET)), self.model)

    def check_draws(self) -> None:
        """For lazy data, whose gaps would only show a model that cannot draw them much later."""
        for number, layout in self.arrangement.layouts.items():
            fit = self.model.fits[number]
            if self.extras.draw is not None and fit.is_trained and not fit.can_draw:
                raise no_draws(layout, fit)

    def run_in_memory(self, arrays: Arrays, executor: type[Serial] = Serial) -> FillResult:
        if self.reads_neighbours:  # its passes depend on the values
            return self.run(replace(self.source, arrays=arrays))
        result = FillResult({}, {})
        for number, (task, specs) in self._passes.items():
            # A frame converts a column each time that it is asked.
            own = {variable.name: arrays[variable.name] for variable in task.blocks.variables}
            bound = replace(task, blocks=replace(task.blocks, arrays=own))
            written, result.counts[number] = executor(QUIET).write(bound, specs)
            result.arrays.update(written)
        return result

    @cached_property
    def _passes(self) -> dict[int, tuple[Pass, list[ArraySpec]]]:
        work = self._plan(self.source, Serial(QUIET))
        return {group.number: fill_pass(group, self.model) for group in work.groups}

    def _plan(self, source: Source, executor: Serial) -> Workload:
        work: Workload = Workload.plan(source, self.arrangement, self.settings, executor)
        return replace(work, groups=[replace(x, draw=self.extras.draw) for x in work.groups])
