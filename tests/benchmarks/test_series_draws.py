"""The scores of the benchmark of series' draws, against a Gaussian's known ones."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.series_cases import Case
from benchmarks.series_draws import DRAWS, scores


@pytest.mark.parametrize("floor", [-np.inf, 0])
def test_draws_from_the_true_distribution_cover_ninety_percent_even_with_ties(floor):
    truth, *draws = np.random.default_rng(0).normal(size=(1 + DRAWS, 8000, 1)).clip(min=floor)
    found = scores(Case(pd.DataFrame(), ["a"], truth=truth, centre=0, unit=1), np.array(draws))
    assert found["90% cover"] == pytest.approx(0.9, abs=0.01)
    assert found["roughness"] == pytest.approx(1, abs=0.03)
    assert found["CRPS"] == pytest.approx(np.pi**-0.5 / (2 if floor == 0 else 1), abs=0.015)
