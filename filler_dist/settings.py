"""The options that decide what a job computes, checked and in one form."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from datetime import timedelta
from numbers import Integral, Real
from typing import Any, Self

from dask.utils import parse_bytes

from filler_dist.encoding.durations import MaxGap
from filler_dist.encoding.selection import selections
from filler_dist.errors import InputError, listing
from filler_dist.methods import METHODS
from filler_dist.methods.base import Method

CHOICES: dict[str, Collection[str | None]] = {
    "method": METHODS,
    "search": ("atlas", "paper"),
    "device": ("auto", "cpu", "cuda"),
    "empty_rows": (None, "fill", "keep"),
}
NONE = "none"  # turns --time or --group off
TILE_SIDES = range(16, 257)
# These shape the fit, so a finished model cannot take other values.
FIT_OPTIONS = (
    "method",
    "seed",
    "steps",
    "fit_rows",
    "sample_size",
    "variables",
    "categorical",
    "tile",
    "circular",
    "time",
    "group",
    "causal",
    "donors",
)
Names = str | int | Iterable[str | int] | None
Labels = str | Iterable[str] | Mapping[str, Any] | None
Conditions = str | list[str] | None
Duration = str | int | timedelta | None
MissingValues = str | float | Iterable[str | float] | Mapping[Any, Any] | None
# An option that came after the first release says in its metadata how jobs behaved before it.
# Stored settings that lack it get that value.
BEFORE = "before"


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Each field is an option of the command and of `impute`, which api/options.py describes."""

    method: str = "guided"
    variables: tuple[str, ...] = ()
    sample_dims: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()  # each "VALUE" or "NAME=VALUE"
    not_missing: tuple[str, ...] = ()
    keep_missing: str | None = None
    categorical: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    label: str | None = None
    max_missing: float | None = None
    empty_rows: str | None = None
    standardize: bool = False
    uncertainty: bool = False
    fit_rows: str | None = None
    sample_size: int | None = None
    steps: int | None = None
    tile: int | None = None  # 0 is off
    seed: int = 0
    search: str = "atlas"
    device: str = "auto"
    circular: tuple[str, ...] = field(default=(), metadata={BEFORE: ("none",)})
    time: tuple[str, ...] = field(default=(), metadata={BEFORE: (NONE,)})
    group: tuple[str, ...] = field(default=(), metadata={BEFORE: ()})
    max_gap: str | None = field(default=None, metadata={BEFORE: None})
    causal: bool = field(default=False, metadata={BEFORE: False})
    # False is for a fit that does not even learn to draw.
    draws: int | None = field(default=None, metadata={BEFORE: None})
    donors: bool | None = field(default=None, metadata={BEFORE: False})
    sel: tuple[str, ...] = field(default=(), metadata={BEFORE: ()})  # each "DIM=LABELS"
    missing_where: str | None = field(default=None, metadata={BEFORE: None})
    confirm_mask: bool = field(default=False, metadata={BEFORE: False})

    def __post_init__(self) -> None:
        if self.tile and not self.abilities.fills_tiles:
            raise InputError(
                f"{self.method} takes whole rows. Use --method guided, or leave out --tile."
            )
        if self.uncertainty and not self.abilities.has_std:
            raise InputError(
                f"Only guided gives a standard deviation, and the method is {self.method}. "
                "Fit with --method guided, or leave out --uncertainty."
            )
        if self.draws and not self.abilities.has_draws:
            raise InputError(
                f"Only guided gives draws, and the method is {self.method}. "
                "Fit with --method guided, or leave out --draws."
            )
        if self.donors and not self.abilities.has_donors:
            raise InputError(
                f"Only guided has donors, and the method is {self.method}. "
                "Fit with --method guided, or leave out --donors."
            )
        if self.draws and self.uncertainty:
            raise InputError(
                "Draws show the uncertainty by how they differ, and have no standard deviation. "
                "Leave out --uncertainty, or --draws."
            )

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        """Settings from options as users give them. None leaves the default."""
        return cls(**_parse(options))

    def for_model(self, options: Mapping[str, Any]) -> Self:
        """A model's settings, with the options that a later job gives."""
        given = _parse(options)
        if given.get("donors") is False:
            if self.donors:
                raise InputError(
                    "The model was fitted with --donors, and may hold rows. "
                    "Fit again without --donors, or let it use them."
                )
            del given["donors"]
        for name in FIT_OPTIONS:
            if given.get(name, getattr(self, name)) != getattr(self, name):
                raise InputError(
                    f"{flag(name)} shapes the fit, and the model is already fitted. "
                    f"Leave out {flag(name)}, or fit again."
                )
        for name in ("missing", "not_missing", "ignore"):
            given[name] = tuple(dict.fromkeys(getattr(self, name) + given.get(name, ())))
        given.setdefault("device", "auto")
        given.setdefault("draws", None)  # the shape of one output is no property of its model
        given.setdefault("sel", ())  # nor is the part of the input that it was fitted to
        if "keep_missing" in given:
            given.setdefault("confirm_mask", False)
        if given["draws"]:
            given.setdefault("uncertainty", False)
        return replace(self, **given)

    def for_fit(self, draws: bool | None) -> Self:
        """For a model that is kept. Unless it is told not to, it learns to draw."""
        return replace(self, draws=None if draws is None or draws else False)

    @property
    def abilities(self) -> Method:
        return METHODS[self.method]

    @property
    def model_device(self) -> str:
        """`device`, unless the method has no use for a GPU."""
        return self.device if self.abilities.uses_torch else "cpu"

    @property
    def fit_range(self) -> slice | None:
        """`fit_rows` as a slice, unless it names a variable."""
        start, colon, stop = (self.fit_rows or "").partition(":")
        try:
            return slice(*(int(end) if end else None for end in (start, stop))) if colon else None
        except ValueError:
            return None


