"""From an input and the user's settings to the layouts that a job works with."""

import itertools
import math
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from filler_dist.blocks.executor import Executor
from filler_dist.encoding.categorical import CategoricalEncoding, Encoding
from filler_dist.encoding.columns import Columns, other_columns
from filler_dist.encoding.conditions import fitting_condition
from filler_dist.encoding.directions import NONE, Directions
from filler_dist.encoding.numeric import (
    VALID_RANGE,
    MissingValueSpec,
    NumericEncoding,
    cast_or_none,
)
from filler_dist.errors import InputError, listing
from filler_dist.layouts import groups
from filler_dist.layouts.base import Choice, Layout, Part, titles_of
from filler_dist.layouts.grid.layout import GridLayout
from filler_dist.layouts.groups import VariableGroup
from filler_dist.layouts.rows import RowLayout
from filler_dist.layouts.series.choice import refuse_without_time
from filler_dist.layouts.series.layout import SeriesLayout
from filler_dist.methods.base import Method
from filler_dist.model.fit import Fit
from filler_dist.model.model import Model
from filler_dist.settings import Settings, flag, named_values
from filler_dist.source import CODE, FILLED_ROLES, NUMBER, Source, Variable

# Each takes what suits it of the variables that those before it have left.
LAYOUTS: list[type[Layout]] = [GridLayout, SeriesLayout, RowLayout]
FINDINGS = "findings"  # in a journal
Surveyed = dict[str, dict[str, Any]]  # of the surveys, by variable


class Arrangement(NamedTuple):
    layouts: dict[int, Layout]  # by the number of their fit in the model
    copied: dict[str, str]  # every other variable, and why it is not filled


def arrange(
    source: Source,
    settings: Settings,
    excused: Settings | None = None,
    findings: Surveyed | None = None,
) -> Arrangement:
    """Lay out an input that a model will be fitted to. `excused` options may have no effect.

    Without `findings` only metadata is read, and the layouts may have yet to `settle`.
    """
    chosen, copied = groups.choose(source, settings)
    builder, layouts = _Builder(source, settings), dict[int, Layout]()
    chosen = [group._replace(findings=findings) for group in chosen]
    for choice in (choice for group in chosen for choice in _choose(group, source, settings)):
        names = [variable.name for variable in choice.variables.variables]
        layout, copied = builder.layout(choice), copied | dict(choice.keys)
        if layout.reads_neighbours or settings.abilities.fills_rows:
            layouts[len(layouts)] = replace(layout, finding=(findings or {}).get(names[0]))
        else:
            copied |= dict.fromkeys(names, "has no time")
    if not any(x.reads_neighbours for x in layouts.values()):
        refuse_without_time(chosen[0].variables[0], source, settings)
    if not layouts:
        raise InputError("There is nothing to fill but the time. Name what to fill with --var.")
    if settings.tile and not any(isinstance(x, GridLayout) for x in layouts.values()):
        raise InputError(
            "--tile needs a grid: a variable with two dimensions that are neither time nor among "
            "--sample-dims. Leave it out."
        )
    builder.check(list(layouts.values()), excused or Settings())
    return Arrangement(_with_flags_named(layouts), copied)


def settle(
    arrangement: Arrangement, source: Source, settings: Settings, executor: Executor
) -> Arrangement:
    """Look at the values where a layout needs to, and lay the input out by what they show."""
    if not (unsettled := [x for x in arrangement.layouts.values() if x.needs_survey]):
        return arrangement

    def survey() -> Surveyed:
        found = [(layout, layout.survey(source, settings, executor)) for layout in unsettled]
        return {part.variable.name: finding for x, finding in found for part in x.parts}

    return arrange(source, settings, findings=executor.decide(FINDINGS, survey))


