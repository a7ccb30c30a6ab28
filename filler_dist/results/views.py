"""How results and imputers show themselves, as text and in a notebook."""

from collections.abc import Iterable, Iterator
from typing import Any

from filler_dist.display import html
from filler_dist.display.text import Printed, facts, figure, printable
from filler_dist.encoding.columns import Columns
from filler_dist.layouts.arrange import layout_of
from filler_dist.model.fit import Fit
from filler_dist.results.fits import FitReport, describe_validation

ERRORS = ("error on validation cells", "the mean's error")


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

    layout, positions = layout_of(fit), [*_positions(fit)] if fit.validation else []
    yield layout.outline(fit)
    validation = describe_validation(fit.validation, titles) if fit.validation else None
    names, tiles = [columns.name for columns in fit.columns], {"side": layout.tile_side(fit)}
    sizes = [*fit.sample_dims], len(fit.whole), fit.training_rows
    report = FitReport(names, fit.method, *sizes, validation, fit.abilities.has_std, tiles)
    yield "Fit", str(report) or "each column's mean"


def _table(fit: Fit) -> html.HtmlTable:
    errors = fit.validation.columns if fit.validation else {}

    def rows() -> Iterator[list[str]]:
        for column, (columns, i) in enumerate(_positions(fit)):
            observed, typical = int(fit.statistics.count[column]), float(fit.means[0, column])
            levels = columns.categories
            shown = (levels[int(typical)] if levels else typical) if observed else None
            judged = [f"{x:.3g}" for x in errors[column]] if column in errors else ["", ""]
            yield [columns.title(i), f"{observed:,}", figure(shown), *(judged if errors else ())]

    header = ("column", "observed", "mean or most frequent", *(ERRORS if errors else ()))
    return html.HtmlTable("Columns", header, rows(), len(fit.whole))


def _positions(fit: Fit) -> Iterator[tuple[Columns, int]]:
    """Each column's variable, and its number within it."""
    return ((columns, i) for columns in fit.columns for i in range(columns.size))
