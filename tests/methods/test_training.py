"""The training loop."""

import copy

import numpy as np
import torch
from torch import nn

from filler_dist.methods.nn.training import TrainConfig, take_steps


def test_a_factor_lengthens_the_steps_of_its_submodule_alone():
    start = nn.ModuleDict({name: nn.Linear(3, 2) for name in ("plain", "quick")})
    rows = np.random.default_rng(0).standard_normal((8, 3), np.float32)

    def moves(**factors):
        network = copy.deepcopy(start)

        def loss(batch):
            return sum(layer(batch).square().sum() for layer in network.values())

        config = TrainConfig(1, len(rows), rate=0.1, decay=0, factors=factors)
        assert list(take_steps(network, lambda size: [rows], loss, config, clip=False)) == [1]
        return {name: network[name].weight - start[name].weight for name in start}

    usual, changed = moves(), moves(quick=2.5)
    assert usual["quick"].abs().min() > 0
    assert torch.equal(changed["plain"], usual["plain"])
    torch.testing.assert_close(changed["quick"], 2.5 * usual["quick"])
