"""What a fit reports while it runs."""

from contextlib import contextmanager

import numpy as np

from filler_dist import Imputer
from filler_dist.display.progress import Reporter
from tests.support.helpers import hide


def test_the_steps_of_the_sampler_add_to_those_of_the_network(monkeypatch):
    reports = []

    @contextmanager
    def stage(self, name, *_):
        yield lambda done, total: reports.append((name, done, total))

    monkeypatch.setattr(Reporter, "stage", stage)
    Imputer(steps=10).fit(hide(np.random.default_rng(0).normal(size=(300, 3))))
    steps = [(done, total) for name, done, total in reports if name == "Fit"]
    assert steps == [(done, 10 if done <= 10 else 20) for done in range(1, 21)]
