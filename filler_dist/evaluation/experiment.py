"""The experiment: keep some rows from the fits, hide cells in them, fill, and score."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from filler_dist.display.progress import Reporter
from filler_dist.display.text import printable
from filler_dist.errors import listing
from filler_dist.evaluation.candidates import (
    LINEAR,
    MEAN,
    Candidate,
    Fill,
    Fitted,
    Trainer,
    TrainingSet,
)
from filler_dist.evaluation.design import Design, TooLittle, TrialFills, conclude
from filler_dist.evaluation.labels import LabelStudy, obstacle_to_study, spread_out
from filler_dist.evaluation.results import Fills, GroupResult
from filler_dist.evaluation.sample import EvaluationSample
from filler_dist.layouts.base import Layout
from filler_dist.model.fit import Fit

# A small sample, or a sparse pattern, is drawn again until there is enough to judge by.
ENOUGH_CELLS, MOST_DRAWS = 2000, 30
FEWEST_ROWS = 3  # to fit
LATENT_ROWS = 2000


@dataclass
class Experiment:
    excerpt: EvaluationSample
    scored: np.ndarray  # (n,) the rows in which cells are hidden and scored
    contenders: dict[str, Candidate]
    design: Design
    trainer: Trainer
    reporter: Reporter
    with_study: bool = True
    fills: dict[str, Fill] = field(default_factory=dict)

    def run(self) -> GroupResult:
        excerpt, design = self.excerpt, self.design
        self._check_rows()
        notes, study = [], None
        if excerpt.layout.label and self.with_study:
            if obstacle := obstacle_to_study(excerpt, self._apart, self.scored):
                notes.append(obstacle)
            else:
                study = LabelStudy(excerpt, self._lesson, self._apart, self.scored, design.seed)
        if design.trials(excerpt) and not design.refit:
            self._fit(self._lesson)
        family = conclude(excerpt, design, partial(self._attempt, study), self.reporter)
        family = replace(
            family,
            training_rows=int((excerpt.may_fit if design.refit else self._apart).sum()),
            scored_rows=int(self.scored.sum()),
            protocol=self._protocol(),
            unhidden=study.unhidden if study else None,
            notes=[*notes, *family.notes, *self._notes()],
        )
        return with_latent(family, self.fills.values())

    @cached_property
    def _apart(self) -> np.ndarray:
        """(n,) the rows that may be fitted, and are not scored."""
        return self.excerpt.may_fit & self.excerpt.usable & ~self.scored

    @cached_property
    def _lesson(self) -> TrainingSet:
        return self._teach(self.excerpt.values, self._apart)

    def _teach(self, values: np.ndarray, rows: np.ndarray) -> TrainingSet:
        excerpt = self.excerpt
        return TrainingSet.of(
            excerpt.layout, values[rows], excerpt.positions[rows], self.design.seed
        )

    def _check_rows(self) -> None:
        if not self.scored.any() or self._apart.sum() < FEWEST_ROWS:
            raise TooLittle(
                f"The sample has {self._apart.sum():,} rows to fit and {self.scored.sum():,} to "
                f"score, and an evaluation needs {FEWEST_ROWS} and 1. Check --sample-dims, "
                "--label, --max-missing and --fit-rows, or raise --sample-size."
            )

    def _fit(self, lesson: TrainingSet) -> None:
        for name, contender in self.contenders.items():
            if name not in (LINEAR, MEAN) and not isinstance(contender, Fitted):
                self.reporter.say(f"Fitting {printable(name)} to {len(lesson.rows):,} rows.")
            self.fills[name] = contender.fit(lesson, self.excerpt, self.trainer)

    def _attempt(self, study: LabelStudy | None, pattern: str, rate: float) -> TrialFills | None:
        seed, drawn, cells, draws = self.design.seed_of(pattern, rate), [], 0, 0
        while cells < ENOUGH_CELLS and draws < (1 if self.design.refit else MOST_DRAWS):
            draws += 1
            if fills := self._fill(self.excerpt.draw(pattern, rate, [*seed, draws])):
                drawn.append(fills)
                cells += int(fills.cells.sum())
        if not drawn:
            return None
        share = cells / draws / int(self.excerpt.may_hide[self.scored].sum())
        return TrialFills(Fills.join(drawn), share, study.score_fills(drawn[0]) if study else {})

    def _fill(self, hidden: np.ndarray) -> Fills | None:
        """Rows that are not scored lose cells too, or interpolation would have it too easy."""
        excerpt = self.excerpt
        gappy = np.where(hidden, np.nan, excerpt.values)
        lesson = self._teach(gappy, excerpt.may_fit) if self.design.refit else self._lesson
        # A column that the fits never observed would stay missing.
        cells = hidden & self.scored[:, None] & (lesson.means.statistics.count > 0)
        if not len(index := np.flatnonzero(cells.any(axis=1))):
            return None
        if self.design.refit:
            self._fit(lesson)
        truth, cells = excerpt.values[index], cells[index]
        rows = {}
        for name, fill in self.fills.items():
            fit = fill.learned if isinstance(fill, Fitted) else lesson.means
            rows[name] = np.where(cells, rounded(fill(gappy, index), excerpt.layout, fit), truth)
        std = {
            name: fill.std(gappy, index)
            for name, fill in self.fills.items()
            if isinstance(fill, Fitted) and fill.settings.uncertainty
        }
        return Fills(index, cells, cells, rows, std)

    def _notes(self) -> Iterator[str]:
        ours = {n: f.learned for n, f in self.fills.items() if isinstance(f, Fitted) and n != MEAN}
        if means := [name for name, fit in ours.items() if fit.method == MEAN]:
            yield f"With no other column to learn from, the mean stands in for {listing(means)}."

    def _protocol(self) -> str:
        scored = f"{self.scored.sum():,}"
        if self.design.refit:
            return (
                "Each method was fitted anew in each trial, after the cells were hidden, and "
                f"scored in {scored} rows."
            )
        return (
            f"Each method was fitted once, to {self._apart.sum():,} rows, and scored in {scored} "
            "others, which no fit saw."
        )


def rounded(estimates: np.ndarray, layout: Layout, fit: Fit | None = None) -> np.ndarray:
    """As `impute` writes them. Unrounded, a rival would have an easier task."""
    estimates = fit.support.nearest(estimates) if fit else estimates
    whole = np.zeros(layout.width, bool)
    for part in layout.parts:
        is_packed = getattr(part.encoding, "is_packed", False)
        is_integer = part.variable.dtype.kind in "iu" and not is_packed
        whole[part.span] = is_integer or (fit is not None and fit.whole[part.span].all())
    return np.where(whole, np.rint(estimates), estimates).astype(layout.precision)


def with_latent(family: GroupResult, fills: Iterable[Fill]) -> GroupResult:
    """Add `filler`'s latent map, with the search for a row that has a typical number of cells."""
    fill = next((f for f in fills if isinstance(f, Fitted) and f.learned.method == "filler"), None)
    if fill is None:
        return family
    from filler_dist.evaluation.latent import LatentSearch  # which imports torch

    exhibits, excerpt = family.exhibits, family.exhibits.excerpt
    shown = exhibits.real or exhibits.hidden[family.lead.pattern, family.lead.rate]
    gappy = np.where(shown.cells, np.nan, excerpt.values[shown.index])
    left = (~np.isnan(gappy)).sum(axis=1)
    row = gappy[np.abs(left - np.median(left[left >= min(1, left.max())])).argmin()]
    placed = spread_out(excerpt.usable, LATENT_ROWS)
    rows, labels = excerpt.values[placed], excerpt.labels[placed]
    latent = LatentSearch.of(fill.learned, fill.decoder, rows, labels, row)
    return replace(family, exhibits=replace(exhibits, latent=latent))
