"""A Dask DataFrame as Dask arrays of its columns, and back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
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
        return cls(pieces, lengths, _divisions(frame))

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
        restore = dask.delayed(partial(_restore, assembly, list(arrays)), traverse=False)
        cut = (x.rechunk((self.lengths,)).to_delayed(optimize_graph=False) for x in arrays.values())
        both = [dask.delayed(call)(restore, *x) for x in zip(self.pieces, *cut, strict=True)]
        return _frames(both, metas, self.divisions)


def map_in_order(
    frame: Any, work: Callable[[pd.DataFrame, int], tuple[Any, ...]], metas: tuple[Any, ...]
) -> list[Any]:
    """Frames from the work on each partition and the number of its first row. Nothing runs yet."""
    pieces, shared = frame.to_delayed(), dask.delayed(work, traverse=False)
    starts = accumulate(map(dask.delayed(len), pieces[:-1]), initial=0)
    results = [dask.delayed(call)(shared, *pair) for pair in zip(pieces, starts, strict=True)]
    return _frames(results, metas, _divisions(frame))


def _frames(results: list[Delayed], metas: tuple[Any, ...], divisions: Any) -> list[Any]:
    """Each result has a partition of every frame."""
    import dask.dataframe as dd

    pick = dask.delayed(getitem)
    return [
        dd.from_delayed([pick(x, i) for x in results], meta, divisions, verify_meta=False)
        for i, meta in enumerate(metas)
    ]


def _divisions(frame: Any) -> tuple[Any, ...] | None:
    return frame.divisions if frame.known_divisions else None


def _column(variable: Variable, frame: pd.DataFrame) -> np.ndarray:
    return PandasFrame(frame).values(variable.name, variable.dtype)


def _restore(
    assembly: Assembly, keys: list[Any], frame: pd.DataFrame, *arrays: np.ndarray
) -> tuple[pd.DataFrame, pd.DataFrame]:
    return assembly(PandasFrame(frame), dict(zip(keys, arrays, strict=True)))
