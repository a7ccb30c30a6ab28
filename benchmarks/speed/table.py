"""The table that the benchmark prints, in Markdown."""

import sys
import time
from collections.abc import Iterable
from typing import NamedTuple


class Line(NamedTuple):
    """One result. Every field but `met` is printed as it is."""

    what: str  # "`filler`, 784 features"
    measured: str  # "52,000 rows/s"
    beside: str = ""  # "260 times the paper's search (200 rows/s)"
    target: str = ""  # "250 times"
    met: bool | None = None


def show(title: str, lines: Iterable[Line], start: float) -> list[Line]:
    """Print each line to stderr as it comes, and then the table to stdout."""
    known = []
    for line in lines:
        seconds = time.perf_counter() - start
        print(f"{seconds:4.0f} s  {line.what}: {line.measured}", file=sys.stderr)
        known.append(line)
    print(f"\n{title}\n\n{markdown(known)}", flush=True)
    return known


def markdown(lines: Iterable[Line]) -> str:
    verdicts = {True: ": met", False: ": **missed**", None: ""}
    rows = [("", "measured", "beside", "target")]
    rows += [(x.what, x.measured, x.beside, x.target + verdicts[x.met]) for x in lines]
    header, *body = (f"| {' | '.join(row)} |" for row in rows)
    return "\n".join([header, "|---|---|---|---|", *body])
