"""From a cube's census and windows to a fit."""

from dataclasses import replace

from filler_dist.layouts.base import Layout
from filler_dist.layouts.grid.climatology import GridStats
from filler_dist.methods import circular
from filler_dist.methods.base import Progress, Training
from filler_dist.methods.guided.grid.tiling import Tiling
from filler_dist.methods.nn.devices import resolve_device
from filler_dist.methods.nn.gpus import device_label, kind_of
from filler_dist.methods.tiles import Window
from filler_dist.model.fit import Fit
from filler_dist.model.training import fit_means
from filler_dist.settings import Settings

SHIFTED = ("mean", "minimum", "maximum")  # like the values of a window


def start(
    layout: Layout, census: GridStats, settings: Settings, only_for_gaps: bool
) -> tuple[Fit, Tiling | None]:
    """The fit that `mean` needs, and the tiling to train with, if there is reason to."""
    assert layout.cube
    census.survey.check(layout)
    fit = replace(fit_means(layout, census.survey), is_tiled=True)
    is_wanted = settings.method != "mean" and (census.has_work or not only_for_gaps)
    if not is_wanted or fit.statistics.count.sum() < 2:
        return fit, None
    statistics = fit.angles.expand_statistics(fit.statistics)
    return fit, Tiling.choose(statistics, layout.cube.shape, settings.tile)


def train(
    fit: Fit, tiling: Tiling, settings: Settings, windows: list[Window], progress: Progress
) -> Fit:
    from filler_dist.methods.guided.grid.model import train as train_tiles  # which imports torch

    training = Training(settings.seed, settings.steps, resolve_device(settings.device), progress)
    statistics = fit.angles.expand_statistics(fit.statistics)
    ends = {end: getattr(statistics, end) - tiling.origins for end in SHIFTED}
    weights, check = train_tiles(windows, tiling, replace(statistics, **ends), training)
    check = check and circular.collapse_validation(check, fit.schema)
    weights = replace(weights, config=weights.config | {"tiling": tiling.to_json()})
    kind = kind_of(device_label(settings.device))
    return replace(fit, method=settings.method, weights=weights, check=check, device=kind)
