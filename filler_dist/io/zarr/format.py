"""Zarr, which the workers read and write in place."""

from collections.abc import Sequence
from typing import Any

from filler_dist.errors import InputError
from filler_dist.io.base import Format, Opening
from filler_dist.io.zarr.reader import open_store
from filler_dist.outputs.base import OutputVar
from filler_dist.source import Source


class Zarr(Format):
    name = "Zarr"

    def open(self, files: list[Any], opening: Opening) -> Source:
        return open_store(files[0])

    def check(self, source: Source, outputs: Sequence[OutputVar]) -> None:
        for name, variable in source.variables.items():
            if variable.user_type and not variable.user_type.fits_zarr:
                raise InputError(
                    f"Zarr cannot hold {name}, which has the {variable.user_type.kind} type "
                    f"{variable.user_type.name}. End the output in .nc."
                )
