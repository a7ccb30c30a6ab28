"""The error of `guided`, with default settings, beside its peers' on the same gaps.

    python -m benchmarks.accuracy [--data DIR] [--only NAME ...] [--methods NAME ...]

A table is filled by `filler impute`, and "no-donors" is the model that this job keeps.
Each result is saved as it comes, and a second run does only what is left.
Delete benchmarks/results/accuracy to measure again.
"""

import argparse
import json
import statistics
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import filler_dist
from benchmarks import datasets, peers
from benchmarks.common import filler, summary_of, timed
from filler_dist.evaluation.patterns import hide
from filler_dist.io import model_file

RESULTS = Path(__file__).parent / "results" / "accuracy"
# Ma and Ghosh, "EMFlow: Data Imputation in Latent Space via EM and Deep Flow Models", Table 2.
EMFLOW = {10: 0.0726, 30: 0.0832, 50: 0.0986, 70: 0.1260, 90: 0.1951}
IMAGE_GAPS = (
    ("random", 0.125),
    ("random", 0.5),
    ("random", 0.875),
    ("block", 0.25),
    ("block", 0.5),
    ("grid", 0.5),
)
FACE_GAPS = (("random", 0.5), ("block", 0.25))
SMOOTH_ROWS = 50_000

Peer = Callable[[np.ndarray, np.ndarray], np.ndarray]
Errors = dict[str, float]  # by the name of the gaps


@dataclass(frozen=True)
class Problem:
    """Rows to fit on, and one or more gappy copies of `truth` to fill."""

    train: np.ndarray
    truth: np.ndarray
    gappy: dict[str, np.ndarray]
    unit: np.ndarray | float = 1.0

    def errors(self, fill: Callable[[np.ndarray], np.ndarray]) -> Errors:
        """The root mean squared error over the hidden cells."""
        errors = {}
        for name, gappy in self.gappy.items():
            misses = (fill(gappy).reshape(gappy.shape) - self.truth) / self.unit
            errors[name] = float(np.sqrt(np.mean(misses[np.isnan(gappy)] ** 2, dtype=np.float64)))
        return errors


@dataclass(frozen=True)
class Case:
    name: str
    load: Callable[[], Problem]
    peers: dict[str, Peer]
    is_job: bool = False

    def path(self, method: str) -> Path:
        return RESULTS / f"{self.name}.{method}.json"

    def results(self) -> dict[str, Errors]:
        """What has been measured so far, by method."""
        paths = {method: self.path(method) for method in [*self.peers, "no-donors", "guided"]}
        return {
            method: json.loads(path.read_text())["errors"]
            for method, path in paths.items()
            if path.exists()
        }


def pixels(images: np.ndarray) -> np.ndarray:
    return images.astype(np.float32) / 255


def gappy_digits(data: Path | None, rate: float, shape: tuple[int, ...] = (28, 28)) -> Problem:
    train, test = (pixels(images).reshape(-1, *shape) for images in datasets.mnist(data))
    gappy = {f"random {rate:.0%}": hide(test, "random", rate)}
    return Problem(hide(train, "random", rate, seed=1), test, gappy)


def complete_images(
    load: Callable[[], datasets.Split], gaps: tuple[tuple[str, float], ...]
) -> Problem:
    train, test = map(pixels, load())
    test = test[:1000]
    gappy = {f"{pattern} {100 * rate:g}%": hide(test, pattern, rate) for pattern, rate in gaps}
    return Problem(train, test, gappy)


def gappy_table(data: Path | None, name: str, rows: int | None = None) -> Problem:
    return with_gaps(datasets.table(data, name)[:rows])


def with_gaps(truth: np.ndarray) -> Problem:
    gappy = hide(truth, "random", 0.3)
    return Problem(gappy, truth, {"random 30%": gappy}, unit=truth.std(axis=0))


