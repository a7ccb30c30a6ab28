"""What `evaluate` returns."""

import textwrap
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pandas as pd

from filler_dist.display import html, text
from filler_dist.errors import listing
from filler_dist.evaluation import phrases
from filler_dist.evaluation.results import GroupResult

SHOWN_ROWS = 30  # of a table in the terminal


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
        """The overall scores: a row for each group, pattern, rate and method."""
        return pd.DataFrame(
            {"family": number, "pattern": trial.pattern, "rate": trial.rate, "method": method}
            | {key: getattr(score, key) for key in ("error", *phrases.SCORES)}
            for number, group in enumerate(self.families)
            for trial in group.trials
            for method, score in trial.scores.items()
        )

    def __str__(self) -> str:
        lines = []
        for group in self.families:
            lines += [textwrap.fill(text.printable(self._verdict(group)), text.WIDTH), ""]
            for table in phrases.tables(group):
                lines += [table.title, *text.table(table.header, islice(table.rows, SHOWN_ROWS))]
                if (more := table.length - SHOWN_ROWS) > 0:
                    lines.append(f"  ... and {more:,} more, which --json lists")
                lines.append("")
            lines += [*text.facts(phrases.facts(group)), ""]
        return "\n".join(lines[:-1] + text.facts(self.facts()))

    def _repr_html_(self) -> str:
        return "".join(
            html.view(
                self._verdict(group),
                [*phrases.facts(group), *(self.facts() if group is self.families[-1] else ())],
                phrases.tables(group),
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
        return (title and f"{title}: ") + " ".join(phrases.verdict(group))
