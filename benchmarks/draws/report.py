"""The figures that have been saved so far, as lines of text."""

from collections.abc import Iterator

import pandas as pd

from benchmarks.draws import designs
from benchmarks.draws.cases import Case, Design, Figures, PublicTable
from benchmarks.draws.methods import MICE, MICEFOREST, OURS

Results = dict[str, dict[int, Figures]]  # by method and run


def report(case: Case) -> Iterator[str]:
    results = {method: runs for method in case.methods if (runs := case.results(method))}
    if isinstance(case, Design):
        lines = _design(results)
    elif isinstance(case, PublicTable):
        lines = _table(results)
    else:
        lines = _large(results, case.options.rows)
    return (f"{case.name:20} {line}" for line in lines)


def extrapolate(seconds: dict[int, float], rows: int) -> float:
    """Along the line through the two largest parts, so that a fixed cost counts only once."""
    (small, quick), (large, slow) = sorted(seconds.items())[-2:]
    return slow + (slow - quick) / (large - small) * (rows - large)


def _design(results: Results) -> Iterator[str]:
    scores = {method: designs.score([*runs.values()]) for method, runs in results.items()}
    for method, x in scores.items():
        yield (
            f"{method:15} {len(results[method]):4} runs  bias {x.bias:+5.1f}% ± {x.bias_error:.1f}"
            f"  coverage {x.coverage:5.1f}% ± {x.coverage_error:.1f}  width {x.width:.4f}"
            f"  {'valid' if x.is_valid else 'not valid'}"
        )
    for method in MICE:
        if both := results.get(OURS, {}).keys() & results.get(method, {}).keys():
            ours, theirs = (
                designs.score([results[x][run] for run in both]) for x in (OURS, method)
            )
            remark = "" if scores[method].is_valid else ", which is not valid"
            yield f"width {ours.width / theirs.width:.3f} of that of {method}{remark}"


def _table(results: Results) -> Iterator[str]:
    for method, runs in results.items():
        figures = pd.DataFrame(runs.values())
        variance = _mean_and_range(100 * figures["variance"], 1)
        rms, mean = (_mean_and_range(figures[f"correlation_{x}"], 4) for x in ("rms", "mean"))
        yield (
            f"{method:15} seeds {len(runs)}  variance kept, % {variance}"
            f"  correlations' error, RMS {rms}, mean {mean}"
        )


def _mean_and_range(figures: pd.Series, decimals: int) -> str:
    mean, least, most = (f"{x:.{decimals}f}" for x in figures.agg(["mean", "min", "max"]))
    return f"{mean} ({least} to {most})" if len(figures) > 1 else mean


def _large(results: Results, rows: int) -> Iterator[str]:
    for method, runs in results.items():
        for size, x in runs.items():
            yield (
                f"{method:15} {designs.DRAWS if method == OURS else 1} x {size:,} rows in "
                f"{x['seconds']:.1f} s  variance kept, % {100 * x['variance']:.1f}"
                f"  correlations' error, RMS {x['correlation_rms']:.4f}"
            )
    parts = {size: x["seconds"] for size, x in results.get(MICEFOREST, {}).items()}
    if len(parts) > 1:
        seconds = designs.DRAWS * extrapolate(parts, rows)
        yield f"{MICEFOREST:15} {designs.DRAWS} x {rows:,} rows in {seconds:.0f} s, extrapolated"
        if OURS in results:
            yield f"{seconds / results[OURS][rows]['seconds']:.1f} times as fast as {MICEFOREST}"
