"""How a summary tells of donors and constraints."""

import numpy as np
import pandas as pd

from filler_dist import Imputer
from tests.support.helpers import hide


def test_donors_and_constraints_are_shown(impute, tmp_path):
    rng = np.random.default_rng(0)
    kinds = rng.normal(size=(100, 6)).round(2)  # each row has twins, which only donors know
    frame = pd.DataFrame(kinds[rng.integers(100, size=600)], columns=[*"abcdef"])
    frame["total"] = (frame.a + frame.b).round(2)
    frame[:] = hide(frame.to_numpy(), 0.1)
    frame.to_parquet(source := tmp_path / "in.parquet")

    summary = impute(source, tmp_path / "out.parquet", method="guided", steps=10)
    (fit,), text = summary.fits, " ".join(str(summary).split())
    assert fit.check["error"] < fit.error_without_donors
    assert "600 rows lend their values" in text
    assert "kept without them" in text
    assert "Always holds total = a + b" in text

    view = Imputer.load(next(tmp_path.glob("*.safetensors")))._repr_html_()
    assert "total = a + b" in view
    assert "Donors" not in view
