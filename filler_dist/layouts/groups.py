"""Which variables get filled, which of them together, and along which dimensions."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from filler_dist.encoding.columns import Columns, counterparts, other_columns
from filler_dist.encoding.conditions import tested_names
from filler_dist.encoding.roles import MAX_CATEGORIES
from filler_dist.errors import InputError, listing
from filler_dist.settings import Settings
from filler_dist.source import FILLED_ROLES, FLAGS, MOST_CELLS, Source, Variable


class VariableGroup(NamedTuple):
    """Variables that form one row and share one fit."""

    variables: list[Variable]
    sample_dims: tuple[str, ...]
    # What `Layout.survey` found, by variable. None until it has been asked.
    findings: Mapping[str, dict[str, Any]] | None = None


def choose(source: Source, settings: Settings) -> tuple[list[VariableGroup], dict[str, str]]:
    """The groups, largest first, and why each other variable is only copied."""
    _check_cells(source)
    named = {v.name for name in settings.variables for v in _must_find(source, name, "--var")}
    tested = tested_names(source, settings.keep_missing, settings.missing_where) - named
    reasons = {
        name: reason
        for name, variable in source.variables.items()
        if (reason := _reason_to_copy(variable, named, tested, source, settings))
    }
    _check_dims(source, settings.sample_dims)

    groups: dict[tuple, VariableGroup] = {}
    candidates = [v for v in source.variables.values() if v.name not in reasons]
    for variable in sorted(candidates, key=lambda v: -len(v.dims)):
        folder = "" if source.is_table else variable.group
        larger = [group for key, group in groups.items() if key[0] == folder]
        dims = settings.sample_dims or _default_dims(variable, larger, variable.name in named)
        if not dims or not set(dims) <= set(variable.dims):
            if variable.name in named:
                raise InputError(
                    f"{variable.name} lacks the sample dimensions {listing(dims)}. "
                    f"Choose --sample-dims from its own: {listing(variable.dims)}."
                )
            reasons[variable.name] = "lacks the sample dimensions"
            continue
        # Images and grids keep to their own kind, so that a method can use their shape.
        features = {dim: n for dim, n in variable.sizes.items() if dim not in dims}
        grid = sorted(features.items()) if sum(n > 1 for n in features.values()) > 1 else []
        key = (folder, *((dim, variable.sizes[dim]) for dim in dims), *grid)
        groups.setdefault(key, VariableGroup([], dims)).variables.append(variable)

    if not groups:
        found = listing(f"{name} ({reason})" for name, reason in reasons.items())
        raise InputError(f"There is nothing to fill: found {found}. Name what to fill with --var.")
    return sorted(groups.values(), key=lambda f: -sum(v.size for v in f.variables)), reasons


def match(
    source: Source, settings: Settings, fitted: Sequence[Columns], sample_dims: tuple[str, ...]
) -> VariableGroup | None:
    """The input's group for one of a model's fits, or None if it has none of the variables."""
    _check_cells(source)
    _check_dims(source, [dim for dim in settings.sample_dims if dim not in sample_dims])
    fillable = {n: v for n, v in source.variables.items() if v.role in FILLED_ROLES}
    named = {c.name: source.variables[c.name] for c in fitted if c.name in source.variables}
    found = counterparts(fitted, named or fillable)
    variables = [variable for variable in found if variable]
    if not variables:
        return None
    if absent := [c.name for c, variable in zip(fitted, found, strict=True) if not variable]:
        raise other_columns(f"the input lacks {listing(absent)}")
    if not sample_dims:  # a tiled fit takes any
        return VariableGroup(variables, ())
    for dims in (settings.sample_dims, sample_dims, variables[0].dims[: len(sample_dims)]):
        if dims and all(set(dims) <= set(variable.dims) for variable in variables):
            return VariableGroup(variables, dims)
    raise other_columns(f"the variables do not all have the dimensions {listing(sample_dims)}")


def _reason_to_copy(
    variable: Variable, named: set[str], tested: set[str], source: Source, settings: Settings
) -> str | None:
    def among(*names: str | None) -> bool:
        return any(v.name == variable.name for name in names if name for v in source.find(name))

    for reason, names in (
        ("label", [settings.label]),
        ("ignored", settings.ignore),
        ("mask", [settings.keep_missing, settings.fit_rows]),
    ):
        if among(*names):
            return reason
    if variable.name in tested and (variable.role == FLAGS or source.is_table):
        return "in a condition"
    if named and variable.name not in named:
        return "not named by --var" if variable.role in FILLED_ROLES else variable.role
    if variable.name in named or among(*settings.categorical):
        if not variable.dims or not (variable.is_numeric or variable.categories is not None):
            raise InputError(
                f"{variable.name} ({variable.role}) cannot be filled: only numbers, and categories "
                f"with at most {MAX_CATEGORIES:,} levels, can. Leave it out of --var and "
                "--categorical."
            )
        return None
    return None if variable.role in FILLED_ROLES else variable.role


def _default_dims(variable: Variable, larger: list[VariableGroup], named: bool) -> tuple[str, ...]:
    """The rows of a larger variable if this one has them, else its own first dimension."""
    for group in larger:
        if set(group.sample_dims) <= set(variable.dims):
            return group.sample_dims
    # A (y, x) field beside (time, y, x) ones describes the places. It has no rows.
    static = any(set(variable.dims) <= set(group.variables[0].dims) for group in larger)
    return () if static and not named and len(variable.dims) < 3 else variable.dims[:1]


def _must_find(source: Source, name: str, option: str) -> list[Variable]:
    if found := source.find(name):
        return found
    raise source.unknown(name, option)


def _check_cells(source: Source) -> None:
    for variable in source.variables.values():
        if variable.size > MOST_CELLS:
            shape = " x ".join(f"{n:,}" for n in variable.shape)
            raise InputError(
                f"{variable.name} has the shape {shape}, and the limit is {MOST_CELLS:,} cells in "
                "a variable. Check its metadata, or fill the input in parts."
            )


def _check_dims(source: Source, dims: Sequence[str]) -> None:
    known = dict.fromkeys(dim for variable in source.variables.values() for dim in variable.dims)
    if unknown := [dim for dim in dims if dim not in known]:
        raise InputError(
            f"--sample-dims names {unknown[0]!r}, but there is no such dimension. "
            f"Choose from: {listing(known)}."
        )
    if len(set(dims)) < len(dims):
        raise InputError("--sample-dims names a dimension twice. Name each once.")
