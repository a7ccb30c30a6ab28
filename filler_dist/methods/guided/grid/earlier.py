"""The weights of release 0.1.0, which had no guides. With zeros for those, they fill as before."""

import numpy as np

from filler_dist.methods.guided.grid.features import ADVICE, FIELDS, INPUTS, UNGUIDED


def with_guides(tensors: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    def widened(name: str, at: int, count: int, axis: int) -> dict[str, np.ndarray]:
        return {name: np.insert(tensors[name], [at] * count, 0, axis)}

    return (
        tensors
        | widened("network.down.0.weight", UNGUIDED, INPUTS - UNGUIDED, 1)
        | widened("network.decoder.weight", FIELDS, ADVICE, 0)
        | widened("network.decoder.bias", FIELDS, ADVICE, 0)
        | {"network.reliance": np.zeros((len(tensors["factors"]), 2), np.float32)}
    )
