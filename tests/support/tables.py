"""Tables on which donors matter."""

import numpy as np
import pandas as pd

QUICK = {"steps": 50, "progress": False}


def twins(distinct=200):
    """Each row of noise occurs three times, so only its twins can tell what it lacks."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(distinct, 5)), columns=[*"abcde"])
    rows["kind"] = rng.choice([*"pqrs"], distinct)
    truth = pd.concat([rows] * 3).sample(frac=1, random_state=0, ignore_index=True)
    return truth, truth.mask(rng.random(truth.shape) < 0.15)


def error(filled, truth, gappy):
    """The root mean square in the numbers' gaps."""
    misses = (filled[[*"abcde"]] - truth[[*"abcde"]]).to_numpy()
    return np.sqrt(np.mean(misses[gappy[[*"abcde"]].isna()] ** 2))
