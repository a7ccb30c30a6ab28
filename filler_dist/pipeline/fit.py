"""Scan and fit: from each group's statistics, by a sample, to a model."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from filler_dist.blocks.passes import Later
from filler_dist.encoding.numeric import NumericEncoding
from filler_dist.encoding.roles import FEW_LEVELS, MAX_CATEGORIES
from filler_dist.layouts.base import Layout
from filler_dist.layouts.planned import PlannedGroup
from filler_dist.layouts.scan import ColumnStats
from filler_dist.layouts.training import check_can_lend
from filler_dist.methods.base import OwnDecoder, Progress, Training
from filler_dist.methods.nn.devices import device_label, kind_of, resolve_device
from filler_dist.methods.nn.spinning import sharing_cores
from filler_dist.methods.validation.holdout import TABLE_WIDTH
from filler_dist.model.fit import Fit
from filler_dist.model.model import Model
from filler_dist.pipeline import Workload
from filler_dist.settings import Settings
from filler_dist.stats.level_counts import LevelCounts
from filler_dist.stats.support import Support

MOST_SKIPS = 12


def scan(group: PlannedGroup, sample_size: int = 0) -> Later[ColumnStats]:
    found = group.layout.scan(group, sample_size)
    group.intact = frozenset(found.then(attrgetter("intact")).result().tolist())
    return found


def fit_model(
    work: Workload,
    trains: bool = True,
    only_for_gaps: bool = False,
    own: OwnDecoder | None = None,
    will_grow: bool = False,
) -> Model:
    """Unless it `trains`, it has only statistics.

    With `only_for_gaps`, so has data without any, unless it `will_grow`.
    """
    learns = trains and work.settings.abilities.learns

    def fit(group: PlannedGroup) -> Model:
        return Model(work.settings, (_fit(group, learns, only_for_gaps, own, will_grow),))

    fits = (work.executor.keep(group.number, partial(fit, group)).fits[0] for group in work.groups)
    return Model(work.settings, tuple(fits), work.source.table_columns, own and own.decoder)


def _fit(
    group: PlannedGroup, learns: bool, only_for_gaps: bool, own: OwnDecoder | None, will_grow: bool
) -> Fit:
    layout, settings, executor = group.layout, group.settings, group.executor
    if settings.donors:
        check_can_lend(layout)
    choose = partial(layout.sample_size, settings, executor.sample_room)
    size = executor.decide(f"sample-{group.number}", choose) if learns else 0
    found = scan(group, size)
    start = found.then(partial(_start, layout, settings, learns, bool(own))).result()
    if not settings.abilities.learns:
        return replace(start.fit, method=settings.method)
    # A model that is kept may be asked for draws later, and must not hold rows unasked.
    is_kept = not only_for_gaps
    donors = (layout.is_table and not is_kept) if settings.donors is None else settings.donors
    draws = is_kept if settings.draws is None else bool(settings.draws)
    draws = draws and settings.abilities.has_draws and layout.can_draw
    wishes = Training(own=own, donors=donors and not settings.draws, draws=draws and start.has_rows)
    is_wanted = is_kept or will_grow or start.has_work
    if not (learns and (start.can_learn or wishes.draws) and is_wanted):
        return start.fit
    sample = layout.sample(group, found, start.fit, size)
    del found  # its rows would double the client's memory for as long as the fit runs
    return executor.train(group.number, partial(_train, layout, start, settings, wishes), sample)


class _Start(NamedTuple):
    fit: Fit  # of statistics alone
    has_work: bool
    can_learn: bool
    has_rows: bool  # enough to draw from, as even a lone column may have


def _start(
    layout: Layout, settings: Settings, learns: bool, has_decoder: bool, found: ColumnStats
) -> _Start:
    found.check(layout)
    found.check_mask(layout, settings)
    fit, can_learn = fit_means(layout, found, learns), layout.can_learn(found, has_decoder)
    return _Start(fit, found.has_work(), can_learn, len(found.reservoir) > 1)


def _train(
    layout: Layout,
    start: _Start,
    settings: Settings,
    wishes: Training,
    sample: Any,
    progress: Progress,
) -> Fit:
    fit, device = start.fit, settings.model_device
    training = replace(wishes, seed=settings.seed, steps=settings.steps)
    training = replace(training, device=resolve_device(device), progress=_running_total(progress))
    with sharing_cores() if settings.abilities.uses_torch else nullcontext():
        if start.can_learn:
            kind = kind_of(device_label(device))  # not which one, as the digest covers it
            fit = replace(layout.train(fit, settings, sample, training), device=kind)
        return layout.train_draws(fit, settings, sample, training) if training.draws else fit


def _running_total(progress: Progress) -> Progress:
    """A fit may train several networks in turn, and each counts its steps from one."""
    earlier = latest = 0

    def report(done: int, total: int) -> None:
        nonlocal earlier, latest
        earlier, latest = earlier + latest * (done < latest), done
        progress(earlier + done, earlier + total)

    return report


def fit_means(layout: Layout, scan: ColumnStats, rounds: bool = False) -> Fit:
    """The fit that `mean` needs, and that every other method starts from.

    `mean` gives the mean itself. A fit that `rounds` gives only what each column can hold.
    """
    columns, known = tuple(part.columns for part in layout.parts), scan.statistics
    one_hot = scan.exclusions.groups(known, scan.rows, layout.titles)
    flags = {column for start, stop, _ in one_hot for column in range(start, stop)}
    levels = {c: x.by_frequency() for c, x in _categories(layout, scan) if c not in flags}
    fit = Fit(columns, tuple(layout.sizes), known, scan.whole & rounds, levels, layout=layout.kind)
    discrete = _discrete_columns(layout, scan) if rounds else ()
    angles, components = layout.directions.confirm(scan.components, fit.bounds)
    skips = scan.crosstab.skips(scan.gaps, layout.row_count, known.count > 0)
    return replace(
        fit,
        statistics=angles.summarise(known, components, fit.bounds),
        angles=angles,
        series=layout.finding,
        support=Support.of(pair for pair in discrete if pair[0] not in flags),
        one_hot=one_hot,
        skips=tuple(skips[:MOST_SKIPS]),
    )


def _categories(layout: Layout, scan: ColumnStats) -> Iterator[tuple[int, LevelCounts]]:
    """Numbers with a code's name stay numbers unless they repeat, and are within the limit."""
    codes = set(layout.codes)
    for column, found in scan.levels.items():
        most = min(MAX_CATEGORIES, max(found.counts.sum() / 2, FEW_LEVELS))
        if len(found.levels) and (column not in codes or len(found.levels) <= most):
            yield column, found


def _discrete_columns(layout: Layout, scan: ColumnStats) -> Iterator[tuple[int, np.ndarray]]:
    """The sampled cells of a table's columns, and of integers that are no image or long row."""
    sample = cache(scan.sample)  # its pieces depend on the blocks, and it does not
    for part in layout.parts if len(scan.reservoir) else ():
        rule, shape = part.written_as or part.encoding, part.columns.shape
        if not isinstance(rule, NumericEncoding) or rule.is_packed:
            continue
        is_codes = rule.dtype.kind in "iu" and len(shape) < 2 and layout.width <= TABLE_WIDTH
        for column in range(part.span.start, part.span.stop) if is_codes or not shape else ():
            if not layout.categorical[column]:
                cells = sample().rows[:, column]
                yield column, cells.astype(rule.dtype if rule.dtype.kind == "f" else np.float64)
