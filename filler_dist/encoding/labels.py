"""Labels of any type as numbers, which are the same in every block and every input."""

from unicodedata import normalize

import numpy as np

from filler_dist.encoding.categorical import null_of
from filler_dist.source import Variable
from filler_dist.stats.sampling import row_keys

HASH_BITS = 52  # that a float64 holds


def labels_of(variable: Variable, cells: np.ndarray) -> np.ndarray:
    """A number for each cell, which is the same for the same label. NaN where there is none."""
    if cells.dtype.kind in "iumM":
        whole = cells.astype(np.int64)
        is_exact = np.abs(whole.astype(np.float64)) < 2**HASH_BITS
        return np.where(is_exact, whole, row_keys(whole, 0) >> (64 - HASH_BITS))
    if cells.dtype.kind in "fb":
        return cells.astype(np.float64) + 0.0  # zero has no sign
    import pandas as pd  # a slow import, which numbers do without

    codes, distinct = pd.factorize(cells.astype(object))
    texts = np.array([*(normalize("NFKC", str(label)).strip() for label in distinct), ""], object)
    numbers = (pd.util.hash_array(texts, categorize=False) >> (64 - HASH_BITS)).astype(np.float64)
    numbers[texts == null_of(variable.attrs)] = numbers[-1] = np.nan  # a null has the code -1
    return np.asarray(numbers[codes])


def hashed(*keys: np.ndarray, seed: int = 0) -> np.ndarray:
    hashes = np.zeros(len(keys[0]), np.uint64)
    for key in keys:
        hashes = row_keys(hashes ^ np.ascontiguousarray(key, np.float64).view(np.uint64), seed)
    return hashes