def flag(option: str) -> str:
    return "--var" if option == "variables" else "--" + option.replace("_", "-")


def named_values(options: Iterable[str]) -> list[tuple[str, str]]:
    """Each "VALUE" or "NAME=VALUE" as a pair. The name is empty where none was given."""
    return [option.rpartition("=")[::2] for option in options]


def parse_size(size: int | str, option: str) -> int:
    try:
        if (count := parse_bytes(size)) > 0:
            return count
    except (ValueError, TypeError, AttributeError):
        pass
    raise InputError(f"{flag(option)} takes a size such as 500MB or 4GB, not {size!r}.")


def parse_count(value: object, option: str, least: int) -> int:
    if not isinstance(value, Integral) or not least <= int(value) < 2**63:
        raise InputError(f"{flag(option)} takes a whole number from {least}, not {value!r}.")
    return int(value)


def _parse(options: Mapping[str, Any]) -> dict[str, Any]:
    known = [option.name for option in fields(Settings)]
    if unknown := options.keys() - known:
        raise TypeError(f"Unknown option {listing(unknown)}. Known: {listing(known, most=99)}.")
    parsed = {name: _value(name, value) for name, value in options.items() if value is not None}
    if parsed.get("donors") and parsed.get("draws"):
        raise InputError("Draws take no values from donors. Leave out --donors, or --draws.")
    return {name: value for name, value in parsed.items() if value != ()}


def _value(name: str, value: Any) -> Any:
    match name:
        case "variables" | "categorical" | "ignore" | "circular" | "group":
            return _texts(value)
        case "sample_dims" | "time":
            return tuple(dim.strip() for text in _texts(value) for dim in text.split(","))
        case "missing" | "not_missing" if isinstance(value, Mapping):
            return tuple(f"{key}={one}" for key, some in value.items() for one in _texts(some))
        case "missing" | "not_missing":
            return _texts(value)
        case "fit_rows" if isinstance(value, slice) and value.step is None:
            return ":".join("" if end is None else str(end) for end in (value.start, value.stop))
        case "sel":
            return selections(value)
        case "keep_missing" | "missing_where" if isinstance(value, list | tuple):
            texts = [_value(name, one) for one in value]
            return " or ".join(f"({x})" if texts[1:] else x for x in texts if x) or None
        case "missing_where" if isinstance(value, str) and value.strip() == NONE:
            return None
        case "fit_rows" | "keep_missing" | "missing_where" | "label":
            if not isinstance(value, str | Integral):
                raise InputError(f"{flag(name)} takes text, not a {type(value).__name__}.")
            return str(value)
        case "sample_size":
            return parse_size(value, name)
        case "draws" if value is False:
            return False
        case "steps" | "seed" | "draws":
            return parse_count(value, name, least=0 if name == "seed" else 1)
        case "tile":
            return _tile(value)
        case "max_missing":
            if not isinstance(value, Real) or not 0 <= float(value) <= 1:
                raise InputError(f"--max-missing takes a fraction from 0 to 1, not {value!r}.")
            return float(value)
        case "max_gap":
            text = f"{value.total_seconds():.3f}s" if isinstance(value, timedelta) else str(value)
            MaxGap.parse(text)
            return text
        case "standardize" | "uncertainty" | "causal" | "donors" | "confirm_mask":
            return bool(value)
    if value not in tuple(CHOICES[name]):
        choices = listing(filter(None, CHOICES[name]))
        raise InputError(f"{flag(name)} takes one of {choices}; not {value!r}.")
    return value


def _tile(value: object) -> int:
    text = "0" if value in ("off", False) else str(value)
    if text.isdecimal() and (int(text) == 0 or int(text) in TILE_SIDES):
        return int(text)
    least, most = TILE_SIDES[0], TILE_SIDES[-1]
    raise InputError(f"--tile takes a side from {least} to {most} cells, or off; not {value!r}.")


def _texts(value: object) -> tuple[str, ...]:
    several = isinstance(value, Iterable) and not isinstance(value, str)
    return tuple(map(str, value)) if several else (str(value),)  # type: ignore[call-overload]