def arrange_like(source: Source, settings: Settings, model: Model) -> Arrangement:
    """Lay out an input as a model's was."""
    builder, layouts = _Builder(source, replace(settings, fit_rows=None)), {}
    keys: dict[str, str] = {}
    for number, fit in enumerate(model.fits):
        if choice := layout_of(fit).match(fit, source, builder.settings):
            layouts[number] = builder.layout(choice, fit.columns)
            keys |= choice.keys
    if not layouts:
        wanted = listing(c.name for fit in model.fits for c in fit.columns)
        raise other_columns(f"it fills {wanted}, and the input has {listing(source.variables)}")
    if settings.max_gap and not any(x.reads_neighbours for x in layouts.values()):
        raise InputError(
            "--max-gap needs a time, and the model fills each row on its own. Fit again with it."
        )
    # What the model remembers need not be here: new rows often have no label.
    builder.check(list(layouts.values()), excused=model.settings)
    filled = {part.variable.name for layout in layouts.values() for part in layout.parts}
    copied = {
        name: "not in the model" if variable.role in FILLED_ROLES else variable.role
        for name, variable in source.variables.items()
        if name not in filled
    } | keys
    return Arrangement(_with_flags_named(layouts), copied)


def arrange_as_recorded(
    source: Source, settings: Settings, model: Model | None, fits: list[Any], is_given: bool
) -> Arrangement:
    """As a finished job did, whose summary has `fits`: roles may differ between releases."""
    # Statistics that the model does not keep came from the steps of --fit-rows.
    rescans = model is not None and any(layout_of(fit).rescans for fit in model.fits)
    if model is None or (rescans and settings.fit_rows and not is_given):
        filled = tuple(x for fit in fits for x in fit["variables"] if x in source.variables)
        tile = settings.tile if any(fit["tiles"] for fit in fits) else 0
        named = replace(settings, variables=filled, tile=tile)
        found = {x: fit["series"] for fit in fits if fit.get("series") for x in fit["variables"]}
        codes = {name for fit in fits for name in fit.get("codes", ())}
        numbers = (v for v in source.variables.values() if v.role == CODE and v.name not in codes)
        variables = source.variables | {v.name: replace(v, role=NUMBER) for v in numbers}
        layouts, copied = arrange(replace(source, variables=variables), named, named, found)
    else:
        layouts, copied = arrange_like(source, settings, model)
    # The job has screened the input, by the rules of its own release.
    return Arrangement({n: replace(x, is_screened=True) for n, x in layouts.items()}, copied)


def layout_of(fit: Fit) -> type[Layout]:
    for layout in LAYOUTS:
        if layout.kind == fit.layout:
            return layout
    raise InputError(f"The model has the layout {fit.layout!r}. Upgrade filler-dist.")


def _choose(group: VariableGroup, source: Source, settings: Settings) -> Iterator[Choice]:
    for layout in LAYOUTS:
        for choice in layout.choose(group, source, settings) if group.variables else ():
            yield choice
            taken = {variable.name for variable in choice.variables.variables} | {*choice.keys}
            group = group._replace(variables=[v for v in group.variables if v.name not in taken])


def _with_flags_named(layouts: dict[int, Layout]) -> dict[int, Layout]:
    """In each folder of a store, the largest group gets the plain name for its discarded rows."""
    named, taken = dict(layouts), set()
    for number, layout in layouts.items():
        if layout.discards:
            lead = layout.parts[0].variable
            plain = posixpath.join("" if layout.is_table else lead.group, "discarded")
            name = f"{lead.name}_discarded" if plain in taken else plain
            named[number] = replace(layout, discarded_name=name)
            taken.add(name)
    return named


def _check_width(width: int, lead: Variable, method: Method) -> None:
    if width > method.max_width:
        other = ", or use --method mean" * method.learns
        other += ". guided and mean fill a grid of any size, in tiles" * (len(lead.dims) > 2)
        raise InputError(
            f"A row has {width:,} features, and {method.name} takes at most {method.max_width:,}. "
            f"Make rows narrower by giving --sample-dims more of {listing(lead.dims)}{other}."
        )


