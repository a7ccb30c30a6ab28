"""A Dask DataFrame as Dask arrays of its columns, and back."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from operator import call, getitem
from typing import Any, Self

import dask
import dask.array as da
import numpy as np
import pandas as pd
from dask.delayed import Delayed

from filler_dist.io.containers.assembly import Assembly
from filler_dist.io.containers.frames import PandasFrame
from filler_dist.source import Source, Variable


@dataclass(frozen=True)
class PartitionedFrame:
    pieces: list[Delayed]
    lengths: tuple[int, ...]
    divisions: tuple[Any, ...] | None

    @classmethod
    def of(cls, frame: Any) -> Self:
        pieces = frame.to_delayed()
        lengths = dask.compute(*map(dask.delayed(len), pieces))
        return cls(pieces, lengths, frame.divisions if frame.known_divisions else None)

    def as_source(self, empty: Source) -> Source:
        """From the source of a frame without its rows."""
        pieces = [pair for pair in zip(self.pieces, self.lengths, strict=True) if pair[1]]

        def array(variable: Variable) -> da.Array:
            column = dask.delayed(partial(_column, variable))
            return da.concatenate(
                [da.from_delayed(column(x), (n,), variable.dtype) for x, n in pieces]
            )

        variables = {k: replace(v, shape=(sum(self.lengths),)) for k, v in empty.variables.items()}
        return replace(
            empty, variables=variables, arrays={k: array(v) for k, v in variables.items()}
        )

    def restore(
        self, assembly: Assembly, arrays: Mapping[Any, da.Array], metas: tuple[Any, ...]
    ) -> list[Any]:
        """The filled frame, and one of any standard deviations, partitioned as this one is."""
        import dask.dataframe as dd

        restore = dask.delayed(partial(_restore, assembly, list(arrays)), traverse=False)
        cut = (x.rechunk((self.lengths,)).to_delayed(optimize_graph=False) for x in arrays.values())
        both = [dask.delayed(call)(restore, *x) for x in zip(self.pieces, *cut, strict=True)]
        return [
            dd.from_delayed(
                [dask.delayed(getitem)(x, i) for x in both], meta, self.divisions, verify_meta=False
            )
            for i, meta in enumerate(metas)
        ]


def _column(variable: Variable, frame: pd.DataFrame) -> np.ndarray:
    return PandasFrame(frame).values(variable.name, variable.dtype)


def _restore(
    assembly: Assembly, keys: list[Any], frame: pd.DataFrame, *arrays: np.ndarray
) -> tuple[pd.DataFrame, pd.DataFrame]:
    return assembly(PandasFrame(frame), dict(zip(keys, arrays, strict=True)))
