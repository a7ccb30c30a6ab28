"""The interface of what a layout supplies to estimate the gaps of one block."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from filler_dist.blocks.passes import Block
from filler_dist.layouts.base import Layout, Part, Rows
from filler_dist.model.fit import Fit
from filler_dist.model.model import Fitted
from filler_dist.source import Values


class Estimated(NamedTuple):
    """Both arrays broadcast to a block's rows."""

    values: np.ndarray
    std: np.ndarray | None = None  # where the layout has `uncertainty`
    device: str = ""  # that a model ran on
    is_merged: bool = False  # the values are the rows themselves, with fills within bounds


@dataclass(frozen=True)
class BlockImputer(ABC):
    """A fit, as it applies to one block."""

    layout: Any
    fitted: Fitted
    block: Any
    gathered: Values  # with the halo

    @property
    def fit(self) -> Fit:
        return self.fitted.fit

    @property
    def is_screened(self) -> bool:
        return bool(self.layout.is_screened)

    @abstractmethod
    def reasons_to_leave(self, rows: Rows) -> Iterator[tuple[str, np.ndarray]]:
        """Masks of the gaps that stay. A gap is counted under the first that has it."""

    @abstractmethod
    def estimate(self, rows: Rows, todo: np.ndarray) -> Estimated: ...

    @abstractmethod
    def standard(self, part: Part) -> tuple[np.ndarray, np.ndarray]:
        """The centre and the spread that make z-scores of a variable's columns."""


MakeImputer = Callable[[Layout, Fitted, Block, Values], BlockImputer]
