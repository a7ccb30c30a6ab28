"""`filler` on MNIST with half the test pixels hidden: its fit, and the errors of its searches."""

import tempfile
from pathlib import Path

import numpy as np
import torch
import zarr

from benchmarks import datasets, peers
from benchmarks.common import filler, parser, record, summary_of, timed
from filler_dist import Imputer
from filler_dist.evaluation.patterns import hide
from filler_dist.methods.base import Loading

COMPARED_ROWS = 2000  # for the slow searches


def rmse(filled: np.ndarray, truth: np.ndarray, cells: np.ndarray) -> float:
    return float(np.sqrt(np.mean((filled - truth)[cells] ** 2, dtype=np.float64)))


def on_a_cluster(folder: Path, train: np.ndarray, test: np.ndarray, gappy: np.ndarray) -> Path:
    """Fit on the training rows of one store and fill it, each by the command with its defaults."""
    source, model, out = folder / "mnist.zarr", folder / "model.safetensors", folder / "out.zarr"
    zarr.create_array(source, data=np.concatenate([train, gappy]), chunks=(2000, 28, 28))
    run, fit_seconds = timed(
        filler, "fit", source, model, "--method=filler", f"--fit-rows=0:{len(train)}"
    )
    summary_of(run)
    summary_of(filler("impute", source, out, "--model", model))
    filled = zarr.open_array(out / "data", mode="r")[len(train) :]
    record(
        "filler_mnist",
        method="filler",
        training_rows="gappy" if np.isnan(train).any() else "complete",
        rmse=rmse(filled, test, np.isnan(gappy)),
        fit_seconds=fit_seconds,
    )
    return model


def searches(model: Path, truth: np.ndarray, rows: np.ndarray) -> None:
    """Each search's error, and the loss that it minimises."""
    fit, hidden = Imputer.load(model).model_.fits[0], np.isnan(rows)
    for name in ("paper", "atlas"):
        predictor = fit.load(Loading("cpu", name))
        search, scaled = (
            predictor.search,
            torch.from_numpy((rows - predictor.low) / predictor.span).float(),
        )
        found = torch.cat([search.find([batch]) for batch in scaled.split(search.batch_rows)])
        decoded = search.decode(found).numpy() * predictor.span + predictor.low
        loss, error = rmse(decoded, truth, ~hidden) ** 2, rmse(decoded, truth, hidden)
        record("filler_mnist", search=name, masked_loss=loss, rmse=error)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--gappy", action="store_true", help="hide half the training pixels too")
    given = options.parse_args()
    train, test = (images.astype(np.float32) / 255 for images in datasets.mnist(given.data))
    gappy = hide(test, "random", 0.5)
    with tempfile.TemporaryDirectory() as folder:
        if given.gappy:
            on_a_cluster(Path(folder), hide(train, "random", 0.5, seed=1), test, gappy)
            return
        model = on_a_cluster(Path(folder), train, test, gappy)
        donors, rows, truth = (x.reshape(len(x), -1) for x in (train, gappy, test))
        rows, truth = rows[:COMPARED_ROWS], truth[:COMPARED_ROWS]
        searches(model, truth, rows)

    for peer in (peers.mean, peers.neighbours):
        error = rmse(peer(donors, rows), truth, np.isnan(rows))
        record("filler_mnist", method=peer.__name__, rmse=error)


if __name__ == "__main__":
    main()
