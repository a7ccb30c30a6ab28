"""The summaries of `fit` and `impute`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np

from filler_dist.display.text import Printed, count, facts, figure, printable
from filler_dist.errors import listing
from filler_dist.layouts.arrange import Arrangement
from filler_dist.layouts.base import Layout
from filler_dist.methods.nn.gpus import count_kinds, kind_of
from filler_dist.model.fit import Fit
from filler_dist.model.model import Model
from filler_dist.pipeline.fill import FillCounts
from filler_dist.results import views
from filler_dist.results.fits import FitReport, tile_text
from filler_dist.stats.skips import Skip


@dataclass(frozen=True)
class FitSummary(Printed):
    """What `fit` did. `str()` gives the command's text, and `to_dict()` its JSON."""

    input: str
    output: str
    method: str
    model_sha256: str
    gap_rules: dict[str, list[str]]  # by variable
    informed_by: list[str]
    never_observed: list[str]
    mean_columns: list[str]  # where `guided` did no better than the mean, and gives the mean
    copied: dict[str, str]  # the variables that are not filled, and why
    fits: list[FitReport]
    devices: list[str]
    workers: int
    seconds: float
    already_finished: bool  # the command found nothing to do
    # The fields that an output of an earlier release lacks have defaults.
    circular: list[str] = field(default_factory=list, kw_only=True)
    blank_at: list[dict[str, Any]] = field(default_factory=list, kw_only=True)

    @classmethod
    def of(
        cls, saved: dict[str, Any], source: object, target: object, seconds: float, workers: int = 0
    ) -> Self:
        """From the fields that an output keeps. With no workers, this run only found it."""
        fits = [FitReport(**fit) for fit in saved["fits"]]
        run: dict[str, Any] = {
            "fits": fits,
            "workers": workers,
            "seconds": seconds,
            "already_finished": not workers,
        }
        return cls(**saved | run, input=str(source), output=str(target))

    def __str__(self) -> str:
        return "\n".join([printable(self._verdict()), *facts(self._facts())])

    def _repr_html_(self) -> str:
        return views.summary(self._verdict(), self._facts(), self.fits)

    def _verdict(self) -> str:
        if self.already_finished:
            return f"Nothing to do: {self.output} is already finished. {self._headline()}"
        return self._headline()

    def _headline(self) -> str:
        return f"Fitted {self.method} to {self.input}, and saved it as {self.output}."

    def _facts(self) -> Iterator[tuple[str, object]]:
        yield from gap_facts(self.gap_rules)
        yield "Informed by", listing(self.informed_by or ["each column's own values"], most=40)
        for fit in self.fits:
            which = f"{listing(fit.variables, most=3)}: " if len(self.fits) > 1 else ""
            yield "Tiles", fit.tiles and f"{which}{tile_text(fit.tiles)}"
            yield "Fit", str(fit) and f"{which}{fit}"
        if self.mean_columns:
            yield "Given the mean", f"{listing(self.mean_columns)} ({self.method} did no better)"
        yield "On the circle", self.circular and listing(self.circular)
        for skip in self.blank_at:
            yield "Always blank", _skip_text(**skip)
        yield "Never observed", self.never_observed and listing(self.never_observed)
        yield from self._outcome()
        copied = (
            f"{listing(names, most=6)} ({why})" for why, names in _invert(self.copied).items()
        )
        yield "Not filled", "; ".join(copied)
        where = f"{count(self.workers, 'worker')} ({listing(count_kinds(self.devices))})"
        yield "Time", self.workers and f"{self.seconds:,.1f} s on {where}"

    def _outcome(self) -> Iterator[tuple[str, object]]:
        yield from ()


@dataclass(frozen=True)
class Summary(FitSummary):
    """What `impute` did. Every gap is either `filled`, or `left` under one reason."""

    rows: int
    cells: int
    gaps: int
    filled: int
    left: dict[str, int]
    discarded_rows: int
    mostly_filled: list[str]
    standardized: bool
    format: str | None = None  # of the output

    def _headline(self) -> str:
        if not self.gaps:
            verb = "standardized into" if self.standardized else "copied to"
            return f"{self.input} has no gaps, so it was {verb} {self.output}."
        return (
            f"Filled {self.filled:,} of {count(self.gaps, 'gap')} with {self.method} "
            f"({self.filled / self.cells:.1%} of {self.cells:,} cells) into {self.output}."
        )

    def _outcome(self) -> Iterator[tuple[str, object]]:
        yield "Mostly filled", self.mostly_filled and listing(self.mostly_filled)
        yield "Discarded", self.discarded_rows and count(self.discarded_rows, "row")
        for reason, cells in self.left.items():
            yield "Still missing", f"{count(cells, 'cell')} {reason}"
        forms = self.format, "z-scores" * self.standardized
        yield "Written as", ", in ".join(filter(None, forms))


