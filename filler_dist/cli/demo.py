"""`filler demo`: the whole job, on the handwritten digits that ship with scikit-learn."""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from sklearn.datasets import load_digits

from filler_dist.api.jobs import impute
from filler_dist.cluster.clients import Cluster
from filler_dist.display.progress import Reporter
from filler_dist.display.text import Printed, table
from filler_dist.io.zarr.reader import quiet_zarr
from filler_dist.storage.guards import check_apart, check_replaceable

METHODS = ("mean", "filler", "guided")
GAP_RATE, WHITE = 0.5, 16
SHADES = " .:-=+*#%@"
TITLE = "Digits for the filler demo (Alpaydin and Kaynak, UCI)"


@dataclass(frozen=True)
class Demo(Printed):
    folder: str
    scores: dict[str, dict[str, float]]  # by method
    picture: list[str]

    def __str__(self) -> str:
        rows = [
            (method, f"{x['rmse']:.3f}", f"{x['seconds']:.1f}", f"{self.folder}/{method}.zarr")
            for method, x in self.scores.items()
        ]
        return "\n".join([
            "Half the pixels of 1,797 digits were hidden, and filled again. One of them:", "",
            *self.picture, "",
            *table(("method", "RMSE (pixels 0 to 1)", "seconds", "store"), rows), "",
            f"Next: filler inspect {self.folder}/digits.zarr",
        ])  # fmt: skip


def demo(folder: str = "filler-demo", **options: Any) -> Demo:
    truth = (load_digits().images / WHITE).astype(np.float32)
    hidden = np.random.default_rng(0).random(truth.shape) < GAP_RATE
    gappy = np.where(hidden, np.nan, truth)
    source = Path(folder).expanduser().resolve() / "digits.zarr"
    _write(gappy, source)

    options["overwrite"] = True
    scores, pictures = {}, {"true": truth[0], "gappy": gappy[0]}
    cluster = Cluster(**{x: options.pop(x, None) for x in ("scheduler", "workers", "memory_limit")})
    device = options.get("device") or "auto"
    with nullcontext() if cluster.is_unasked else cluster.connect(device=device) as client:
        for method in METHODS:
            Reporter(options.get("progress", True)).say(f"Filling with {method}.")
            target = source.with_name(f"{method}.zarr")
            summary = impute(source, target, method=method, client=client, **options)
            filled = xr.open_zarr(target, chunks=None)["pixels"].to_numpy()
            rmse = float(np.sqrt(np.mean((filled - truth)[hidden] ** 2)))
            scores[method], pictures[method] = {"rmse": rmse, "seconds": summary.seconds}, filled[0]
    lines = zip(*(map(_shade, picture) for picture in pictures.values()), strict=True)
    return Demo(str(Path(folder)), scores, table(list(pictures), lines))


def _write(pixels: np.ndarray, path: Path) -> None:
    check_apart(path, [])
    if path.exists():
        metadata = path / "zarr.json"
        is_ours = metadata.is_file() and TITLE in metadata.read_text(encoding="utf-8")
        check_replaceable(path, is_ours, overwrite=True)
    digits = xr.Dataset({"pixels": (("digit", "y", "x"), pixels)}, attrs={"title": TITLE})
    with quiet_zarr():
        digits.to_zarr(path, mode="w", zarr_format=3, encoding={"pixels": {"chunks": (256, 8, 8)}})


def _shade(row: np.ndarray) -> str:
    cells = ("?" if np.isnan(x) else SHADES[round(x * (len(SHADES) - 1))] for x in row)
    return "".join(cell * 2 for cell in cells)
