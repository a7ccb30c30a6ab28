"""What `evaluate` returns, and its findings as sentences and tables."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pandas as pd

from filler_dist.display import html, text
from filler_dist.display.html import HtmlTable
from filler_dist.errors import listing
from filler_dist.evaluation.candidates import LINEAR, SPATIAL
from filler_dist.evaluation.results import (
    BASELINE,
    Bands,
    Comparison,
    Fidelity,
    GroupResult,
    Outcome,
    Trial,
)
from filler_dist.evaluation.scores import units_of
from filler_dist.results.views import series_text

SHOWN_ROWS = 30  # of a table in the terminal
LEVEL = 0.05  # of Wilcoxon's test
FEWEST_PAIRS = 6  # with fewer, it cannot get below that level
RARE_LENGTH = 0.02  # the share of cells below which only --json has a length of gap
MOST_MAPPED = 12  # variables
SCORES = {
    "rmse": "RMSE",
    "mae": "MAE",
    "accuracy": "accuracy",
    "psnr": "PSNR, dB",
    "ssim": "SSIM",
    "coverage": "in the 90% interval",
}
FIDELITY = "crps", "variance_kept", "correlation_error"

Breakdown = list[tuple[Trial, dict[str, Bands]]]  # for some trials, each method's scores in bands


@dataclass(frozen=True)
class Evaluation(text.Printed):
    """`str()` gives the command's text, and `to_dict()` its JSON."""

    input: str
    families: list[GroupResult]  # largest first
    skipped: dict[str, str]  # variables that could not be evaluated, and why
    copied: dict[str, str]  # variables that `impute` neither uses nor fills, and why
    seconds: float

    @property
    def verdict(self) -> str:
        return " ".join(map(self._verdict, self.families))

    def to_dict(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "input": self.input,
            "families": [group.to_dict() for group in self.families],
            "skipped": self.skipped,
            "copied": self.copied,
            "seconds": self.seconds,
        }

    def to_frame(self) -> pd.DataFrame:
        """The overall scores: a row for each group, pattern, rate and method.

        Those that begin with `draws_` are of the method's draws, and all others of its single fill.
        """
        return pd.DataFrame(
            {"family": number, "pattern": trial.pattern, "rate": trial.rate, "method": method}
            | {key: getattr(score, key) for key in ("error", *SCORES)}
            | {key: getattr(score.single, key, None) for key in FIDELITY}
            | {f"draws_{key}": getattr(score.draws, key, None) for key in FIDELITY}
            for number, group in enumerate(self.families)
            for trial in group.trials
            for method, score in trial.scores.items()
        )

    def __str__(self) -> str:
        lines = []
        for group in self.families:
            lines += [textwrap.fill(text.printable(self._verdict(group)), text.WIDTH), ""]
            for table in tables(group):
                lines += [table.title, *text.table(table.header, islice(table.rows, SHOWN_ROWS))]
                if (more := table.length - SHOWN_ROWS) > 0:
                    lines.append(f"  ... and {more:,} more, which --json lists")
                lines.append("")
            lines += [*text.facts(facts(group)), ""]
        return "\n".join(lines[:-1] + text.facts(self.facts()))

    def _repr_html_(self) -> str:
        return "".join(
            html.view(
                self._verdict(group),
                [*facts(group), *(self.facts() if group is self.families[-1] else ())],
                tables(group),
            )
            for group in self.families
        )

    def facts(self) -> list[tuple[str, object]]:
        copied = [f"{name} ({why})" for name, why in self.copied.items() if why != "coordinate"]
        return [
            *(("Not evaluated", f"{names}: {why}") for names, why in self.skipped.items()),
            ("Not used", copied and listing(copied)),
            ("Input", self.input),
            ("Time", f"{self.seconds:,.1f} s"),
        ]

    def title(self, group: GroupResult) -> str:
        """What tells a group from the others, if there are any."""
        has_others = len(self.families) + len(self.skipped) > 1
        return listing(group.variables, most=3) if has_others else ""

    def _verdict(self, group: GroupResult) -> str:
        title = self.title(group)
        return (title and f"{title}: ") + " ".join(verdict(group))


def gaps(pattern: str, rate: float) -> str:
    kind = pattern if pattern in ("clouds", "outages") else f"{pattern} gaps"
    return "gaps like the data's own" if pattern == "own" else f"{percent(rate)} {kind}"


def percent(share: float) -> str:
    return f"{100 * share:.{3 if share >= 0.1 else 2}g}%"


