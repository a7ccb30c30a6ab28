"""Which positions along a dimension the labels of --sel mean. Both ends are included."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from filler_dist.encoding.conventions import LONGITUDE, terms_of
from filler_dist.encoding.masks import numbers_of
from filler_dist.encoding.times import periods
from filler_dist.encoding.times.text import as_text
from filler_dist.errors import InputError, listing
from filler_dist.source import Variable

NEXT_PAIR = re.compile(r",(?=\s*[^\W\d]\w*\s*=)")
NEAR = 1e-3  # of the spacing: how far a stored label may be from the one that it stands for


def selections(given: Any) -> tuple[str, ...]:
    """Each as "DIM=LABELS", from text or from labels and slices by dimension."""
    if isinstance(given, Mapping):
        texts = [f"{dim}={_written(labels)}" for dim, labels in given.items()]
    else:
        several = isinstance(given, Iterable) and not isinstance(given, str)
        texts = [
            one for text in (given if several else [given]) for one in NEXT_PAIR.split(str(text))
        ]
    found: dict[str, str] = {}
    for text in texts:
        dim, _, labels = (part.strip() for part in text.partition("="))
        if not (dim and labels):
            raise InputError(f"--sel takes DIM=A:B or DIM=A, such as time=2020:2021; not {text!r}.")
        if found.setdefault(dim, labels) != labels:
            raise InputError(f"--sel names {dim} twice. Give one range for each dimension.")
    return tuple(f"{dim}={labels}" for dim, labels in sorted(found.items()))


def _written(labels: Any) -> str:
    if isinstance(labels, slice) and labels.step is None:
        return ":".join("" if end is None else _written(end) for end in (labels.start, labels.stop))
    if isinstance(labels, slice) or np.ndim(labels) or isinstance(labels, set):
        raise InputError(
            f"--sel takes a label or a slice without a step, not {labels!r}. For any other "
            "subset, give the result of xarray's own `sel` as the input."
        )
    return str(labels.isoformat() if hasattr(labels, "isoformat") else labels)


@dataclass(frozen=True)
class DimensionLabels:
    """A dimension's labels, as they are stored."""

    coordinate: Variable
    raw: np.ndarray

    def span(self, text: str) -> range:
        text = text.replace("\u2212", "-")
        if axis := periods.TimeAxis.of(self.coordinate, self.raw):
            chosen, extent = axis.within(text), axis.extent
        elif self.coordinate.is_numeric:
            chosen, extent = self._numbers(text)
        else:
            chosen, extent = self._texts(text)
        name = self.coordinate.name
        if chosen is None:
            raise InputError(
                f"--sel {name}={text} is neither a label nor a range A:B. {name} {extent}."
            )
        if not len(places := np.flatnonzero(chosen)):
            raise InputError(f"--sel {name}={text} selects nothing: {name} {extent}.")
        if places[-1] - places[0] >= len(places):
            raise InputError(
                f"--sel {name}={text} selects positions that are not next to each other, since "
                f"{name} is not in order. Sort it with xarray, and give that as the input."
            )
        return range(places[0], places[-1] + 1)

    def _numbers(self, text: str) -> tuple[np.ndarray | None, str]:
        stored, is_known = numbers_of(self.coordinate, self.raw)
        values = np.where(is_known, stored.astype(float), np.nan)
        least, most = np.nanmin(values, initial=np.inf), np.nanmax(values, initial=-np.inf)
        extent = f"runs from {least:.9g} to {most:.9g}"
        if stored.dtype == np.float32:
            extent = f"runs from {np.float32(least)!s} to {np.float32(most)!s}"
        first, colon, last = (part.strip() for part in text.partition(":"))
        try:
            ends = [float(first or "-inf"), float((last if colon else first) or "inf")]
        except ValueError:
            return None, extent
        if terms_of(self.coordinate.name, self.coordinate) & LONGITUDE:
            self._check_meridians(text, ends, values, extent)
        if stored.dtype == np.float32:
            with np.errstate(over="ignore"):
                ends = np.array(ends, np.float32).tolist()
        spacings = np.abs(np.diff(values[is_known]))
        slack = NEAR * spacings.min() if stored.dtype.kind == "f" and len(spacings) else 0
        if not colon and len(spacings):
            extent += f", and its nearest label is {stored[np.nanargmin(abs(values - ends[0]))]!s}"
        return (values >= min(ends) - slack) & (values <= max(ends) + slack), extent

    def _check_meridians(
        self, text: str, ends: list[float], values: np.ndarray, extent: str
    ) -> None:
        """Refuse a range that, around the globe, would mean other cells than it does as numbers."""
        (west, east), name = ends, self.coordinate.name
        if not np.isfinite(ends).all():
            return
        if west > east and values[0] > values[-1]:
            west, east = east, west
        around = (values - west) % 360 <= (east - west if west <= east else (east - west) % 360)
        plain = (values >= min(ends)) & (values <= max(ends))
        is_whole = np.nanmax(values) - np.nanmin(values) > 180
        seen = np.isin(values % 360, values[plain] % 360)  # a last column may repeat the first
        if (around & ~seen).any() and (west <= east or is_whole):
            raise InputError(
                f"--sel {name}={text} passes an end of {name}, which {extent}. Give a range "
                "within that, from west to east; or shift the longitudes with xarray, and give "
                "that as the input."
            )

    def _texts(self, text: str) -> tuple[np.ndarray | None, str]:
        labels = [as_text(label).strip() for label in self.raw]
        extent = f"has {listing(labels)}"
        if text in labels or ":" not in text:
            return np.array([label == text for label in labels], bool), extent
        for colon in re.finditer(":", text):  # a label may have one too
            first, last = text[: colon.start()].strip(), text[colon.end() :].strip()
            if labels and {first, last} <= {"", *labels}:
                ends = (first or labels[0], last or labels[-1])
                places = np.flatnonzero([label in ends for label in labels])
                return np.isin(np.arange(len(labels)), range(places[0], places[-1] + 1)), extent
        return None, extent
