"""What a fill knew of a whole record, as an output keeps it; and how the record has grown since."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from filler_dist.model.fit import Fit
from filler_dist.source import Arrays, Region


class Growth(NamedTuple):
    dim: str
    before: int  # its length at the last fill
    now: int

    @property
    def added(self) -> Region:
        return {self.dim: slice(self.before, self.now)}


@dataclass(frozen=True)
class Past:
    """Only the layout that made it knows what is in it. All but the `fit` is a stored format."""

    notes: dict[str, Any]  # JSON values
    values: dict[str, np.ndarray]  # for the client
    arrays: Arrays = field(default_factory=dict)  # in a store, for blocks to read
    length: int = 0  # of the record. A borrower notes it, and so can ignore what is added later.
    fit: Fit | None = None  # that it was gathered for, with its weights
