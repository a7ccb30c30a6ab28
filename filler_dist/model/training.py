"""From a survey to a fit."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from filler_dist import methods
from filler_dist.encoding.numeric import NumericEncoding
from filler_dist.layouts.base import Layout
from filler_dist.layouts.scan import ColumnStats
from filler_dist.methods import circular
from filler_dist.methods.base import Progress, Sample, StdPredictor, Training
from filler_dist.methods.nn.devices import resolve_device
from filler_dist.methods.nn.gpus import device_label, kind_of
from filler_dist.methods.validation import calibration, scoring
from filler_dist.methods.validation.holdout import TABLE_WIDTH, hold_out
from filler_dist.model.fit import STD_FACTORS, Fit
from filler_dist.settings import Settings
from filler_dist.stats.support import Support

MOST_SKIPS = 12


class OwnDecoder(NamedTuple):
    """A user's generative model, in place of G-NeuroDAVIS."""

    decoder: Any
    embedding: Any


def fit_means(layout: Layout, survey: ColumnStats, rounds: bool = False) -> Fit:
    """The fit that `mean` needs, and that every other method starts from.

    `mean` gives the mean itself. A fit that `rounds` gives only what each column can hold.
    """
    levels = {
        column: sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))
        for column, counts in survey.levels.items()
        if counts
    }
    columns, known = tuple(part.columns for part in layout.parts), survey.statistics
    fit = Fit(columns, tuple(layout.sizes), known, survey.whole & rounds, levels)
    angles, components = layout.directions.confirm(survey.components, fit.bounds)
    skips = survey.crosstab.skips(survey.gaps, layout.row_count, known.count > 0)
    return replace(
        fit,
        statistics=angles.summarise(known, components, fit.bounds),
        angles=angles,
        support=Support.of(_discrete_columns(layout, survey) if rounds else ()),
        skips=tuple(skips[:MOST_SKIPS]),
    )


def _discrete_columns(layout: Layout, survey: ColumnStats) -> Iterator[tuple[int, np.ndarray]]:
    """The sampled cells of a table's columns, and of integers that are no image or long row."""
    sample = cache(survey.pool.sample)  # its pieces depend on the blocks, and it does not
    for part in layout.parts if len(survey.pool) else ():
        rule, shape = part.encoding, part.columns.shape
        if not isinstance(rule, NumericEncoding) or rule.is_packed:
            continue
        is_codes = rule.dtype.kind in "iu" and len(shape) < 2 and layout.width <= TABLE_WIDTH
        for column in range(part.span.start, part.span.stop) if is_codes or not shape else ():
            if not layout.categorical[column]:
                cells = sample().rows[:, column]
                yield column, cells.astype(rule.dtype if rule.dtype.kind == "f" else np.float64)


def can_learn(survey: ColumnStats) -> bool:
    """Whether there are rows to train on, and columns that could inform each other."""
    return len(survey.pool) > 1 and (survey.statistics.count > 0).sum() > 1


def train(
    fit: Fit, sample: Sample, settings: Settings, progress: Progress, own: OwnDecoder | None = None
) -> Fit:
    """Train the chosen method, and check it on cells that it did not see."""
    device = resolve_device(settings.device)
    training = Training(settings.seed, settings.steps, device, progress)
    method, schema = methods.module(settings.method), fit.schema
    coded = replace(sample, rows=fit.to_codes(sample.rows))
    rows, held = hold_out(coded, schema, settings.seed)
    if own:
        weights = method.adopt(own.decoder, own.embedding, schema, training)
    else:
        expanded = circular.expand_holdout(held, schema), circular.expand_schema(schema)
        weights = method.train(fit.expand(rows), *expanded, training)
    kind = kind_of(device_label(settings.device))  # not which one, as the digest covers it
    fit = replace(
        fit, method=settings.method, weights=weights, training_rows=len(rows), device=kind
    )
    predictor = fit.load(device, settings.search, own and own.decoder)
    check = scoring.score(predictor, rows, held, schema)
    if isinstance(predictor, StdPredictor):
        factors, coverage = calibration.calibrate(predictor, rows, held, schema)
        weights = replace(weights, tensors=weights.tensors | {STD_FACTORS: factors})
        check = check and replace(check, coverage=coverage)
    return replace(fit, weights=weights, check=check)