def cases(data: Path | None) -> Iterator[Case]:
    mean: dict[str, Peer] = {"mean": peers.mean}
    for percent in EMFLOW:
        yield Case(f"mnist-gappy-{percent}", partial(gappy_digits, data, percent / 100), mean)
    yield Case("mnist-flat-50", partial(gappy_digits, data, 0.5, (784,)), mean)

    rivals = mean | {"5-neighbours": peers.neighbours, "gaussian": peers.gaussian}
    digits, fashion = partial(datasets.mnist, data), datasets.fashion_mnist
    yield Case("mnist-complete", partial(complete_images, digits, IMAGE_GAPS), rivals)
    yield Case("fashion-complete", partial(complete_images, fashion, IMAGE_GAPS), rivals)

    rivals = mean | {f"{k}-neighbours": partial(peers.neighbours, count=k) for k in (1, 3, 5)}
    for size in datasets.FACE_SIZES:
        faces = partial(datasets.cmu_faces, data, size)
        yield Case(f"faces-{size}", partial(complete_images, faces, FACE_GAPS), rivals)

    rivals = mean | {
        "KNNImputer": peers.knn_imputer,
        "IterativeImputer": peers.iterative_imputer,
        "forest": peers.forest,
    }
    for name in datasets.TABLES:
        yield Case(f"table-{name}", partial(gappy_table, data, name), rivals, is_job=True)
    yield Case(
        "smooth",
        lambda: with_gaps(datasets.smooth_table(SMOOTH_ROWS)),
        mean | {"forest": peers.forest},
        is_job=True,
    )
    yield Case("letter-1000-rows", partial(gappy_table, data, "letter", 1000), mean)


def measure_job(case: Case) -> None:
    problem = case.load()
    with tempfile.TemporaryDirectory() as folder:
        source, out = Path(folder, "in.parquet"), Path(folder, "out.parquet")
        (table := pd.DataFrame(problem.train).add_prefix("x")).to_parquet(source)
        summary, seconds = timed(lambda: summary_of(filler("impute", source, out)))
        kept = filler_dist.Imputer.load(model_file.beside(out))
        fills = {"guided": pd.read_parquet(out), "no-donors": kept.transform(table)}
    for method, filled in fills.items():
        errors = problem.errors(lambda _, filled=filled: filled.to_numpy())
        reported = summary["fits"][0]["check"]["error"]
        save(case, method, {"errors": errors, "fit_seconds": seconds, "job_reported": reported})


def measure(case: Case, method: str) -> None:
    if method == "guided" and case.is_job:
        return measure_job(case)
    problem = case.load()
    if method == "guided":
        imputer, seconds = timed(filler_dist.Imputer("guided", random_state=0).fit, problem.train)
        result = {"errors": problem.errors(imputer.transform), "fit_seconds": seconds}
    else:
        train, peer = problem.train.reshape(len(problem.train), -1), case.peers[method]
        result = {"errors": problem.errors(lambda rows: peer(train, rows.reshape(len(rows), -1)))}
    return save(case, method, result)


def save(case: Case, method: str, result: dict[str, object]) -> None:
    RESULTS.mkdir(parents=True, exist_ok=True)
    case.path(method).write_text(json.dumps(result))


def report(chosen: list[Case]) -> None:
    ratios = {}
    for case in chosen:
        results = case.results()
        for gaps in next(iter(results.values()), {}):
            figures = [f"{method} {errors[gaps]:.4f}" for method, errors in results.items()]
            if case.name.startswith("mnist-gappy"):
                figures.append(f"(EMFlow, published, {EMFLOW[int(case.name[-2:])]:.4f})")
            if {"guided", "forest"} <= results.keys():
                ratios[case.name] = results["guided"][gaps] / results["forest"][gaps]
                figures.append(f"guided/forest {ratios[case.name]:.3f}")
            print(f"{case.name:20} {gaps:13}", *figures, sep="  ")
        if "guided" in results:
            seconds = json.loads(case.path("guided").read_text())["fit_seconds"]
            print(f"{case.name:20} fitted in {seconds:.1f} s")
    if public := [ratio for name, ratio in ratios.items() if name.startswith("table-")]:
        average = statistics.geometric_mean(public)
        print(f"guided/forest, geometric mean of {len(public)} tables: {average:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="local copies; the default is to download")
    parser.add_argument("--only", nargs="+", default=[""], help="cases whose names start so")
    parser.add_argument("--methods", nargs="+", help="measure only these; the default is all")
    options = parser.parse_args()

    chosen = [case for case in cases(options.data) if case.name.startswith(tuple(options.only))]
    for case in chosen:
        for method in [*case.peers, "guided"]:
            if method in (options.methods or [method]) and not case.path(method).exists():
                measure(case, method)
    report(chosen)


if __name__ == "__main__":
    main()
