"""Small series and panels, and answers that owe nothing to the package."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

COLUMNS = ["a", "b", "c"]


def wander(steps, width=3, seed=0, memory=0.97):
    """Columns that remember their past, and share some of it."""
    noise = np.random.default_rng(seed).normal(size=(steps, width + 1))
    walks = lfilter([(1 - memory**2) ** 0.5], [1, -memory], noise, axis=0)
    return walks[:, 1:] + 0.5 * walks[:, :1]


def series(steps=600, seed=0, start="2024-01-01", freq="h"):
    frame = pd.DataFrame(wander(steps, seed=seed), columns=COLUMNS)
    return frame.assign(when=pd.date_range(start, periods=steps, freq=freq))


def panel(groups=6, steps=150, seed=0, apart=False):
    """In long form. Groups that are `apart` share no time."""
    frames = (
        series(
            steps + 7 * n, seed + n, pd.Timestamp(2024, 1, 1) + pd.Timedelta(days=400 * n * apart)
        )
        for n in range(groups)
    )
    return pd.concat([x.assign(site=f"s{n}") for n, x in enumerate(frames)], ignore_index=True)


def punched(frame, rate=0.25, outage=0, seed=1, columns=COLUMNS):
    """Scattered gaps, and in each column one run of `outage` rows."""
    rng, frame = np.random.default_rng(seed), frame.copy()
    for name in columns:
        gaps = rng.random(len(frame)) < rate
        gaps[rng.integers(len(frame) - outage + 1) :][:outage] = True
        frame[name] = frame[name].mask(gaps)
    return frame


def shuffled(frame, seed=2):
    return frame.sample(frac=1, random_state=seed)


def by_pandas(frame, group=None):
    def one(rows):
        ordered = rows.sort_values("when")
        line = ordered.set_index("when")[COLUMNS].interpolate("time", limit_direction="both")
        return line.set_axis(ordered.index)

    parts = [one(rows) for _, rows in frame.groupby(group)] if group else [one(frame)]
    return frame.assign(**pd.concat(parts).loc[frame.index])


def in_long_gaps(frame, most, group=None):
    """The cells in runs of over `most` gaps. Each series' rows are an hour apart."""
    ordered = frame.sort_values([group, "when"] if group else "when")
    owner = ordered[group] if group else pd.Series(0, ordered.index)

    def one(column):
        gaps = column.isna()
        return gaps & (gaps.groupby([owner, (~gaps).cumsum()]).transform("sum") > most)

    return ordered[COLUMNS].apply(one).loc[frame.index]


def error(filled, truth, gappy):
    squares = (filled[COLUMNS] - truth[COLUMNS]).to_numpy()[gappy[COLUMNS].isna()] ** 2
    return np.sqrt(squares.mean())
