"""Small torch helpers that the neural methods share."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from filler_dist.methods.base import Schema

BITS = {torch.float32: torch.int32, torch.float64: torch.int64}

Net = TypeVar("Net", bound=nn.Module)


def blank(build: Callable[..., Net], *args: Any) -> Net:
    """A network without weights. On a real device, it would draw from torch's global generator."""
    with torch.device("meta"), _SkippingInit():
        return build(*args)


class _SkippingInit(TorchFunctionMode):
    """Drawing on the meta device does nothing, but torch 2.16 imports SymPy for it."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__module__", None) == nn.init.__name__:
            return kwargs["tensor"]
        return func(*args, **(kwargs or {}))


def generator_from(rng: np.random.Generator) -> torch.Generator:
    return torch.Generator().manual_seed(int(rng.integers(2**63)))


def initialise(network: Net, generator: torch.Generator) -> Net:
    """Give a `blank` network its first weights, from `generator` alone."""
    # `to_empty` would import SymPy, which takes a third of a second.
    state = network.state_dict().items()
    empty = {name: torch.empty_strided(x.shape, x.stride(), dtype=x.dtype) for name, x in state}
    network.load_state_dict(empty, assign=True)
    with torch.no_grad():
        for layer in network.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                bound = 1 / math.sqrt(layer.weight[0].numel())
                for parameter in layer.parameters():
                    parameter.uniform_(-bound, bound, generator=generator)
    return network


def zero(*layers: nn.Module) -> None:
    for parameter in nn.ModuleList(layers).parameters():
        nn.init.zeros_(parameter)


def export(network: nn.Module, prefix: str) -> dict[str, np.ndarray]:
    """Copy a network's weights into arrays for `Weights.tensors`."""
    state = network.state_dict(prefix=prefix)
    return {name: np.array(value.cpu().numpy(), order="C") for name, value in state.items()}


def restore(network: Net, tensors: Mapping[str, np.ndarray], prefix: str) -> Net:
    """Undo `export`, also into a `blank` network."""
    state = {
        name.removeprefix(prefix): torch.tensor(value)
        for name, value in tensors.items()
        if name.startswith(prefix)
    }
    network.load_state_dict(state, assign=True)
    return network.eval().requires_grad_(False)


class Merger:
    """Turns estimates into filled rows, in place and on the device that made them."""

    def __init__(self, schema: Schema, device: torch.device) -> None:
        ends = torch.tensor(np.stack(schema.bounds))
        self.bounds = {
            dtype: ends.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max).to(device, dtype)
            for dtype in BITS
        }

    def __call__(self, estimates: Tensor, rows: Tensor) -> None:
        """Keep `estimates` in bounds, and give them the observed cells of `rows` bit for bit."""
        estimates.clamp_(*self.bounds[rows.dtype])
        # On a CPU, `where` takes a branch for each cell, and five times as long as this.
        filled, given = (part.view(BITS[rows.dtype]) for part in (estimates, rows))
        gaps = torch.ne(rows, rows, out=torch.empty_like(given))
        filled.bitwise_xor_(given).mul_(gaps).bitwise_xor_(given)
