"""Counter-based random numbers: each follows from a key, and not from those drawn before it.

So a cell that is keyed by its place in the whole data gets the same number in any block.
"""

import numpy as np

GOLDEN = 0x9E3779B97F4A7C15


def mix(x: np.ndarray) -> np.ndarray:
    """The mixing function of SplitMix64 (Steele, Lea and Flood), which is one to one."""
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return x ^ (x >> 31)


def keys(*counters: np.ndarray | int) -> np.ndarray:
    """Keys from whole numbers or other keys, which broadcast. Their order matters."""
    key = np.zeros(1, np.uint64)
    for counter in counters:
        key = mix(mix(key + GOLDEN) + np.atleast_1d(counter).astype(np.uint64))
    return key


def uniform(*counters: np.ndarray | int) -> np.ndarray:
    """Strictly between 0 and 1."""
    return ((keys(*counters) >> 12) + 0.5) / 2**52


def normal(*counters: np.ndarray | int) -> np.ndarray:
    from scipy.special import ndtri  # a slow import

    return np.asarray(ndtri(uniform(*counters)))
