"""Public series, and the gaps that are hidden in them.

The folder of data holds `series/NAME.csv.gz` and `wild/AirQualityUCI.csv`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

FIVE = ("air", "etth1", "tharandt", "aqi36", "beijing")
CONSTANTS = ["Age", "Gender", "Height"]  # of an ICU stay
# TSI-Bench: Du et al., arXiv 2406.12747
WINDOW, VALIDATION, TEST = 48, "2017-09", "2018-02"
TSI_MASKS = ("points10", "points50", "subsequence", "block")


@dataclass(frozen=True)
class Case:
    frame: pd.DataFrame  # as a user has it: in its own units, and with its time
    columns: list[str]  # the measurements
    day: int = 24  # steps
    group: str | None = None  # tells the series apart; each one's rows are together and in order
    options: dict[str, Any] = field(default_factory=dict)  # of the Imputer
    truth: Any = None  # (n, d) of the cells that are scored, and NaN elsewhere
    centre: Any = None  # (d,) these two standardise it
    unit: Any = None

    @property
    def values(self) -> np.ndarray:
        return self.frame[self.columns].to_numpy(float)

    @property
    def labels(self) -> np.ndarray:
        return self.frame[self.group].to_numpy() if self.group else np.zeros(len(self.frame))

    def hiding(self, hidden: np.ndarray) -> "Case":
        values, frame = self.values, self.frame.copy()
        frame[self.columns] = np.where(hidden, np.nan, values)
        truth, spread = np.where(hidden, values, np.nan), np.nanstd(values, axis=0)
        centre, unit = np.nanmean(values, axis=0), np.where(spread > 0, spread, 1)
        return replace(self, frame=frame, truth=truth, centre=centre, unit=unit)


def cases(data: Path, seed: int) -> dict[str, Callable[[], Case]]:
    found = {
        f"{name}-{pattern.__name__}": partial(_with_pattern, data, name, pattern, seed)
        for name in (*FIVE, "los_loop")
        for pattern in (scattered, outages)
    }
    for setting in ("whole", "windows"):
        for mask in TSI_MASKS:
            found[f"tsi_{setting}-{mask}"] = partial(tsi_bench, data, mask, setting, seed)
    return found | {"aqi36-real": partial(real_gaps, data), "icu": partial(icu, data, seed)}


def load(data: Path, name: str) -> Case:
    match name:
        case "air":
            reading = {"sep": ";", "decimal": ",", "na_values": ["-200", "-200,0"]}
            frame = pd.read_csv(data / "wild" / "AirQualityUCI.csv", **reading).dropna(how="all")
            return _after(2, frame.iloc[:, :15].drop(columns="NMHC(GT)"))
        case "etth1":
            return _after(1, _read(data, "ETTh1"))
        case "tharandt":
            return _after(3, _read(data, "tharandt1998"), day=48)
        case "aqi36":
            return _after(1, _read(data, "aqi36_ground"))
        case "beijing":
            frame = _read(data, "beijing_3_stations").query("station == 'Changping'")
            return _after(4, frame.drop(columns=["No", "wd", "station"]))
    return _after(0, _read(data, "los_loop_speed"), day=288, options={"time": "rows"})


def scattered(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    return rng.random(shape) < 0.3


def outages(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    hidden = np.zeros(shape, bool)
    for column in hidden.T:
        while column.mean() < 0.2:
            length = rng.integers(6, 73)
            start = rng.integers(len(column) - length + 1)
            column[start : start + length] = True
    return hidden


def real_gaps(data: Path) -> Case:
    case = load(data, "aqi36")
    return case.hiding(_read(data, "aqi36_missing")[case.columns].isna().to_numpy())


def icu(data: Path, seed: int) -> Case:
    """The constant fields lose cells too, but are not scored."""
    case = _after(2, _read(data, "physionet2012_seta_2000"), group="RecordID")
    case = case.hiding(np.random.default_rng(seed).random(case.values.shape) < 0.1)
    return replace(case, truth=np.where(np.isin(case.columns, CONSTANTS), np.nan, case.truth))


def tsi_bench(data: Path, mask: str, setting: str, seed: int) -> Case:
    """Each part is cut into windows. The hours left at its end have gaps too, and no score."""
    case = load(data, "etth1")
    dates = case.frame["date"]
    part = (dates >= VALIDATION).to_numpy(int) + (dates >= TEST).to_numpy(int)
    hour = (np.arange(len(part)) - part.searchsorted(part)) % WINDOW
    window = np.cumsum(hour == 0) - 1
    is_whole = np.bincount(window)[window] == WINDOW

    shape = window[-1] + 1, WINDOW, len(case.columns)
    train = case.values[part == 0]
    case = case.hiding(_tsi_mask(mask, shape, np.random.default_rng(seed))[window, hour])
    truth = np.where((is_whole & (part == 2))[:, None], case.truth, np.nan)
    case = replace(case, truth=truth, centre=train.mean(axis=0), unit=train.std(axis=0))
    if setting == "whole":
        return case
    frame = case.frame.assign(window=window)[is_whole].reset_index(drop=True)
    grouped = {"group": "window", "options": {"group": "window"}}
    return replace(case, frame=frame, truth=truth[is_whole], **grouped)


def _tsi_mask(name: str, shape: tuple[int, int, int], rng: np.random.Generator) -> np.ndarray:
    if name.startswith("points"):
        return rng.random(shape) < int(name.removeprefix("points")) / 100
    length, width, each = (36, 1, 2 / 3) if name == "subsequence" else (6, 6, 3.36)
    pairs = rng.permutation(list(np.ndindex(shape[0], shape[2] - width + 1)))
    hidden = np.zeros(shape, bool)
    for window, column in np.resize(pairs, (round(each * len(pairs)), 2)):
        start = rng.integers(WINDOW - length + 1)
        hidden[window, start : start + length, column : column + width] = True
    return hidden


def _with_pattern(data: Path, name: str, pattern: Callable[..., np.ndarray], seed: int) -> Case:
    case = load(data, name)
    return case.hiding(pattern(case.values.shape, np.random.default_rng(seed)))


def _read(data: Path, name: str) -> pd.DataFrame:
    return pd.read_csv(data / "series" / f"{name}.csv.gz", na_values=[-9999])


def _after(keys: int, frame: pd.DataFrame, **fields: Any) -> Case:
    """The first columns say when, and of whom."""
    return Case(frame.reset_index(drop=True), list(frame.columns[keys:]), **fields)
