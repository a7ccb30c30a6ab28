"""From an input and the user's settings to the layouts that a job works with."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from filler_dist.encoding.axes import Axes
from filler_dist.encoding.categorical import CategoricalEncoding, Encoding
from filler_dist.encoding.columns import Columns, other_columns
from filler_dist.encoding.directions import NONE, Directions
from filler_dist.encoding.masks import Mask, find_masks
from filler_dist.encoding.numeric import (
    VALID_RANGE,
    MissingValueSpec,
    NumericEncoding,
    cast_or_none,
)
from filler_dist.errors import InputError, listing
from filler_dist.layouts import groups
from filler_dist.layouts.base import Layout, Part
from filler_dist.layouts.grid import choice
from filler_dist.layouts.grid.cube import Cube
from filler_dist.layouts.groups import VariableGroup
from filler_dist.methods import METHODS
from filler_dist.settings import Settings, flag, named_values
from filler_dist.source import CATEGORY, NUMBER, Source, Variable


class Arrangement(NamedTuple):
    layouts: dict[int, Layout]  # by the number of their fit in the model
    copied: dict[str, str]  # every other variable, and why it is not filled


def arrange(source: Source, settings: Settings, excused: Settings | None = None) -> Arrangement:
    """Lay out an input that a model will be fitted to. `excused` options may have no effect."""
    chosen, copied = groups.choose(source, settings)
    builder = _Builder(source, settings)
    pairs = [pair for family in chosen for pair in choice.split(family, source, settings)]
    if settings.tile and not any(cube for _, cube in pairs):
        raise InputError(
            "--tile needs a grid: a variable with two dimensions that are neither time nor among "
            "--sample-dims. Leave it out."
        )
    layouts = {number: builder.layout(*pair) for number, pair in enumerate(pairs)}
    builder.check(list(layouts.values()), excused or Settings())
    return Arrangement(layouts, copied)


def arrange_like(
    source: Source,
    settings: Settings,
    fits: Sequence[tuple[Sequence[Columns], tuple[str, ...], bool]],
    fitted_with: Settings,
) -> Arrangement:
    """Lay out an input as a model's was.

    `fits` has each fit's columns, its sample dimensions, and whether it is tiled.
    """
    builder, layouts = _Builder(source, replace(settings, fit_rows=None)), {}
    for number, (columns, sample_dims, is_tiled) in enumerate(fits):
        if family := groups.match(source, settings, columns, () if is_tiled else sample_dims):
            pair = (
                choice.for_model(family, source, builder.settings) if is_tiled else (family, None)
            )
            layouts[number] = builder.layout(pair[0], pair[1], columns)
    if not layouts:
        wanted = listing(c.name for columns, *_ in fits for c in columns)
        raise other_columns(f"it fills {wanted}, and the input has {listing(source.variables)}")
    # What the model remembers need not be here: new rows often have no label.
    builder.check(list(layouts.values()), excused=fitted_with)
    filled = {part.variable.name for layout in layouts.values() for part in layout.parts}
    copied = {
        name: "not in the model" if variable.role in (NUMBER, CATEGORY) else variable.role
        for name, variable in source.variables.items()
        if name not in filled
    }
    return Arrangement(layouts, copied)


def _check_width(width: int, lead: Variable, method: str) -> None:
    if width > (limit := METHODS[method].width):
        other = "" if method == "mean" else ", or use --method mean"
        other += ". guided and mean fill a grid of any size, in tiles" * (len(lead.dims) > 2)
        raise InputError(
            f"A row has {width:,} features, and {method} takes at most {limit:,}. Make rows "
            f"narrower by giving --sample-dims more of {listing(lead.dims)}{other}."
        )


@dataclass(frozen=True)
class _Builder:
    source: Source
    settings: Settings

    def layout(
        self, family: VariableGroup, cube: Cube | None, fitted: Sequence[Columns] | None = None
    ) -> Layout:
        settings = self.settings
        self._check_size(family)
        parts = tuple(self._parts(family, fitted))
        sizes = {dim: family.variables[0].sizes[dim] for dim in family.sample_dims}
        label, label_columns = self._label(parts, sizes)
        has_levels = [np.full(p.columns.size, _has_levels(p)) for p in parts]
        keeps = len(sizes) > 1 if settings.empty_rows is None else settings.empty_rows == "keep"
        keeps = keeps and not cube  # which has rules of its own
        keeps_places = keeps and len(sizes) > 1
        used = ~self._named(parts, *settings.ignore, settings.label)
        categorical = self._named(parts, *settings.categorical) | np.concatenate(has_levels)
        layout = Layout(
            parts,
            used=used,
            categorical=categorical,
            is_table=self.source.is_table,
            label=label,
            label_columns=label_columns,
            max_missing=settings.max_missing,
            keeps_empty_rows=keeps,
            keeps_empty_places=keeps_places,
            time_dim=self._time_dim(family) if keeps_places else None,
            standardize=settings.standardize,
            uncertainty=settings.uncertainty,
            cube=cube,
            fills_empty_rows=settings.empty_rows == "fill",
            directions=self._directions(parts, used & ~categorical),
        )
        return layout if cube else replace(layout, fit_rows=self._fit_rows(layout))

    def _directions(self, parts: Sequence[Part], is_number: np.ndarray) -> Directions:
        names = self.settings.circular
        named = self._named(parts, *(name for name in names if name != NONE))
        if wrong := np.flatnonzero(named & ~is_number).tolist():
            titles = Layout(tuple(parts), is_number, ~is_number).titles(wrong)
            raise InputError(
                f"--circular names {listing(titles)}, which is no number to fill. Leave it out."
            )
        pairs = [(part.variable, part.columns) for part in parts]
        return Directions.of(pairs, named, is_number & (NONE not in names))

    def _check_size(self, family: VariableGroup) -> None:
        dims = family.sample_dims
        for variable in family.variables:
            if len(set(variable.dims)) < len(variable.dims):
                raise InputError(f"{variable.name} has a dimension twice. Pass --ignore for it.")
            if not variable.size:
                what = "rows" if any(variable.sizes[dim] == 0 for dim in dims) else "features"
                raise InputError(
                    f"{variable.name} has no {what}: its shape is {variable.shape}. "
                    "Check that the input was written in full."
                )
        rows = math.prod(family.variables[0].sizes[dim] for dim in dims)
        width = sum(variable.size // rows for variable in family.variables)
        _check_width(width, family.variables[0], self.settings.method)

    def _parts(self, family: VariableGroup, fitted: Sequence[Columns] | None) -> Iterator[Part]:
        start = 0
        for number, variable in enumerate(family.variables):
            columns, order = Columns.of(variable, family.sample_dims, self.source), None
            if fitted is not None:
                order = columns.order_for(fitted[number])
                columns = replace(fitted[number], name=variable.name)
            span = slice(start, start := start + columns.size)
            encoding = self._encoding(variable, columns)
            keep = self._mask(self.settings.keep_missing, "keep_missing", variable.sizes)
            yield Part(variable, columns, encoding, family.sample_dims, span, order, keep)

    def _encoding(self, variable: Variable, columns: Columns) -> Encoding:
        def claims(options: Sequence[str]) -> Iterator[MissingValueSpec]:
            for name, text in named_values(options):
                if not name or (found := self._find(name, columns)).all():
                    yield MissingValueSpec(text)
                elif found.any():
                    yield MissingValueSpec(text, found)

        missing, cleared = (
            list(claims(self.settings.missing)),
            list(claims(self.settings.not_missing)),
        )
        if columns.words is None:
            return NumericEncoding.of(variable, missing, cleared)
        return CategoricalEncoding.of(variable, columns.words, missing, cleared)

    def _find(self, name: str, columns: Columns) -> np.ndarray:
        """Which of a variable's columns a name means. A variable's name wins over a label."""
        if variables := self.source.find(name):
            return np.full(columns.size, any(v.name == columns.name for v in variables))
        return columns.find(name)

    def _named(self, parts: Sequence[Part], *names: str | None) -> np.ndarray:
        """A mask of the row's columns with any of these names."""
        found = np.zeros(parts[-1].span.stop, bool)
        for name, part in itertools.product(filter(None, names), parts):
            found[part.span] |= self._find(name, part.columns)
        return found

    def _label(
        self, parts: Sequence[Part], sizes: dict[str, int]
    ) -> tuple[Part | None, np.ndarray | None]:
        if (name := self.settings.label) is None:
            return None, None
        for part in parts:
            if (found := self._find(name, part.columns)).any():
                return part, found
        nearest = sorted(self.source.find(name), key=lambda v: v.group != parts[0].variable.group)
        for variable in nearest:
            if sizes.items() <= variable.sizes.items():
                columns = Columns.of(variable, tuple(sizes), self.source)
                encoding, span = self._encoding(variable, columns), slice(0, columns.size)
                return Part(variable, columns, encoding, tuple(sizes), span), np.ones(
                    columns.size, bool
                )
        return None, None

    def _mask(self, name: str | None, option: str, sizes: dict[str, int]) -> Mask | None:
        masks = find_masks(name, self.source, flag(option)) if name else []
        return next((mask for mask in masks if mask.fits(sizes)), None)

    def _fit_rows(self, layout: Layout) -> range | Mask | None:
        if (chosen := self.settings.fit_range) is None:
            return self._mask(self.settings.fit_rows, "fit_rows", layout.sizes)
        if rows := range(layout.row_count)[chosen]:
            return rows
        raise InputError(
            f"--fit-rows {self.settings.fit_rows} selects no rows. "
            f"Choose a range within 0:{layout.row_count}."
        )

    def _time_dim(self, family: VariableGroup) -> str | None:
        times = Axes(family.variables[0], self.source).time_dims
        return next((dim for dim in family.sample_dims if dim in times), None)

    def check(self, layouts: list[Layout], excused: Settings) -> None:
        """Refuse an option that names nothing, or that no variable can take."""
        self._check_names(layouts, excused)
        self._check_effects(layouts, excused)
        self._check_dimensions(layouts, excused)
        if self.source.is_table or any(layout.categorical.any() for layout in layouts):
            return
        for option in ("missing", "not_missing"):
            for _, text in named_values(getattr(self.settings, option)):
                if text != VALID_RANGE and cast_or_none(text, np.dtype(float)) is None:
                    raise InputError(
                        f"{flag(option)} takes a number, or NAME=number: not {text!r}."
                    )

    def _check_names(self, layouts: list[Layout], excused: Settings) -> None:
        parts, known = [part for layout in layouts for part in layout.parts], set(_names(excused))
        for option, name in _names(self.settings):
            if (option, name) in known or self.source.find(name):
                continue
            if not any(part.columns.find(name).any() for part in parts):
                error = self.source.unknown(name, flag(option))
                titles = layouts[0].titles(range(min(layouts[0].width, 12)))
                extra = "" if self.source.is_table else f" Or a column: {listing(titles)}, ..."
                raise InputError(f"{error}{extra}")

    def _check_effects(self, layouts: list[Layout], excused: Settings) -> None:
        """Refuse an option for a variable that is only copied: it would change nothing."""
        parts = (part for layout in layouts for part in (*layout.parts, layout.label) if part)
        read, known = {part.variable.name for part in parts}, set(_names(excused))
        # These two settle what a copy holds: a table's text, and zeros that Zarr would hide.
        zeros = {name for name, x in named_values(self.settings.not_missing) if x == "0"}
        for option, name in _names(self.settings):
            settles = option == "not_missing" and (self.source.is_table or name in zeros)
            if option not in ("missing", "not_missing", "circular") or (option, name) in known:
                continue
            found = {variable.name for variable in self.source.find(name)}
            if found and not found & read and not settles:
                raise InputError(
                    f"{flag(option)} names {name}, which is neither filled nor used, so it would "
                    f"change nothing. It concerns {name}'s own values, and is no condition on "
                    f"other variables. Leave it out, or fill {name} too, with --var."
                )

    def _check_dimensions(self, layouts: list[Layout], excused: Settings) -> None:
        parts = [part for layout in layouts for part in layout.parts]
        uses = {
            "label": self.settings.label == excused.label or any(x.label for x in layouts),
            "keep_missing": any(part.keep for part in parts),
            "fit_rows": any(layout.fit_rows or layout.cube for layout in layouts),
        }
        for option, is_used in uses.items():
            if (name := getattr(self.settings, option)) and not is_used:
                sizes = parts[0].variable.sizes if option == "keep_missing" else layouts[0].sizes
                raise InputError(
                    f"{flag(option)} {name} does not fit the data, whose dimensions are "
                    f"{listing(f'{dim} ({n:,})' for dim, n in sizes.items())}. It must have "
                    "the same, by name and length."
                )


def _has_levels(part: Part) -> bool:
    return isinstance(part.encoding, CategoricalEncoding) or part.variable.declares_levels


def _names(settings: Settings) -> Iterator[tuple[str, str]]:
    """Each name of a column or variable in the settings, with its option."""
    for option in ("missing", "not_missing"):
        yield from ((option, name) for name, _ in named_values(getattr(settings, option)) if name)
    yield from (("ignore", name) for name in settings.ignore)
    yield from (("categorical", name) for name in settings.categorical)
    yield from (("circular", name) for name in settings.circular if name != NONE)
    if settings.label is not None:
        yield "label", settings.label
