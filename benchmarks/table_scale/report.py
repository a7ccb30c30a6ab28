"""The medians of the runs, and how they stand to the targets."""

from collections.abc import Iterator
from statistics import median

from benchmarks.table_scale.runs import WORKERS, Figures

OURS, ALONE = WORKERS
Results = dict[str, dict[str, list[Figures]]]  # by part, and by tool


def report(results: Results) -> Iterator[str]:
    yield from ("", "| part | tool | figure | median | range |", "|---|---|---|---|---|")
    for part, tools in results.items():
        for tool, runs in tools.items():
            for name in runs[0]:
                values = [run[name] for run in runs]
                spread = f"{min(values):.4g} to {max(values):.4g}"
                yield f"| {part} | {tool} | {name} | {median(values):.4g} | {spread} |"
    yield from ("", "| part | of the medians | measured | target |", "|---|---|---|---|")
    for part, tools in results.items():
        medians = {
            tool: {name: median(run[name] for run in runs) for name in runs[0]}
            for tool, runs in tools.items()
        }
        yield from (f"| {part} | {a} | {x:.2f} | {b} |" for a, x, b in _standing(part, medians))


def _standing(part: str, medians: dict[str, Figures]) -> Iterator[tuple[str, float, str]]:
    ours = medians[OURS]
    if not (peers := {tool: x["seconds"] for tool, x in medians.items() if tool not in WORKERS}):
        yield "CPU seconds", ours["cpu_seconds"], "at most 10"
        return
    faster, most = min(peers, key=peers.__getitem__), 1.5 if part == "parquet" else 3
    yield f"time against {faster}", ours["seconds"] / peers[faster], f"at most {most}"
    yield "the client's % of the CPU time", ours["client_cpu_percent"], "under 10"
    if ALONE in medians:
        yield "two workers against one", medians[ALONE]["seconds"] / ours["seconds"], "at least 1.7"
    for who in ("client", "worker"):
        growth = ours[f"{who}_mb"] / ours[f"{who}_mb_at_tenth"]
        yield f"a {who}'s memory against a tenth of the rows", growth, "at most 1.2"