def verdict(group: GroupResult) -> list[str]:
    """Sentences, of which the first is the answer."""
    lead = group.lead
    best, error = lead.ranking[0], {name: score.error for name, score in lead.scores.items()}
    pairs = group.plot_data.sample.pairs
    figure = f"With {gaps(lead.pattern, lead.rate)}, {_whose(best)} error is {error[best]:.3g}"
    figure += f" {group.unit}"
    if best != BASELINE:
        figure += (
            f", {1 - error[best] / error[BASELINE]:.0%} below the mean's {error[BASELINE]:.3g}"
        )
        figure += f" ({_test(lead.compare(best, BASELINE), pairs)})"
    rival = [name for name in lead.ranking[1:] if name != BASELINE][:1]
    tests = {name: _test(lead.compare(best, name), pairs) for name in rival}
    beside = (f"For {name} it is {error[name]:.3g} ({test})." for name, test in tests.items())
    return [_answer(group), f"{figure}.", *beside, *_variance(lead), *_other_trials(group, best)]


def _answer(group: GroupResult) -> str:
    trial, real = group.lead, group.plot_data.real
    best, second = trial.ranking[:2]
    for used in real.rows if real else ():
        if used != best and trial.compare(best, used).p_value < LEVEL:
            return f"{best} does better than {used}, which this job used."
    if best == BASELINE:
        return "No method does better than the mean."
    test = trial.compare(best, BASELINE)
    if test.rows_won + test.rows_lost < FEWEST_PAIRS:
        return f"{best} has the lowest error, in too few {group.plot_data.sample.pairs} to be sure."
    if test.p_value >= LEVEL:
        return "No method is clearly better than the mean."
    if trial.compare(best, second).p_value >= LEVEL:
        return f"{best} and {second} fill about equally well."
    return f"{best} fills best."


def _whose(method: str) -> str:
    return "the mean's" if method == BASELINE else f"{method}'s"


def _test(test: Comparison, pairs: str) -> str:
    # The test counts ranks, so a few large misses can turn the errors the other way.
    against = test.p_value < LEVEL and test.rows_lost > test.rows_won
    caveat = f", but {test.worse} is closer in more {pairs}" if against else ""
    return f"p {'' if test.p_value < 0.001 else '= '}{_p(test.p_value)}{caveat}"


def _p(value: float) -> str:
    return "< 0.001" if value < 0.001 else f"{value:.2g}"


def _other_trials(group: GroupResult, best: str) -> Iterator[str]:
    won: dict[str, list[str]] = {}
    for trial in group.trials:
        winner = trial.ranking[0]
        if winner != best and trial.compare(winner, best).p_value < LEVEL:
            won.setdefault(winner, []).append(gaps(trial.pattern, trial.rate))
    if (trials := len(group.trials)) > 1:
        wins = sum(trial.ranking[0] == best for trial in group.trials)
        share = f"all {trials}" if wins == trials else f"{wins} of the {trials}"
        yield f"In {share} trials, {_whose(best)} error is the lowest."
    for winner, where in won.items():
        yield f"{winner} is clearly better with {listing(where, most=3)}."


def _variance(trial: Trial) -> Iterator[str]:
    """Of the best method with draws, or else of the best."""
    name = min(trial.ranking, key=lambda name: trial.scores[name].draws is None)
    single, draws = trial.scores[name].single, trial.scores[name].draws
    if single and single.variance_kept is not None:
        drawn = f", and {draws.variance_kept:.0%} under its draws" if draws else ""
        yield (
            f"The median column keeps {single.variance_kept:.0%} of its variance under "
            f"{_whose(name)} single fill{drawn}."
        )


def fidelities(trial: Trial) -> Iterator[tuple[str, str, Fidelity]]:
    """Each method's draws and its single fill, with a title."""
    for name in trial.ranking:
        score = trial.scores[name]
        for title, found in (f"{name}, {trial.draws} draws", score.draws), (name, score.single):
            if found:
                yield name, title, found


def variances(found: Fidelity | None) -> dict[str, float]:
    columns = found.columns if found else {}
    return {name: x["variance_kept"] for name, x in columns.items() if "variance_kept" in x}


def facts(group: GroupResult) -> Iterator[tuple[str, object]]:
    sample, noun = group.plot_data.sample, group.plot_data.sample.noun
    yield "Series", series_text(group.series) if group.series else sample.untimed
    yield "Sample", group.sample
    own = f"Hidden cells come on top, so {noun}s are harder to fill here than in the data."
    share = f"{percent(group.gap_share)} of its cells. {own}"
    yield "Gaps", share if group.gap_share else "none to fill in the sample"
    yield "Protocol", group.protocol
    on_spatial = "spatial interpolates within each step. impute does not offer it."
    yield "Note", {LINEAR: sample.on_linear, SPATIAL: on_spatial}.get(group.lead.ranking[0])
    yield from (("Note", note) for note in group.notes)