@dataclass(frozen=True)
class _Builder:
    source: Source
    settings: Settings

    def layout(self, choice: Choice, fitted: Sequence[Columns] | None = None) -> Layout:
        settings, group = self.settings, choice.variables
        self._check_size(group)
        parts = tuple(self._parts(group, fitted))
        sizes = {dim: group.variables[0].sizes[dim] for dim in group.sample_dims}
        label, label_columns = self._label(parts, sizes)
        has_levels = [np.full(p.columns.size, _has_levels(p)) for p in parts]
        used = ~self._named(parts, *settings.ignore, settings.label)
        categorical = self._named(parts, *settings.categorical) | np.concatenate(has_levels)
        return choice.make(
            parts=parts,
            used=used,
            categorical=categorical,
            is_table=self.source.is_table,
            label=label,
            label_columns=label_columns,
            max_missing=settings.max_missing,
            standardize=settings.standardize,
            uncertainty=settings.uncertainty,
            fills_empty_rows=settings.empty_rows == "fill",
            directions=self._directions(parts, used & ~categorical),
        )

    def _directions(self, parts: Sequence[Part], is_number: np.ndarray) -> Directions:
        names = self.settings.circular
        named = self._named(parts, *(name for name in names if name != NONE))
        if wrong := np.flatnonzero(named & ~is_number).tolist():
            titles = titles_of(parts, wrong)
            raise InputError(
                f"--circular names {listing(titles)}, which is no number to fill. Leave it out."
            )
        pairs = [(part.variable, part.columns) for part in parts]
        return Directions.of(pairs, named, is_number & (NONE not in names))

    def _check_size(self, group: VariableGroup) -> None:
        dims = group.sample_dims
        for variable in group.variables:
            if len(set(variable.dims)) < len(variable.dims):
                raise InputError(f"{variable.name} has a dimension twice. Pass --ignore for it.")
            if not variable.size:
                what = "rows" if any(variable.sizes[dim] == 0 for dim in dims) else "features"
                raise InputError(
                    f"{variable.name} has no {what}: its shape is {variable.shape}. "
                    "Check that the input was written in full."
                )
        rows = math.prod(group.variables[0].sizes[dim] for dim in dims)
        width = sum(variable.size // rows for variable in group.variables)
        _check_width(width, group.variables[0], self.settings.abilities)

    def _parts(self, group: VariableGroup, fitted: Sequence[Columns] | None) -> Iterator[Part]:
        start = 0
        for number, variable in enumerate(group.variables):
            columns, order = Columns.of(variable, group.sample_dims, self.source), None
            if variable.name in (*self.settings.categorical, *self.settings.circular):
                columns = replace(columns, is_code=False)  # it is no guess
            if fitted is not None:
                order = columns.order_for(fitted[number])
                columns = replace(fitted[number], name=variable.name)
            span = slice(start, start := start + columns.size)
            encoding = self._encoding(variable, columns)
            keep = fitting_condition(self.settings.keep_missing, self.source, variable)
            yield Part(variable, columns, encoding, group.sample_dims, span, order, keep)

    def _encoding(self, variable: Variable, columns: Columns) -> Encoding:
        def specs(options: Sequence[str]) -> Iterator[MissingValueSpec]:
            for name, text in named_values(options):
                if not name or (found := self._find(name, columns)).all():
                    yield MissingValueSpec(text)
                elif found.any():
                    yield MissingValueSpec(text, found)

        missing, cleared = [*specs(self.settings.missing)], [*specs(self.settings.not_missing)]
        if columns.categories is None:
            return NumericEncoding.of(variable, missing, cleared)
        return CategoricalEncoding.of(variable, columns.categories, missing, cleared)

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
                label = Part(variable, columns, encoding, tuple(sizes), span)
                return label, np.ones(columns.size, bool)
        return None, None

    def check(self, layouts: list[Layout], excused: Settings) -> None:
        """Refuse an option that names nothing, or that no variable can take."""
        if self.source.is_table and self.settings.missing_where:
            raise InputError(
                "--missing-where is for arrays, and this is a table. Name the values that mark "
                "gaps with --missing, or blank the cells first."
            )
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
                raise InputError(error.for_command + extra)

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
            "fit_rows": any(x.fit_rows or isinstance(x, GridLayout) for x in layouts),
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
    is_text = isinstance(part.encoding, CategoricalEncoding)
    return is_text or part.columns.is_code or part.variable.declares_levels


def _names(settings: Settings) -> Iterator[tuple[str, str]]:
    """Each name of a column or variable in the settings, with its option."""
    for option in ("missing", "not_missing"):
        yield from ((option, name) for name, _ in named_values(getattr(settings, option)) if name)
    yield from (("ignore", name) for name in settings.ignore)
    yield from (("categorical", name) for name in settings.categorical)
    yield from (("circular", name) for name in settings.circular if name != NONE)
    if settings.label is not None:
        yield "label", settings.label
