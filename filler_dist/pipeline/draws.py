"""Refusing draws that a layout or a fit cannot give."""

from collections.abc import Iterable

from filler_dist.errors import InputError, listing
from filler_dist.layouts.base import Layout
from filler_dist.model.fit import Fit
from filler_dist.model.model import Model
from filler_dist.pipeline import Workload


def check_layouts_draw(layouts: Iterable[Layout]) -> None:
    if refused := [layout for layout in layouts if not layout.can_draw]:
        raise InputError(
            f"Draws are for tables, flat rows and series, and not for the images or cubes of "
            f"{_names(*refused)}. Leave out --draws, or choose other variables with --var. "
            "--uncertainty gives each fill's standard deviation."
        )


def check_model_draws(work: Workload, model: Model) -> None:
    """Before anything is written. Data without gaps needs no draws, and is only repeated."""
    for group in work.groups if work.settings.draws else ():
        if (fit := model.fits[group.number]).can_draw:
            continue
        if group.layout.scan(group, 0).result().gaps[fit.statistics.count > 0].any():
            raise no_draws(group.layout, fit)


def no_draws(layout: Layout, fit: Fit) -> InputError:
    """For gaps that a fit cannot draw. Its best estimates would pass for M identical draws."""
    if fit.is_trained:
        return InputError(
            "The model has not learned to draw. `filler fit` and `Imputer.fit` give one that has, "
            "but not with --no-draws. So does a job with --draws and no --model."
        )
    return InputError(
        f"The fit of {_names(layout)} has only means, which give no draws: its data had no gaps, "
        "or too little to learn from. Fit to more rows or columns, with `filler fit` or "
        "`Imputer.fit`, or leave out --draws."
    )


def _names(*layouts: Layout) -> str:
    return listing((part.variable.name for x in layouts for part in x.parts), most=5)
