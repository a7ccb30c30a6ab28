"""What each release stored, frozen. `write.py` makes an archive, and test_released.py reads all."""

from pathlib import Path

ARCHIVES = Path(__file__).parent
# A job knows its input by its absolute path and its files' times, so an archive has one home.
HOMES = Path("/tmp/filler-dist-released")
INPUT_TIME = 1_700_000_000

INPUTS = {
    "table": "table.csv",
    "rows": "rows.zarr",
    "rows2": "rows2.zarr",
    "images": "images.zarr",
    "cube": "cube.zarr",
    "ticks": "ticks.csv",
    "unset": "unset.nc",
    "panel": "panel.csv",
}
# By the name of the file: its input and its options.
MODELS = {
    f"{method}-{kind}.safetensors": (kind, {"method": method, "steps": 6} | more)
    for method in ("mean", "filler", "guided")
    for kind, more in (("table", {}), ("images", {}), ("cube", {"tile": 16}))
    if (method, kind) != ("filler", "cube")
} | {"guided-panel.safetensors": ("panel", {"method": "guided", "steps": 6})}
OUTPUTS = {
    "format3.zarr": ("rows", {"method": "mean", "missing": -999}),
    "format2.zarr": ("rows2", {"method": "mean", "missing": -999, "standardize": True}),
    "tiles.zarr": ("cube", {"model": "guided-cube.safetensors", "uncertainty": True}),
    "ticks.zarr": ("ticks", {"method": "mean"}),
    "fitted.csv": ("table", {"method": "mean", "indicator": True}),
    "given.csv": ("table", {"model": "guided-table.safetensors"}),
    "fitted.parquet": ("table", {"method": "mean"}),
    "fitted.nc": ("rows", {"method": "mean", "missing": -999}),
}
# With the stage in which each was stopped.
UNFINISHED = {
    "in-survey.zarr": ("rows", {"method": "mean", "missing": -999}, "Survey"),
    "in-fill.zarr": ("rows", {"method": "filler", "steps": 6, "missing": -999}, "Fill"),
    "in-tiles.zarr": ("cube", {"model": "guided-cube.safetensors"}, "Fill"),
    "in-fill.csv": ("table", {"method": "mean"}, "Fill"),
    "in-ticks.csv": ("ticks", {"method": "mean"}, "Fill"),
    "in-unset.zarr": ("unset", {"method": "mean"}, "Fill"),
}