def tables(group: GroupResult) -> Iterator[HtmlTable]:
    lead, images = group.lead, group.plot_data.sample.images
    setting = gaps(lead.pattern, lead.rate)
    yield _table(f"Scores with {setting}", _scores(lead))
    if lead.scores[BASELINE].single:
        yield _table(f"For statistics, with {setting} (CRPS in {group.unit})", _fidelity(lead))
    if len(group.trials) > 1:
        lines = [["pattern", "hidden", "cells", *lead.ranking]]
        for trial in group.trials:
            errors = (f"{trial.scores[name].error:.3g}" for name in lead.ranking)
            lines.append([trial.pattern, percent(trial.rate), f"{trial.cells:,}", *errors])
        yield _table(f"Error in each trial ({group.unit})", lines)
    if lead.scores[BASELINE].by_length:
        yield _table(
            f"Error by the length of the gap ({group.unit})", _bands(group, "gap", by_length(group))
        )
    for part in images[:MOST_MAPPED]:
        if depths := by_depth(group, name := part.variable.name):
            title = f"Error of {name} by depth into the gap ({units_of(part) or 'RMSE'})"
            yield _table(title, _bands(group, "depth", depths))
    if len(lead.scores[BASELINE].columns) > 1 or not images:
        noun = "variable" if images else "column"
        yield _table(f"Each {noun} with {setting}, in its own units", _columns(lead, noun))
    if group.unhidden:
        yield _table(f"Downstream, with {setting}", _downstream(lead, group.unhidden))


def _table(title: str, lines: Sequence[Sequence[str]]) -> HtmlTable:
    return HtmlTable(title, lines[0], lines[1:], len(lines) - 1)


def _scores(trial: Trial) -> list[list[str]]:
    best = trial.ranking[0]
    shown = {key: title for key, title in SCORES.items() if has_score(trial, key)}
    if "accuracy" in shown:  # without categories, the error is the RMSE
        shown = {"error": "error"} | shown
    lines = [["method", *shown.values(), f"p, against {best}"]]
    for name in trial.ranking:
        values = (_number(getattr(trial.scores[name], key)) for key in shown)
        lines.append([name, *values, "" if name == best else _p(trial.compare(best, name).p_value)])
    return lines


def _fidelity(trial: Trial) -> list[list[str]]:
    lines = [["method", "CRPS", "correlations' error", "variance kept, median", "worst column"]]
    for _, title, found in fidelities(trial):
        median = "" if found.variance_kept is None else f"{found.variance_kept:.0%}"
        column, kept = max(variances(found).items(), key=lambda x: abs(x[1] - 1), default=("", 0))
        numbers = map(_number, (found.crps, found.correlation_error))
        lines.append([title, *numbers, median, column and f"{kept:.0%} in {column}"])
    return lines


def has_score(trial: Trial, key: str) -> bool:
    return any(getattr(score, key) is not None for score in trial.scores.values())


def by_length(group: GroupResult) -> Breakdown:
    """Without the lengths that a trial hit only by chance."""

    def common(marks: Bands, trial: Trial) -> Bands:
        return {name: x for name, x in marks.items() if x.cells >= RARE_LENGTH * trial.cells}

    return [
        (trial, {name: common(x.by_length or {}, trial) for name, x in trial.scores.items()})
        for trial in group.shown
    ]


def by_depth(group: GroupResult, variable: str) -> Breakdown:
    """Of the trials that scored this variable."""
    return [
        (trial, {name: x.by_depth[variable] for name, x in trial.scores.items() if x.by_depth})
        for trial in group.shown
        if variable in (trial.scores[BASELINE].by_depth or {})
    ]


def _bands(group: GroupResult, noun: str, breakdown: Breakdown) -> list[list[str]]:
    names, scores = group.lead.ranking, group.lead.scores
    with_intervals = [name for name in names if scores[name].coverage is not None]
    coverages = (f"in {name}'s 90% interval" for name in with_intervals)
    lines = [["pattern", "hidden", noun, "cells", *names, *coverages]]
    for trial, bands in breakdown:
        for band, known in bands[BASELINE].items():
            marks = {name: bands[name][band] for name in names}
            values = [marks[x].error for x in names] + [marks[x].coverage for x in with_intervals]
            which = trial.pattern, percent(trial.rate), band, f"{known.cells:,}"
            lines.append([*which, *map(_number, values)])
    return lines


def _columns(trial: Trial, noun: str) -> list[list[str]]:
    lines = [[noun, "cells", "score", *trial.ranking]]
    for column, marks in trial.scores[BASELINE].columns.items():
        key = "accuracy" if "accuracy" in marks else "rmse"
        values = (_number(trial.scores[name].columns[column][key]) for name in trial.ranking)
        lines.append([column, f"{marks['cells']:,}", SCORES[key], *values])
    return lines


def _downstream(trial: Trial, unhidden: Outcome) -> list[list[str]]:
    outcomes = [unhidden, *(trial.scores[name].downstream or {} for name in trial.ranking)]
    return [["model", "score", "unhidden", *trial.ranking]] + [
        [model, key.upper() if len(key) < 4 else key, *(f"{o[model][key]:.3f}" for o in outcomes)]
        for model, marks in unhidden.items()
        for key in marks
    ]


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if 100 <= value < 1e9 else f"{value:.3g}"
