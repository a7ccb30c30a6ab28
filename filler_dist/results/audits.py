"""The results of `status` and `verify`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

from filler_dist.checkpoint.journal import Request
from filler_dist.checkpoint.stages import StageProgress
from filler_dist.display import html
from filler_dist.display.text import Printed, count, facts, printable
from filler_dist.errors import listing
from filler_dist.pipeline.verify import Findings


class Audit(Printed):
    """A headline and facts."""

    def __str__(self) -> str:
        return "\n".join([printable(self._headline()), *facts(self._facts())])

    def _repr_html_(self) -> str:
        return html.view(self._headline(), self._facts())

    def _headline(self) -> str:
        raise NotImplementedError

    def _facts(self) -> Iterator[tuple[str, object]]:
        raise NotImplementedError


@dataclass(frozen=True)
class Status(Audit):
    output: str
    state: str  # running, stopped or finished
    holder: dict[str, Any] | None  # the host and process of a running job
    input: str | None  # of the unfinished job
    stages: list[dict[str, Any]]  # those that it has begun, with their blocks: done and total
    summary: dict[str, Any] | None  # of the finished output, which a job may be about to replace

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
        if self.state == "stopped":
            return (
                f"The job for {self.output} has stopped unfinished. The same command carries it on."
            )
        return f"{self.output} is finished."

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
            yield (
                "Filled",
                "gaps" in summary and f"{summary['filled']:,} of {count(summary['gaps'], 'gap')}",
            )


@dataclass(frozen=True)
class Verification(Audit):
    input: str
    output: str
    ok: bool
    faults: list[str]
    observed: int  # cells that were compared
    filled: int
    left: dict[str, int]  # gaps that stay, by reason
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
