"""The summaries of `fit` and `impute`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np

from filler_dist.display.html import HtmlTable
from filler_dist.display.text import count, figure
from filler_dist.errors import listing
from filler_dist.layouts.arrange import Arrangement
from filler_dist.layouts.base import Layout
from filler_dist.layouts.planned import PlannedGroup
from filler_dist.methods import METHODS
from filler_dist.methods.nn.devices import count_kinds, kind_of
from filler_dist.model.fit import Fit
from filler_dist.model.model import Model
from filler_dist.pipeline.fill import FillCounts
from filler_dist.results.variance import variance_lost
from filler_dist.results.views import (
    ERRORS,
    FitReport,
    Result,
    constraint_text,
    series_text,
    tile_text,
)
from filler_dist.settings import Settings
from filler_dist.stats.skips import Skip

UNUSED = "neither filled on the same grid, nor among its static fields"

APPENDED = "dim", "length", "added", "refilled"


@dataclass(frozen=True)
class FitSummary(Result):
    """What `fit` did. `str()` gives the command's text, and `to_dict()` its JSON.

    `gap_rules` says what counted as a gap, by variable, and `copied` which variables are not
    filled, and why. Fills are drawn from the columns in `informed_by`. `never_observed` columns
    stay missing, `mean_columns` get the mean since the method did no better, `circular` ones are
    angles, and `blank_at` has those that are blank at one level of another. Each group in `one_hot`
    gets one level. `fits` has each fit's validation error, `constraints` and `donors`, which stay
    in the model only if it `keeps_donors`. `workers` and `seconds` are of this run, which did
    nothing if the job was `already_finished`.
    """

    input: str
    output: str
    method: str
    model_sha256: str
    gap_rules: dict[str, list[str]]
    informed_by: list[str]
    never_observed: list[str]
    mean_columns: list[str]
    copied: dict[str, str]
    fits: list[FitReport]
    devices: list[str]
    workers: int
    seconds: float
    already_finished: bool
    # The fields that an output of an earlier release lacks have defaults.
    circular: list[str] = field(default_factory=list, kw_only=True)
    blank_at: list[dict[str, Any]] = field(default_factory=list, kw_only=True)
    one_hot: list[list[str]] = field(default_factory=list, kw_only=True)
    keeps_donors: bool = field(default=False, kw_only=True)

    @classmethod
    def of(
        cls, saved: dict[str, Any], source: object, target: object, seconds: float, workers: int = 0
    ) -> Self:
        """From the fields that an output keeps. With no workers, this run only found it."""
        saved = saved | {"fits": [FitReport(**fit) for fit in saved["fits"]]}
        saved |= {"workers": workers, "seconds": seconds, "already_finished": not workers}
        return cls(**saved, input=str(source), output=str(target))

    def _headline(self) -> str:
        idle = f"Nothing to do: {self.output} is already finished. "
        return idle + self._deed() if self.already_finished else self._deed()

    def _tables(self) -> list[HtmlTable]:
        errors = (pair for fit in self.fits if fit.check for pair in fit.check["columns"].items())
        rows = [(name, f"{x['error']:.3g}", f"{x['mean_error']:.3g}") for name, x in errors]
        return [HtmlTable("Columns", ("column", *ERRORS), rows, len(rows))]

    def _deed(self) -> str:
        return f"Fitted {self.method} to {self.input}, and saved it as {self.output}."

    def _facts(self) -> Iterator[tuple[str, object]]:
        yield from gap_facts(self.gap_rules)
        yield "Informed by", listing(self.informed_by or ["each column's own values"], most=40)
        for fit in self.fits:
            which = f"{listing(fit.variables, most=3)}: " if len(self.fits) > 1 else ""
            yield "Tiles", fit.tiles and f"{which}{tile_text(fit.tiles)}"
            unused = fit.tiles and fit.tiles.get("unused")
            yield "Not informed by", unused and f"{which}{listing(unused)} ({UNUSED})"
            yield "Series", fit.series and f"{which}{series_text(fit.series)}"
            yield from ((name, text and which + text) for name, text in self._fit_facts(fit))
        if self.mean_columns:
            yield "Given the mean", f"{listing(self.mean_columns)} ({self.method} did no better)"
        yield "On the circle", self.circular and listing(self.circular)
        groups = [f"{group[0]} to {group[-1]}" for group in self.one_hot]
        yield "One-hot", groups and listing(groups, most=6)
        for skip in self.blank_at:
            yield "Always blank", _skip_text(**skip)
        yield "Never observed", self.never_observed and listing(self.never_observed)
        yield from self._outcome()
        copied = _invert(self.copied).items()
        yield "Not filled", "; ".join(f"{listing(names, most=6)} ({why})" for why, names in copied)
        where = f"{count(self.workers, 'worker')} ({listing(count_kinds(self.devices))})"
        yield "Time", self.workers and f"{self.seconds:,.1f} s on {where}"

    def _fit_facts(self, fit: FitReport) -> Iterator[tuple[str, str]]:
        yield "Fit", str(fit)
        yield "Donors", fit.donor_text(self.keeps_donors)
        yield "Always holds", constraint_text(fit.constraints)

    def _outcome(self) -> Iterator[tuple[str, object]]:
        yield from ()


@dataclass(frozen=True)
class Summary(FitSummary):
    """What `impute` did, beside all that a `FitSummary` has.

    Each of the `gaps` among the `cells` is either `filled`, or counted in `left` under one reason.
    `rows` and `discarded_rows` are of the largest variable. Columns in `mostly_filled` are over
    half fills. The output has this `format`, and holds z-scores if `standardized`.

    `variance_lost` has the columns that lose over a tenth of their variance to a single fill, with
    the estimated share, and `can_draw` says whether draws could be had in its place. If the output
    holds a number of `draws`, the counts are of one, and any `label` informed them.

    After an append, the counts are of what it wrote. `appended` then has the `dim` that grew, its
    `length` now and at the `first` job, how many positions were `added`, and how many before those
    were `refilled`. A short input may have `borrowed` the statistics of the output that was its
    model.
    """

    rows: int
    cells: int
    gaps: int
    filled: int
    left: dict[str, int]
    discarded_rows: int
    mostly_filled: list[str]
    standardized: bool
    format: str | None = None
    variance_lost: dict[str, float] = field(default_factory=dict)
    can_draw: bool = False
    draws: int | None = None
    label: str | None = None
    appended: dict[str, Any] | None = None
    borrowed: bool = False

    @property
    def cost(self) -> str:
        """`variance_lost` in words, with the remedy."""
        if not self.variance_lost:
            return ""
        worst = sorted(self.variance_lost.items(), key=lambda pair: -pair[1])
        losses = listing((f"{name} ({share:.0%})" for name, share in worst), most=6)
        method = "" if METHODS[self.method].has_draws else "--method guided "
        remedy = f". For statistics, pass {method}--draws 5; in Python, draws=5 or Imputer.sample"
        return f"A single fill loses variance in {losses}{remedy * self.can_draw}"

    def _deed(self) -> str:
        target = self.output + (f", as {count(self.draws, 'draw')}" if self.draws else "")
        if self.appended:
            dim, length, added, refilled = (self.appended[x] for x in APPENDED)
            return (
                f"Appended {added:,} along {dim} to {self.output}, which now has {length:,}"
                + f", and refilled the {refilled:,} before" * bool(refilled)
                + f". Filled {self.filled:,} of {count(self.gaps, 'gap')} there with {self.method}."
            )
        if not self.gaps:
            verb = "standardized into" if self.standardized else "copied to"
            return f"{self.input} has no gaps, so it was {verb} {target}."
        return (
            f"Filled {self.filled:,} of {count(self.gaps, 'gap')} with {self.method} "
            f"({self.filled / self.cells:.1%} of {self.cells:,} cells) into {target}."
        )

    def _tables(self) -> list[HtmlTable]:
        rows = [(name, f"{share:.0%}") for name, share in self.variance_lost.items()]
        losses = HtmlTable("Variance lost", ("column", "estimated share"), rows, len(rows))
        return [losses, *super()._tables()]

    def _fit_facts(self, fit: FitReport) -> Iterator[tuple[str, str]]:
        found = dict(super()._fit_facts(fit))
        if self.draws:
            del found["Donors"]  # a given model's lend nothing to draws
            found["Fit"] += ". These errors are of best estimates, not of draws" * bool(fit.check)
        yield from found.items()

    def _outcome(self) -> Iterator[tuple[str, object]]:
        if self.borrowed:
            yield "Statistics", "those of the output that was given as the model"
        elif (grown := self.appended) and grown["length"] > 2 * grown["first"]:
            age = f"from when {grown['dim']} had a length of {grown['first']:,}"
            yield "Statistics", f"{age}. Renew them, and any fit, with --overwrite"
        yield "Variance", self.cost
        if self.draws:
            advice = "Analyse each on its own, and combine the results with filler_dist.pool"
            yield "Draws", f"{count(self.draws, 'completion')}; the counts are of one. {advice}"
        if self.label:
            why = "informed the draws, since leaving it out would bias an analysis"
            yield "Label", f"{self.label} {why}. So do not score a predictor of it on them"
        yield "Mostly filled", self.mostly_filled and listing(self.mostly_filled)
        yield "Discarded", self.discarded_rows and count(self.discarded_rows, "row")
        for reason, cells in self.left.items():
            yield "Still missing", f"{count(cells, 'cell')} {reason}"
        forms = self.format, "z-scores" * self.standardized
        yield "Written as", ", in ".join(filter(None, forms))


def describe_model(arrangement: Arrangement, model: Model) -> dict[str, Any]:
    """The fields of a summary that follow from the model."""
    names = (
        "informed_by",
        "never_observed",
        "mean_columns",
        "circular",
        "blank_at",
        "one_hot",
        "fits",
    )
    lists: dict[str, list[Any]] = {name: [] for name in names}
    for number, layout in arrangement.layouts.items():
        fit = model.fits[number]
        seen = fit.statistics.count > 0
        if fit.is_trained:
            lists["informed_by"] += layout.names(seen & layout.used)
            lists["informed_by"] += (layout.describe() or {}).get("statics", ())
            lists["informed_by"] += (x for x in fit.covariates.names if x in arrangement.copied)
        lists["never_observed"] += layout.names(~seen & layout.used)
        lists["mean_columns"] += layout.titles(fit.mean_columns)
        lists["circular"] += layout.names(np.isin(np.arange(layout.width), fit.angles.columns))
        lists["blank_at"] += (_describe_skip(skip, layout) for skip in fit.skips)
        lists["one_hot"] += (layout.titles(range(start, stop)) for start, stop, _ in fit.one_hot)
        lists["fits"].append(asdict(FitReport.of(layout, fit)))
    return lists | {
        "method": model.settings.method,
        "model_sha256": model.digest,
        "keeps_donors": bool(model.settings.donors),
        "gap_rules": gap_rules(arrangement),
        "copied": arrangement.copied,
    }


def describe_fill(groups: Iterable[PlannedGroup], totals: dict[int, FillCounts]) -> dict[str, Any]:
    """The fields of a summary that follow from the fill."""
    found = [(x.layout, totals[x.number], x.plan.rows) for x in groups if not x.is_settled]
    left = sum((counts.left for _, counts, _ in found), Counter[str]())
    filled = sum(int(counts.filled.sum()) for _, counts, _ in found)
    lead, lead_counts, _ = found[0]
    return {
        "rows": lead.record_count,
        "cells": sum(rows * layout.width for layout, _, rows in found),
        "gaps": filled + left.total(),
        "filled": filled,
        "left": dict(left),
        "discarded_rows": lead_counts.discarded,
        "mostly_filled": [name for one in found for name in _mostly_filled(*one)],
        "standardized": lead.standardize,
    }


def describe_completions(
    layouts: dict[int, Layout], model: Model, settings: Settings, totals: dict[int, FillCounts]
) -> dict[str, Any]:
    """The fields of a summary that tell what statistics may rest on: the draws, or their lack."""
    if settings.draws:  # they give no column its mean
        label = settings.label if model.settings.label else None  # a given model may know none
        return {"draws": settings.draws, "can_draw": True, "label": label, "mean_columns": []}
    lost: dict[str, float] = {}
    for number, counts in totals.items():
        lost |= variance_lost(layouts[number], model.fits[number], counts.sample)
    return {"variance_lost": lost, "can_draw": all(x.can_draw for x in layouts.values())}


def describe_devices(fitted: Iterable[Fit], totals: Iterable[FillCounts] = ()) -> list[str]:
    """What the model ran on. A fit records only the kind of its device."""
    used = {device for counts in totals for device in counts.devices if device}
    trained_on = {fit.device for fit in fitted if fit.is_trained}
    return sorted(used | (trained_on - set(map(kind_of, used)))) or ["cpu"]


def gap_rules(arrangement: Arrangement) -> dict[str, list[str]]:
    parts = (part for layout in arrangement.layouts.values() for part in layout.parts)
    rules = ((part.variable, part.encoding.describe(part.variable.blanks)) for part in parts)
    return {v.name: own + [f"where {v.gaps_where}"] * bool(v.gaps_where) for v, own in rules}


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


def _mostly_filled(layout: Layout, counts: FillCounts, rows: int) -> list[str]:
    share = counts.filled / max(1, rows - counts.discarded)
    for part in layout.parts:
        if len(part.columns.shape) > 1:  # an image is judged as a whole
            share[part.span] = share[part.span].mean()
    return layout.names(share > 0.5)


def _invert(mapping: dict[str, str]) -> dict[str, list[str]]:
    inverse = defaultdict(list)
    for key, value in mapping.items():
        inverse[value].append(key)
    return inverse