def describe_model(arrangement: Arrangement, model: Model) -> dict[str, Any]:
    """The fields of a summary that follow from the model."""
    names = "informed_by", "never_observed", "mean_columns", "circular", "blank_at", "fits"
    lists: dict[str, list[Any]] = {name: [] for name in names}
    for number, layout in arrangement.layouts.items():
        fit = model.fits[number]
        seen = fit.statistics.count > 0
        if fit.is_trained:
            lists["informed_by"] += layout.names(seen & layout.used)
        lists["never_observed"] += layout.names(~seen & layout.used)
        lists["mean_columns"] += layout.titles(fit.mean_columns)
        lists["circular"] += layout.names(np.isin(np.arange(layout.width), fit.angles.columns))
        lists["blank_at"] += (_describe_skip(skip, layout) for skip in fit.skips)
        lists["fits"].append(asdict(FitReport.of(layout, fit)))
    return lists | {
        "method": model.settings.method,
        "model_sha256": model.digest,
        "gap_rules": gap_rules(arrangement),
        "copied": arrangement.copied,
    }


def describe_fill(layouts: dict[int, Layout], totals: dict[int, FillCounts]) -> dict[str, Any]:
    """The fields of a summary that follow from the fill."""
    pairs = [(layouts[number], counts) for number, counts in totals.items()]
    left = sum((counts.left for _, counts in pairs), Counter[str]())
    filled = sum(int(counts.filled.sum()) for _, counts in pairs)
    lead, lead_counts = pairs[0]
    return {
        "rows": lead.record_count,
        "cells": sum(layout.row_count * layout.width for layout, _ in pairs),
        "gaps": filled + left.total(),
        "filled": filled,
        "left": dict(left),
        "discarded_rows": lead_counts.discarded,
        "mostly_filled": [name for pair in pairs for name in _mostly_filled(*pair)],
        "standardized": lead.standardize,
    }


def describe_devices(fitted: Iterable[Fit], totals: Iterable[FillCounts] = ()) -> list[str]:
    """What the model ran on. A fit records only the kind of its device."""
    used = {device for counts in totals for device in counts.devices if device}
    trained_on = {fit.device for fit in fitted if fit.is_trained}
    return sorted(used | (trained_on - set(map(kind_of, used)))) or ["cpu"]


def gap_rules(arrangement: Arrangement) -> dict[str, list[str]]:
    parts = (part for layout in arrangement.layouts.values() for part in layout.parts)
    return {part.variable.name: part.encoding.describe(part.variable.blanks) for part in parts}


def gap_facts(rules: dict[str, list[str]]) -> Iterator[tuple[str, str]]:
    """One line for each rule, with its variables if there are several."""
    by_rule = _invert({name: ", ".join(rule) or "nothing declared" for name, rule in rules.items()})
    for rule, names in by_rule.items():
        yield "Gaps are", rule if len(by_rule) == 1 else f"{rule} in {listing(names, most=5)}"


def _describe_skip(skip: Skip, layout: Layout) -> dict[str, Any]:
    columns = layout.parts[skip.column].columns  # a table's variables are its columns
    level = columns.categories[int(skip.level)] if columns.categories else skip.level
    blank = layout.titles(skip.blank)
    return {"blank": blank, "column": columns.name, "level": level, "rows": skip.rows}


def _skip_text(blank: list[str], column: str, level: object, rows: int) -> str:
    return (
        f"{listing(blank, most=6)}, in all {rows:,} rows where {column} is {figure(level)}. If "
        "there is no such value there, pass --keep-missing or --ignore"
    )


def _mostly_filled(layout: Layout, counts: FillCounts) -> list[str]:
    share = counts.filled / max(1, layout.row_count - counts.discarded)
    for part in layout.parts:
        if len(part.columns.shape) > 1:  # an image is judged as a whole
            share[part.span] = share[part.span].mean()
    return layout.names(share > 0.5)


def _invert(mapping: dict[str, str]) -> dict[str, list[str]]:
    inverse = defaultdict(list)
    for key, value in mapping.items():
        inverse[value].append(key)
    return inverse
