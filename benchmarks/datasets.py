"""Public data sets, from a folder of local copies or else from their publishers.

The folder holds `mnist.npz`, `cmu_faces.npz`, `tables/NAME.csv.gz` and the cubes, in `wild/`.
"""

import gzip
import re
import tarfile
import urllib.request
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.datasets import fetch_california_housing, load_breast_cancer

CACHE = Path(__file__).parent / "results" / "downloads"
MNIST = "https://storage.googleapis.com/cvdf-datasets/mnist"
FASHION = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion"
DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")
UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases"
IDX_IMAGES = ("train-images-idx3-ubyte.gz", "t10k-images-idx3-ubyte.gz")
IDX_LABELS = ("train-labels-idx1-ubyte.gz", "t10k-labels-idx1-ubyte.gz")

FACE_SIZES = {"quarter": "_4", "half": "_2", "full": ""}  # how the publisher's file names end
# How many columns are features. A label, where a copy has one, comes after them.
TABLES = {
    "letter": 16,
    "california": 8,
    "magic": 10,
    "wine_white": 11,
    "spambase": 57,
    "breast_cancer": 30,
}

# Sea-surface temperature from IPSL-CM4, and gridded observations by Maurer et al.
CUBES = {
    "tos": "https://archive.unidata.ucar.edu/software/netcdf/examples/tos_O1_2001-2002.nc",
    "bcsd": "https://raw.githubusercontent.com/r-spatial/stars/main/inst/nc/bcsd_obs_1999.nc",
}

Split = tuple[np.ndarray, np.ndarray]


def mnist(data: Path | None, labels: bool = False) -> Split:
    """Training and test digits (LeCun, Cortes and Burges), uint8 (n, 28, 28), or their labels."""
    if data is not None:
        suffix = "_labels" if labels else ""
        with np.load(data / "mnist.npz") as copy:
            return copy[f"train{suffix}"], copy[f"test{suffix}"]
    train, test = (
        _read_idx(_download(f"{MNIST}/{name}", "mnist"))
        for name in (IDX_LABELS if labels else IDX_IMAGES)
    )
    return train, test


def fashion_mnist(labels: bool = False) -> Split:
    """Fashion-MNIST (Xiao, Rasul and Vollgraf), from Debian's package where it is installed."""
    train, test = (
        _read_idx(DEBIAN_FASHION / name)
        if DEBIAN_FASHION.exists()
        else _read_idx(_download(f"{FASHION}/{name}", "fashion-mnist"))
        for name in (IDX_LABELS if labels else IDX_IMAGES)
    )
    return train, test


def cmu_faces(data: Path | None, size: str, labels: bool = False) -> Split:
    """The 624 CMU faces (Mitchell) as stored, uint8, or whose they are. Split 80:20 at random."""
    if data is not None:
        with np.load(data / "cmu_faces.npz") as copy:
            faces, people = copy[size], copy["person"]
    else:
        faces, people = _download_faces(FACE_SIZES[size])
    rows = (people if labels else faces)[np.random.default_rng(0).permutation(len(faces))]
    cut = round(0.8 * len(rows))
    return rows[:cut], rows[cut:]


def table(data: Path | None, name: str) -> np.ndarray:
    """One of `TABLES` without its label, as float64."""
    if data is not None:
        frame = pd.read_csv(data / "tables" / f"{name}.csv.gz")
    else:
        frame = _download_table(name)
    return frame.iloc[:, : TABLES[name]].to_numpy(np.float64)


def smooth_table(rows: int, seed: int = 0) -> np.ndarray:
    """Six smooth functions of three hidden numbers, with little noise."""
    rng = np.random.default_rng(seed)
    u, v, w = rng.uniform(-1, 1, (3, rows))
    columns = u + v, np.sin(3 * u), v * w, np.exp(w), np.cos(2 * u + v), u**2 - w
    return np.column_stack(columns) + 0.01 * rng.normal(size=(rows, len(columns)))


def cube(data: Path | None, name: str) -> xr.Dataset:
    """The (time, y, x) variables of one of `CUBES`, with NaN for land or sea."""
    url = CUBES[name]
    path = _download(url, name) if data is None else data / "wild" / url.rsplit("/", 1)[1]
    whole = xr.load_dataset(path, decode_times=False).drop_encoding()
    return whole[[name for name, variable in whole.items() if variable.ndim == 3]]


def _download_table(name: str) -> pd.DataFrame:
    def uci(path: str, separator: str = ",", header: int | None = None) -> pd.DataFrame:
        return pd.read_csv(_download(f"{UCI}/{path}", name), sep=separator, header=header)

    loaders = {
        "letter": lambda: uci("letter-recognition/letter-recognition.data").iloc[:, 1:],
        "california": lambda: fetch_california_housing(data_home=CACHE, as_frame=True).data,
        "magic": lambda: uci("magic/magic04.data"),
        "wine_white": lambda: uci("wine-quality/winequality-white.csv", ";", header=0),
        "spambase": lambda: uci("spambase/spambase.data"),
        "breast_cancer": lambda: load_breast_cancer(as_frame=True).data,
    }
    return loaders[name]()


def _download_faces(suffix: str) -> tuple[np.ndarray, np.ndarray]:
    """The images, and a number for the person in each. Every person has a folder."""
    with tarfile.open(_download(f"{UCI}/faces-mld/faces.tar.gz", "faces")) as archive:
        files = {
            member.name: archive.extractfile(member).read()
            for member in archive
            if member.isfile() and re.search(rf"(open|sunglasses){suffix}\.pgm$", member.name)
        }
    names = sorted(files)
    _, people = np.unique([Path(name).parent.name for name in names], return_inverse=True)
    return np.stack([_read_pgm(files[name]) for name in names]), people


def _read_pgm(content: bytes) -> np.ndarray:
    """Stored values of a text or binary PGM file. Image libraries would rescale them."""
    kind, width, height, _ = content.split(maxsplit=4)[:4]
    shape = int(height), int(width)
    if kind == b"P2":
        return np.array(content.split()[4:], dtype=np.uint8).reshape(shape)
    return np.frombuffer(content[-shape[0] * shape[1] :], np.uint8).reshape(shape)


def _read_idx(path: Path) -> np.ndarray:
    content = gzip.decompress(path.read_bytes())
    shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape).copy()


def _download(url: str, folder: str) -> Path:
    path = CACHE / folder / url.rsplit("/", 1)[1]
    if not path.exists():
        with urllib.request.urlopen(url, timeout=60) as response:
            content = response.read()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return path
