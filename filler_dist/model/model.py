"""A model: one fit for each family of variables, and the settings that it was fitted with."""

import json
import threading
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from filler_dist.layouts.arrange import Arrangement, arrange_like
from filler_dist.methods.base import Estimates, Predictor, StdPredictor
from filler_dist.methods.nn.devices import resolve_device
from filler_dist.methods.nn.gpus import device_label
from filler_dist.model import stored
from filler_dist.model.fit import Fit
from filler_dist.model.stored import Header, Tensors
from filler_dist.settings import Settings
from filler_dist.source import Source

# A process holds each predictor once, however many tasks and threads use it.
CACHED_PREDICTORS = 2
_predictors: dict[tuple[str, int, str, str], Predictor] = {}
_loading = threading.Lock()


@dataclass(frozen=True)
class Model:
    settings: Settings
    fits: tuple[Fit, ...]
    table_columns: tuple[str, ...] = ()  # of the table that it was fitted to, filled or not
    # A user's own torch module. Its weights are in the fit; code is never saved.
    decoder: Any = field(default=None, compare=False)
    # A loaded model keeps its stored form, and so its hash. A changed copy does not inherit it.
    _as_read: tuple[Header, Tensors] | None = field(
        default=None, init=False, compare=False, repr=False
    )

    def arrange(self, source: Source, settings: Settings) -> Arrangement:
        """Match an input's variables and columns to the model's."""
        fits = [(fit.columns, fit.sample_dims, fit.is_tiled) for fit in self.fits]
        return arrange_like(source, settings, fits, self.settings)

    def estimate(
        self, number: int, values: np.ndarray, cells: np.ndarray, settings: Settings
    ) -> tuple[Estimates, str]:
        """Estimates that cover `cells` and broadcast to (n, d), and the model's device, if any.

        Their standard deviations are NaN unless the settings ask for them.
        """
        fit = self.fits[number]
        if fit.method == "mean" or not cells.any():
            return Estimates(fit.mean_fills, fit.mean_std), ""
        predictor, device = self.predictor(number, settings)
        wanted = np.asarray(cells.any(axis=1))
        if settings.uncertainty:
            assert isinstance(predictor, StdPredictor)  # Settings refuses the other methods
            return fit.estimate_with_std(predictor, values, wanted), device
        return Estimates(fit.estimate(predictor, values, wanted), fit.means * np.nan), device

    def predictor(self, number: int, settings: Settings) -> tuple[Any, str]:
        """A fit's weights, ready on this process's device; and that device."""
        device, search = resolve_device(settings.device), settings.search
        key = (self.digest, number, device, search)
        with _loading:
            predictor = _predictors.pop(key, None)
            while len(_predictors) >= CACHED_PREDICTORS:
                del _predictors[next(iter(_predictors))]  # the least recently used
            _predictors[key] = predictor or self.fits[number].load(device, search, self.decoder)
            return _predictors[key], device_label(settings.device)

    @property
    def text_columns(self) -> dict[str, bool]:
        """Whether each variable held text. A new table may be too short to tell."""
        return {c.name: c.words is not None for fit in self.fits for c in fit.columns}

    @property
    def needs_decoder(self) -> bool:
        return any(fit.has_own_decoder for fit in self.fits)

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
        return json.loads(json.dumps(header)), tensors

    @classmethod
    def from_plain(cls, header: Header, tensors: Tensors, decoder: Any = None) -> Self:
        fits = (
            stored.read_fit(saved, stored.under(f"{number}.", tensors))
            for number, saved in enumerate(header["fits"])
        )
        settings = stored.read_settings(header["settings"])
        model = cls(settings, tuple(fits), tuple(header["table"]), decoder)
        object.__setattr__(model, "_as_read", (header, tensors))
        return model
