"""Progress: a bar in a terminal or a notebook's cell, and a plain line now and then in a log."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tqdm import tqdm

from filler_dist.display import html
from filler_dist.methods.base import Progress

QUIET_SECONDS = 2  # short work shows nothing
LIVE_SECONDS, LOG_SECONDS = 0.2, 10
PACE_SECONDS = 1, 60  # the least and the most work that a first estimate waits for
LINE = "{desc}: {percentage:.0f}% ({n:,} of {total:,})"
OPEN_LINE = "{desc}: {n:,} {unit}"
BAR = "{l_bar}{bar}| {n:,} of {total:,}"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reporter:
    enabled: bool = True

    def say(self, text: str) -> None:
        if self.enabled:  # a notebook paints stderr as a warning
            print(text, file=sys.stdout if _in_notebook() else sys.stderr, flush=True)

    @contextmanager
    def stage(self, name: str, unit: str, initial: int = 0) -> Iterator[Progress]:
        """Show one stage of work, which reports to the function that this yields.

        `initial` units were done before. Reports count them; the rate and the time left do not.
        """
        cell = _Cell() if self.enabled and _in_notebook() else None
        terminal, pace = not cell and sys.stderr.isatty(), _Pace(unit, initial)
        with tqdm(
            desc=name,
            unit=unit,
            initial=initial,
            disable=not self.enabled,
            delay=QUIET_SECONDS,
            file=sys.stderr if terminal else cell or _Lines(),
            mininterval=LIVE_SECONDS if terminal or cell else LOG_SECONDS,
            miniters=1,
        ) as bar:

            def advance(done: int, total: int) -> None:
                bar.total = total or None  # 0: not known
                counts = OPEN_LINE if not total else BAR if terminal else LINE
                bar.bar_format = counts + pace.told(done, total)
                if cell:
                    cell.counts = {"done": done, "total": total}
                bar.update(done - bar.n)

            yield advance
        log.info("%s: took %.1f s", name, time.monotonic() - pace.started)


class _Pace:
    """A stage's rate since its first finished unit, which also paid for imports and setting up."""

    def __init__(self, unit: str, initial: int) -> None:
        self.unit, self.initial, self.started = unit, initial, time.monotonic()
        self.first: tuple[float, int] | None = None  # when it came, and the count then

    def told(self, done: int, total: int) -> str:
        """The end of a line, which is empty until the rate is known."""
        if not (rate := self._rate(done, total, time.monotonic())):
            return ""
        left = f", {tqdm.format_interval(max(0, total - done) / rate)} left" if total else ""
        return f", {rate:,.2f} {self.unit}/s{left}"

    def _rate(self, done: int, total: int, now: float) -> float:
        if not self.first or done < self.first[1]:
            self.first = (now, done) if done > self.initial else None
        (then, before), (least, most) = self.first or (now, done), PACE_SECONDS
        # Workers that begin together end their first blocks together, which tells nothing.
        if done > before and now - then >= min(max(least, then - self.started), most):
            return (done - before) / (now - then)
        is_over = done == total and now > self.started
        return (done - self.initial) / (now - self.started) if is_over else 0


class _Lines:
    """Turns each redrawing of a bar into a line of its own."""

    def write(self, text: str) -> None:
        if line := " ".join(text.split()):
            self.show(line)

    def show(self, line: str) -> None:
        print(line, file=sys.stderr, flush=True)

    def flush(self) -> None:
        pass


class _Cell(_Lines):
    """Redraws one output of the running cell. Unlike a widget, it needs no extension."""

    def __init__(self) -> None:
        from IPython.display import display

        self.counts = {"done": 0, "total": 0}
        # Placed now: reports may come from a thread whose output goes to an earlier cell.
        self.output = display({"text/plain": ""}, raw=True, display_id=True)

    def show(self, line: str) -> None:
        bar = html.TEMPLATES.get_template("bar.html").render(self.counts, line=line)
        self.output.update({"text/plain": line, "text/html": bar}, raw=True)


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def log_stage(stage: str, done: int = 0, total: int = 0) -> None:
    """That a stage has begun, or how far it is. The record has `stage` and `done`."""
    text = f"{stage}: {done:,} of {total:,} done" if total else f"{stage}: begun"
    level = logging.DEBUG if 0 < done < total else logging.INFO
    log.log(level, text, extra={"stage": stage, "done": done})
