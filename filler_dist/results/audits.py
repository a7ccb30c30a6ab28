"""The results of `status` and `verify`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

from filler_dist.checkpoint.journal import Request
from filler_dist.checkpoint.stages import StageProgress
from filler_dist.display.text import count
from filler_dist.errors import listing
from filler_dist.pipeline.verify import Findings
from filler_dist.results.views import Result


@dataclass(frozen=True)
class Status(Result):
    """What `status` found. `str()` gives the command's text, and `to_dict()` its JSON.

    `state` is running, stopped or finished. `holder` has a running job's host and process. `input`
    is the unfinished job's, and `stages` are those that it has begun, with their blocks `done` and
    `total`. `summary` is the finished output's, which a job may be about to replace.
    """

    output: str
    state: str
    holder: dict[str, Any] | None
    input: str | None
    stages: list[dict[str, Any]]
    summary: dict[str, Any] | None

    @classmethod
    def of(
        cls,
        output: str,
        holder: dict[str, Any] | None,
        jobs: list[tuple[list[StageProgress], Request]],
        summary: dict[str, Any] | None,
    ) -> Self:
        """Of several unfinished jobs, the latest is shown."""
        latest = max(jobs, key=lambda job: job[0][-1].started if job[0] else 0, default=None)
        stages, request = latest or ([], {})
        state = "running" if holder else "stopped" if stages or summary is None else "finished"
        blocks = [{"stage": s.title.lower(), "done": s.done, "total": s.total} for s in stages]
        return cls(output, state, holder, request.get("input"), blocks, summary)

    def _headline(self) -> str:
        if who := self.holder:
            return f"{self.output} is being written by process {who['pid']} on {who['host']}."
        if self.state == "finished":
            return f"{self.output} is finished."
        return f"The job for {self.output} has stopped unfinished. The same command carries it on."

    def _facts(self) -> Iterator[tuple[str, object]]:
        yield "Input", self.input
        for stage in self.stages:
            name, done, total = stage.values()
            blocks = f"{done:,} of {count(total, 'block')} ({done / max(total, 1):.0%})"
            yield name.capitalize(), blocks if name != "fit" else "done" if done else "begun"
        if (summary := self.summary) and self.state != "finished":
            yield "Meanwhile", "a finished output is in place"
        elif summary:
            yield "Method", summary["method"]
            if "gaps" in summary:
                yield "Filled", f"{summary['filled']:,} of {count(summary['gaps'], 'gap')}"
            if draws := summary.get("draws"):
                yield "Draws", f"{count(draws, 'completion')}; the counts are of one"


@dataclass(frozen=True)
class Verification(Result):
    """What `verify` found. `str()` gives the command's text, and `to_dict()` its JSON.

    It is `ok` if there are no `faults`. `observed` cells were compared, `filled` gaps were found
    filled, and `left` counts the gaps that stay, by reason. `unchecked` is what was not compared.
    """

    input: str
    output: str
    ok: bool
    faults: list[str]
    observed: int
    filled: int
    left: dict[str, int]
    unchecked: list[str]
    seconds: float

    @classmethod
    def of(
        cls,
        source: str,
        target: str,
        found: Findings,
        flaws: list[str],
        unchecked: list[str],
        seconds: float,
    ) -> Self:
        cells = [f"{n:,} {what}, first {found.first[what]}" for what, n in found.faults.items()]
        counts = found.observed, found.filled, dict(found.left)
        return cls(source, target, not flaws + cells, flaws + cells, *counts, unchecked, seconds)

    def _headline(self) -> str:
        if not self.ok:
            return f"{self.output} does NOT match {self.input}."
        return (
            f"{self.output} matches {self.input}: its {count(self.observed, 'observed cell')} "
            "are identical, and every gap is accounted for."
        )

    def _facts(self) -> Iterator[tuple[str, object]]:
        yield from (("Fault", fault) for fault in self.faults)
        if self.ok:
            yield "Filled", count(self.filled, "gap")
            yield from (("Still missing", f"{count(n, 'cell')} {x}") for x, n in self.left.items())
        yield "Not compared", self.unchecked and listing(self.unchecked)
        yield "Time", f"{self.seconds:,.1f} s"
