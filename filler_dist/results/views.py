"""What a notebook shows for an imputer and for a summary."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from filler_dist.display import html
from filler_dist.display.text import figure
from filler_dist.encoding.columns import Columns
from filler_dist.layouts.arrange import layout_of
from filler_dist.model.fit import Fit
from filler_dist.results.fits import FitReport, describe_validation

ERRORS = ("error on held-back cells", "the mean's error")


def summary(headline: str, facts: html.Facts, fits: Sequence[FitReport]) -> str:
    rows = [
        (name, f"{errors['error']:.3g}", f"{errors['mean_error']:.3g}")
        for fit in fits
        for name, errors in (fit.check["columns"] if fit.check else {}).items()
    ]
    return html.view(
        headline, facts, [html.HtmlTable("Columns", ("column", *ERRORS), rows, len(rows))]
    )


def imputer(estimator: Any) -> str:
    """It reads only the model, so a loaded imputer looks like the one that was saved."""
    headline = " ".join(repr(estimator).split())
    if not (model := getattr(estimator, "model_", None)):
        return html.view(headline, [("Fit", "not yet")])
    facts = [fact for fit in model.fits for fact in _facts(fit)]
    return html.view(headline, [*facts, ("Model SHA-256", model.digest)], map(_table, model.fits))


def _facts(fit: Fit) -> Iterator[tuple[str, object]]:
    def titles(numbers: Iterable[int]) -> list[str]:
        return [columns.title(i) for columns, i in map(places.__getitem__, numbers)]

    layout, places = layout_of(fit), [*_places(fit)] if fit.validation else []
    yield layout.outline(fit)
    check = describe_validation(fit.validation, titles) if fit.validation else None
    names, tiles = [columns.name for columns in fit.columns], {"side": layout.tile_side(fit)}
    sizes = [*fit.sample_dims], len(fit.whole), fit.training_rows
    report = FitReport(names, fit.method, *sizes, check, fit.abilities.has_std, tiles)
    yield "Fit", str(report) or "each column's mean"


def _table(fit: Fit) -> html.HtmlTable:
    errors = fit.validation.columns if fit.validation else {}

    def rows() -> Iterator[list[str]]:
        for column, (columns, i) in enumerate(_places(fit)):
            observed, typical = int(fit.statistics.count[column]), float(fit.means[0, column])
            shown = (
                ""
                if not observed
                else columns.categories[int(typical)]
                if columns.categories
                else typical
            )
            judged = [f"{x:.3g}" for x in errors[column]] if column in errors else ["", ""]
            yield [columns.title(i), f"{observed:,}", figure(shown), *(judged if errors else ())]

    header = ("column", "observed", "mean or most frequent", *(ERRORS if errors else ()))
    return html.HtmlTable("Columns", header, rows(), len(fit.whole))


def _places(fit: Fit) -> Iterator[tuple[Columns, int]]:
    """Each column's variable, and its number within it."""
    return ((columns, i) for columns in fit.columns for i in range(columns.size))
