"""A model: one fit for each group of variables, and the settings that it was fitted with."""

import json
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np

from filler_dist.methods.base import Loading
from filler_dist.methods.nn.devices import device_label, resolve_device
from filler_dist.model import stored
from filler_dist.model.fit import Fit
from filler_dist.model.stored import Header, Tensors
from filler_dist.model.trial import Trial, load_tried
from filler_dist.settings import Settings

T = TypeVar("T")

# A process holds each predictor once, however many tasks and threads use it.
CACHED_PREDICTORS = 2
_predictors: dict[tuple[str, int, str, str], Any] = {}
_faults: dict[tuple[str, int, str, str], str] = {}  # why a fit does not run on the GPU
_loading = threading.Lock()


@dataclass(frozen=True)
class Model:
    settings: Settings
    fits: tuple[Fit, ...]
    table_columns: tuple[str, ...] = ()  # of the table that it was fitted to, filled or not
    # A user's own torch module. Its weights are in the fit; code is never saved.
    decoder: Any = field(default=None, compare=False)
    # A cache of its own, in place of the process's.
    predictors: dict[Any, Any] | None = field(default=None, compare=False, repr=False)
    # The columns that get scikit-learn's missing indicator, if the fit was asked for that.
    indicators: tuple[str, ...] | None = None
    # A loaded model keeps its stored form, and so its hash. A changed copy does not inherit it.
    _as_read: tuple[Header, Tensors] | None = field(
        default=None, init=False, compare=False, repr=False
    )

    @property
    def text_columns(self) -> dict[str, bool]:
        """Whether each variable held text. A new table may be too short to tell."""
        return {c.name: c.categories is not None for fit in self.fits for c in fit.columns}

    @property
    def is_trained(self) -> bool:
        return any(fit.is_trained for fit in self.fits)

    @property
    def needs_decoder(self) -> bool:
        return any(fit.has_own_decoder for fit in self.fits)

    @property
    def kept(self) -> Self:
        """As it may stay with a finished output: it holds rows only if the user asked for that."""
        if self.settings.donors or all(fit.unaided is None for fit in self.fits):
            return self
        return replace(self, fits=tuple(fit.without_rows() for fit in self.fits))

    @cached_property
    def digest(self) -> str:
        return stored.digest(*self.to_plain())

    def to_plain(self) -> tuple[Header, Tensors]:
        """The model as JSON values and named arrays."""
        if self._as_read:
            return self._as_read
        fits = []
        tensors: Tensors = {}
        for number, (fit, arrays) in enumerate(map(stored.write_fit, self.fits)):
            fits.append(fit)
            tensors |= {f"{number}.{name}": np.require(x, None, "C") for name, x in arrays.items()}
        settings = stored.write_settings(self.settings)
        # Through JSON and back, so that the digest is the same before saving and after.
        header = {"settings": settings, "fits": fits, "table": self.table_columns}
        header |= {} if self.indicators is None else {"indicators": self.indicators}
        return json.loads(json.dumps(header)), tensors

    @classmethod
    def from_plain(cls, header: Header, tensors: Tensors, decoder: Any = None) -> Self:
        fits = (
            stored.read_fit(saved, stored.under(f"{number}.", tensors))
            for number, saved in enumerate(header["fits"])
        )
        settings = stored.read_settings(header["settings"])
        marked = tuple(header["indicators"]) if "indicators" in header else None
        model = cls(settings, tuple(fits), tuple(header["table"]), decoder, indicators=marked)
        object.__setattr__(model, "_as_read", (header, tensors))
        return model


@dataclass(frozen=True)
class Fitted:
    """One of a model's fits, under the settings of the job that fills with it."""

    model: Model
    number: int
    settings: Settings
    draw: int | None = None  # which completion to draw, from 0. Without one, the best estimates.

    @property
    def fit(self) -> Fit:
        return self.model.fits[self.number]

    @property
    def device(self) -> str:
        """What a summary calls the device that the predictor is on."""
        return device_label(self.settings.model_device, _faults.get(self._key, ""))

    def predictor(self, load: Callable[[Fit, Loading], T], trial: Trial) -> T:
        """The fit's weights, ready on this process's device. A GPU must first pass the trial."""
        choice, key = self.settings.model_device, self._key
        device = resolve_device(choice)
        cached = _predictors if self.model.predictors is None else self.model.predictors

        def load_on(device: str) -> T:
            return load(self.fit, Loading(device, self.settings.search, self.model.decoder))

        with _loading:
            predictor = cached.pop(key, None)
            while len(cached) >= CACHED_PREDICTORS:
                del cached[next(iter(cached))]  # the least recently used
            if not predictor and device != "cpu":
                predictor, _faults[key] = load_tried(load_on, trial, choice)
            cached[key] = predictor or load_on(device)
            return cached[key]

    @property
    def _key(self) -> tuple[str, int, str, str]:
        return self.model.digest, self.number, self.settings.model_device, self.settings.search
