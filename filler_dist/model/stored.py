"""The stored form of settings and fits. Its keys are spelled out, so the classes may change.

A key that came after format 1 is written only where it says something, and its absence reads as
things were before it.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np

from filler_dist.encoding.categorical import Categories
from filler_dist.encoding.columns import Columns
from filler_dist.errors import InputError, listing
from filler_dist.methods.base import Weights
from filler_dist.methods.levels.effects import LevelEffects
from filler_dist.methods.validation.scoring import Validation
from filler_dist.model.covariates import Covariates, FittedDate, FittedKey
from filler_dist.model.fit import ROWS, TILES, Fit, Unaided
from filler_dist.settings import BEFORE, Settings
from filler_dist.stats.angles import Angles
from filler_dist.stats.constraints import ColumnLimits, Constraints, Equation, Order
from filler_dist.stats.dates import Aspect
from filler_dist.stats.one_hot import OneHot
from filler_dist.stats.skips import Skip
from filler_dist.stats.statistics import Statistics
from filler_dist.stats.support import Resolution, Support

Header = dict[str, Any]
Tensors = dict[str, np.ndarray]

TILED = {ROWS: False, TILES: True}  # these layouts are stored as a flag, and any other by its kind

VALIDATION_KEYS = ("cells", "error", "mean_error", "unit", "columns", "drift", "coverage")


def write_settings(settings: Settings) -> Header:
    """Options are stored under their public names."""
    before = _before()
    values = {option.name: getattr(settings, option.name) for option in fields(settings)}
    return {name: x for name, x in values.items() if name not in before or x != before[name]}


def read_settings(saved: Mapping[str, Any]) -> Settings:
    if unknown := saved.keys() - {option.name for option in fields(Settings)}:
        raise InputError(
            f"This was stored with options that this release lacks: {listing(sorted(unknown))}. "
            "Upgrade filler-dist."
        )
    return Settings.of(_before() | dict(saved))


def write_fit(fit: Fit) -> tuple[Header, Tensors]:
    header = {
        "method": fit.method,
        "columns": [_write_columns(columns) for columns in fit.columns],
        "sample_dims": fit.sample_dims,
        "levels": fit.levels,
        "config": fit.weights.config,
        "check": _write_validation(fit.validation),
        "training_rows": fit.training_rows,
        "device": fit.device,
        "tiled": TILED.get(fit.layout, False),
    }
    since_format_2 = {
        "angles": fit.angles.turns,
        "values": fit.support.values,
        "resolutions": fit.support.resolutions,
        "skips": fit.skips,
        "layout": fit.layout not in TILED and fit.layout,
        "series": fit.series,
        "by_length": fit.validation and fit.validation.by_length,
        "one_hot": fit.one_hot,
        "dates": [date._asdict() for date in fit.covariates.dates],
        "keys": [key.name for key in fit.covariates.keys],
        "equations": fit.constraints.equations,
        "orders": fit.constraints.orders,
        "limits": fit.constraints.limits,
        "unaided": fit.unaided and {"check": _write_validation(fit.unaided.validation)},
    }
    tensors = {
        "whole": fit.whole,
        **fit.statistics.to_arrays("statistics"),
        **{f"weights.{name}": tensor for name, tensor in fit.weights.tensors.items()},
    }
    if fit.covariates:
        tensors |= fit.covariates.statistics.to_arrays("covariates")
        tensors |= {f"keys.{n}": key.hashes for n, key in enumerate(fit.covariates.keys)}
    tensors |= _write_effects("effects.", fit.effects)
    if fit.unaided:
        _, factors, effects = fit.unaided
        tensors |= _write_effects("unaided.effects.", effects)
        tensors |= {} if factors is None else {"unaided.std_factors": factors}
    return header | {key: x for key, x in since_format_2.items() if x}, tensors


def read_fit(saved: Header, tensors: Tensors) -> Fit:
    resolutions = _by_column(saved.get("resolutions", {}))
    return Fit(
        columns=tuple(map(_read_columns, saved["columns"])),
        sample_dims=tuple(saved["sample_dims"]),
        statistics=Statistics.from_arrays("statistics", tensors),
        whole=tensors["whole"],
        levels=_by_column(saved["levels"]),
        method=saved["method"],
        weights=Weights(saved["config"], under("weights.", tensors)),
        validation=saved["check"] and _read_validation(saved["check"], saved.get("by_length", [])),
        training_rows=saved["training_rows"],
        device=saved["device"],
        layout=saved.get("layout", TILES if saved["tiled"] else ROWS),
        angles=Angles(_by_column(saved.get("angles", {}))),
        support=Support(
            _by_column(saved.get("values", {})),
            {column: Resolution(*pair) for column, pair in resolutions.items()},
        ),
        skips=tuple(Skip(*skip) for skip in saved.get("skips", ())),
        series=saved.get("series"),
        one_hot=tuple(OneHot(*group) for group in saved.get("one_hot", ())),
        covariates=_read_covariates(saved, tensors),
        effects=_read_effects("effects.", tensors),
        constraints=Constraints(
            tuple(Equation(*equation) for equation in saved.get("equations", ())),
            tuple(Order(*order) for order in saved.get("orders", ())),
            tuple(ColumnLimits(*limits) for limits in saved.get("limits", ())),
        ),
        unaided=_read_unaided(saved["unaided"], tensors) if "unaided" in saved else None,
    )


def under(prefix: str, tensors: Tensors) -> Tensors:
    return {name.removeprefix(prefix): x for name, x in tensors.items() if name.startswith(prefix)}


def digest(header: Header, tensors: Tensors) -> str:
    """A SHA-256 of a model's content."""
    shapes = {name: [tensor.dtype.str, tensor.shape] for name, tensor in tensors.items()}
    content = hashlib.sha256(json.dumps([header, shapes], sort_keys=True).encode())
    for name in sorted(tensors):
        content.update(tensors[name].data)
    return content.hexdigest()


