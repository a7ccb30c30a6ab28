"""An array with a leading dimension of draws, and one draw of it as an array of its own."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from zarr.codecs import ShardingCodec, TransposeCodec

from filler_dist.blocks.plan import Index, Shape
from filler_dist.outputs.base import DRAW


@dataclass(frozen=True)
class DrawView:
    """A chunk holds one draw, so the regions that have one writer are the same as without them."""

    array: Any
    draw: int

    @property
    def chunks(self) -> Shape:
        return tuple(self.array.chunks[1:])

    @property
    def shards(self) -> Shape | None:
        return self.array.shards and tuple(self.array.shards[1:])

    def __getitem__(self, index: Index) -> np.ndarray:
        return np.asarray(self.array[slice(self.draw, self.draw + 1), *index])[0]

    def __setitem__(self, index: Index, values: np.ndarray) -> None:
        self.array[self.draw, *index] = values


def with_draws(options: dict[str, Any], draws: int) -> dict[str, Any]:
    """The arguments of `zarr.create_array`, for as many arrays of that kind, one after another."""

    def shifted(codec: Any) -> Any:
        if not isinstance(codec, TransposeCodec):
            return codec
        return replace(codec, order=(0, *(axis + 1 for axis in codec.order)))

    leading = {"shape": draws, "chunks": 1, "shards": 1, "dimension_names": DRAW}
    found: dict[str, Any] = {
        k: (x, *options[k]) for k, x in leading.items() if options[k] is not None
    }
    if isinstance(options["serializer"], ShardingCodec):  # nested, with a shape of its own
        found["serializer"] = "auto"
    return options | found | {"filters": options["filters"] and [*map(shifted, options["filters"])]}
