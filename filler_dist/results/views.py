"""How results, fits and imputers show themselves, as text and in a notebook."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from filler_dist.display import html
from filler_dist.display.text import Printed, count, duration, facts, figure, printable
from filler_dist.encoding.columns import Columns
from filler_dist.errors import listing
from filler_dist.layouts.arrange import layout_of
from filler_dist.layouts.base import Layout
from filler_dist.methods import METHODS
from filler_dist.methods.validation.calibration import Z
from filler_dist.methods.validation.scoring import Validation
from filler_dist.model.fit import Fit
from filler_dist.outputs.extras import Std

NOTABLE_DRIFT = 1.25
ERRORS = ("error on validation cells", "the mean's error")


@dataclass(frozen=True)
class FitReport:
    """One group of variables, and how well its fit did in validation."""

    variables: list[str]
    method: str
    sample_dims: list[str]
    features: int
    training_rows: int
    check: dict[str, Any] | None  # the validation, under the name that outputs store
    uncertainty: bool = False  # whether standard deviations were asked for
    tiles: dict[str, Any] | None = None  # for a grid that is not filled as rows
    series: dict[str, Any] | None = None  # where the data names a time: its use, or why it has none
    codes: list[str] = field(default_factory=list)  # numbers that were taken for levels by name
    constraints: list[str] = field(default_factory=list)  # equations and orders that fills keep
    donors: int = 0  # rows that lend their values
    error_without_donors: float | None = None

    @classmethod
    def of(cls, layout: Layout, fit: Fit) -> Self:
        found = describe_validation(fit.validation, layout.titles) if fit.validation else None
        variables, dims = [part.variable.name for part in layout.parts], [*layout.sizes]
        has_std = any(Std.applies(layout, part) for part in layout.parts)
        tiles = (tiles := layout.describe()) and tiles | {"side": layout.tile_side(fit)}
        sizes = dims, layout.width, fit.training_rows
        unaided = fit.unaided and fit.unaided.validation
        return cls(
            variables,
            fit.method,
            *sizes,
            found,
            has_std,
            tiles,
            fit.series,
            layout.titles(layout.codes),
            fit.constraints.describe(layout.titles),
            fit.donors,
            unaided.error if fit.donors and unaided else None,
        )

    def __str__(self) -> str:
        return ". ".join(self._sentences()) if METHODS[self.method].learns else ""

    def donor_text(self, are_kept: bool) -> str:
        if not self.donors:
            return "none, since they did not lower the validation error" * are_kept
        error = self.error_without_donors
        without = "" if error is None else f"; without them, the error is {error:.3g}"
        kept = "holds them" if are_kept else "is kept without them, unless you pass --donors"
        return f"{self.donors:,} rows lend their values{without}. The model {kept}"

    def _sentences(self) -> Iterator[str]:
        side = self.tiles and self.tiles["side"]
        material = f"tiles of {side} x {side}" if side else count(self.training_rows, "row")
        trained = f"{self.method} on {material}"
        if not (check := self.check):
            yield f"{trained}, too few to hold any cells out for validation"
        else:
            yield (
                f"{trained}. Its error on {count(check['cells'], 'validation cell')} is "
                f"{check['error']:.3g}, the mean's {check['mean_error']:.3g} "
                f"(RMSE, in {check['unit']})"
            )
            if lengths := check.get("by_length"):
                own = (f"{x['gaps']} {x['error']:.3g} ({x['linear_error']:.3g})" for x in lengths)
                yield f"By the gap's length, with linear's error in brackets: {'; '.join(own)}"
            if side and len(self.variables) > 1:
                errors = ((name, *pair.values()) for name, pair in check["columns"].items())
                own = (f"{name} {ours:.3g} (the mean: {mean:.3g})" for name, ours, mean in errors)
                yield f"In their own units: {listing(own, most=6)}"
            worst = sorted(check["drift"].items(), key=lambda pair: -pair[1])
            if drifted := [f"{name} ({x:.1f} times)" for name, x in worst if x >= NOTABLE_DRIFT]:
                yield (
                    "Long runs of gaps lie in rows unlike the observed ones, so the error is a "
                    f"cautious guess, raised for {listing(drifted, most=4)}"
                )
            elif check["error"] >= check["mean_error"]:
                yield "It is no better than the mean"
        if self.uncertainty:
            yield (
                f"Fill ± {Z} std covers {check['coverage']:.1%} of the validation cells"
                if check and check["coverage"] is not None
                else "Too little was held out to measure what std covers"
            )


def describe_validation(
    found: Validation, titles: Callable[[Iterable[int]], list[str]]
) -> dict[str, Any]:
    """With its columns by their titles."""

    def by_title(by_column: dict[int, Any]) -> dict[str, Any]:
        return dict(zip(titles(by_column), by_column.values(), strict=True))

    errors = by_title(found.columns).items()
    columns = {name: {"error": ours, "mean_error": mean} for name, (ours, mean) in errors}
    return asdict(found) | {"columns": columns, "drift": by_title(found.drift)}


def tile_text(tiles: dict[str, Any]) -> str:
    """How a cube was understood, and why it is not filled as rows."""
    parts = [
        f"over {listing(tiles['plane'])}" + " (around the globe)" * tiles["wraps"],
        f"with steps along {tiles['steps']}" if tiles["steps"] else "as a single scene",
        f"for each {listing(tiles['layers'])}" if tiles["layers"] else "",
    ]
    return f"{', '.join(filter(None, parts))}: {tiles['reason']}"


def constraint_text(constraints: list[str]) -> str:
    return listing(constraints, most=6) if constraints else ""


def series_text(found: dict[str, Any]) -> str:
    """How the rows were understood in time."""
    if found["reason"]:
        return f"no, each row is filled on its own: along {found['time']}, {found['reason']}"
    step = duration(found["step"]) if found["has_calendar"] else figure(found["step"])
    each = ", ".join(found["group"] or found["stations"])
    parts = [
        f"along {found['time']}, in steps of {step}",
        each and f"one for each {each}" + ", which inform each other" * (found["members"] > 1),
        "from the past alone" * found["causal"],
    ]
    return "; ".join(filter(None, parts))


class Result(Printed):
    """A headline and facts. A notebook shows tables too."""

    def __str__(self) -> str:
        return "\n".join([printable(self._headline()), *facts(self._facts())])

    def _repr_html_(self) -> str:
        return html.view(self._headline(), self._facts(), self._tables())

    def _headline(self) -> str:
        raise NotImplementedError

    def _facts(self) -> html.Facts:
        raise NotImplementedError

    def _tables(self) -> list[html.HtmlTable]:
        return []


def imputer(estimator: Any) -> str:
    """It reads only the model, so a loaded imputer looks like the one that was saved."""
    headline = " ".join(repr(estimator).split())
    if not (model := getattr(estimator, "model_", None)):
        return html.view(headline, [("Fit", "not yet")])
    fitted = [fact for fit in model.fits for fact in _facts(fit)]
    return html.view(headline, [*fitted, ("Model SHA-256", model.digest)], map(_table, model.fits))


def _facts(fit: Fit) -> Iterator[tuple[str, object]]:
    def titles(numbers: Iterable[int]) -> list[str]:
        return [columns.title(i) for columns, i in map(positions.__getitem__, numbers)]

    positions = [*_positions(fit)] if fit.validation or fit.constraints else []
    validation = describe_validation(fit.validation, titles) if fit.validation else None
    names = [columns.name for columns in fit.columns]
    tiles = {"side": layout_of(fit).tile_side(fit)}
    features = f"{count(len(fit.whole), 'feature')} of {listing(names)}"
    yield fit.layout.capitalize(), f"along {listing(fit.sample_dims)}, with {features}"
    yield "Informed also by", fit.covariates and listing(fit.covariates.names)
    yield "In time", fit.series and series_text(fit.series)
    sizes = [*fit.sample_dims], len(fit.whole), fit.training_rows
    report = FitReport(names, fit.method, *sizes, validation, fit.abilities.has_std, tiles)
    yield "Fit", str(report) or ("each column's mean" if fit.abilities.fills_rows else fit.method)
    yield "Donors", fit.donors and f"it holds {count(fit.donors, 'row')}, which lend their values"
    yield "Always holds", constraint_text(fit.constraints.describe(titles))


def _table(fit: Fit) -> html.HtmlTable:
    errors = fit.validation.columns if fit.validation else {}

    def rows() -> Iterator[list[str]]:
        for column, (columns, i) in enumerate(_positions(fit)):
            observed, typical = int(fit.statistics.count[column]), float(fit.means[0, column])
            levels = columns.categories
            shown = (levels[round(typical)] if levels else typical) if observed else None
            judged = [f"{x:.3g}" for x in errors[column]] if column in errors else ["", ""]
            yield [columns.title(i), f"{observed:,}", figure(shown), *(judged if errors else ())]

    header = ("column", "observed", "mean or most frequent", *(ERRORS if errors else ()))
    return html.HtmlTable("Columns", header, rows(), len(fit.whole))


def _positions(fit: Fit) -> Iterator[tuple[Columns, int]]:
    """Each column's variable, and its number within it."""
    return ((columns, i) for columns in fit.columns for i in range(columns.size))
