"""Small torch helpers that the neural methods share."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import nn


def initialise(network: nn.Module, generator: torch.Generator) -> nn.Module:
    """Give a network built on the meta device its first weights, from `generator` alone.

    Building it on a real device would draw from torch's global generator.
    """
    network.to_empty(device="cpu")
    with torch.no_grad():
        for layer in network.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                bound = 1 / math.sqrt(layer.weight[0].numel())
                for parameter in layer.parameters():
                    parameter.uniform_(-bound, bound, generator=generator)
    return network


def export(network: nn.Module, prefix: str) -> dict[str, np.ndarray]:
    """Copy a network's weights into arrays for `Weights.tensors`."""
    state = network.state_dict()
    return {
        prefix + name: np.array(value.cpu().numpy(), order="C") for name, value in state.items()
    }


def restore(network: nn.Module, tensors: Mapping[str, np.ndarray], prefix: str) -> nn.Module:
    """Undo `export`, also into a network on the meta device."""
    state = {
        name.removeprefix(prefix): torch.tensor(value)
        for name, value in tensors.items()
        if name.startswith(prefix)
    }
    network.load_state_dict(state, assign=True)
    return network.eval().requires_grad_(False)