def _before() -> dict[str, Any]:
    return {x.name: x.metadata[BEFORE] for x in fields(Settings) if BEFORE in x.metadata}


def _write_columns(columns: Columns) -> Header:
    return {
        "name": columns.name,
        "dims": columns.dims,
        "shape": columns.shape,
        "labels": columns.labels,
        "words": columns.categories,
    } | ({"is_code": True} if columns.is_code else {})


def _read_columns(saved: Header) -> Columns:
    labels = tuple(None if texts is None else tuple(texts) for texts in saved["labels"])
    categories = None if saved["words"] is None else Categories(saved["words"])
    form = tuple(saved["dims"]), tuple(saved["shape"]), labels
    return Columns(saved["name"], *form, categories, saved.get("is_code", False))


def _read_covariates(saved: Header, tensors: Tensors) -> Covariates:
    dates = tuple(
        FittedDate(date["clock"], [Aspect(*aspect) for aspect in date["aspects"]])
        for date in saved.get("dates", ())
    )
    names = enumerate(saved.get("keys", ()))
    keys = tuple(FittedKey(name, tensors[f"keys.{number}"]) for number, name in names)
    if not (dates or keys):
        return Covariates()
    return Covariates(dates, keys, Statistics.from_arrays("covariates", tensors))


def _write_effects(prefix: str, effects: LevelEffects | None) -> Tensors:
    return {prefix + name: x for name, x in effects.to_arrays().items()} if effects else {}


def _read_effects(prefix: str, tensors: Tensors) -> LevelEffects | None:
    return LevelEffects.from_arrays(arrays) if (arrays := under(prefix, tensors)) else None


def _read_unaided(saved: Header, tensors: Tensors) -> Unaided:
    return Unaided(
        saved["check"] and _read_validation(saved["check"], []),
        tensors.get("unaided.std_factors"),
        _read_effects("unaided.effects.", tensors),
    )


def _write_validation(found: Validation | None) -> Header | None:
    return {key: getattr(found, key) for key in VALIDATION_KEYS} if found else None


def _read_validation(saved: Header, by_length: list[Header]) -> Validation:
    plain = Validation(**{key: saved[key] for key in VALIDATION_KEYS}, by_length=by_length)
    return replace(plain, columns=_by_column(saved["columns"]), drift=_by_column(saved["drift"]))


def _by_column(saved: Header) -> dict[int, Any]:
    return {int(column): value for column, value in saved.items()}
