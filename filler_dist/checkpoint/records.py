"""The results of the two passes as bytes: NumPy archives, with no pickle in them."""

import io
import json
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from filler_dist.layouts.grid.climatology import GridStats, sparse
from filler_dist.layouts.scan import ColumnStats
from filler_dist.layouts.screening import Screening
from filler_dist.pipeline.fill import FillCounts
from filler_dist.stats.sampling import KeyedRows, Quota, Reservoir
from filler_dist.stats.skips import Crosstab, Levels
from filler_dist.stats.statistics import Statistics

Result = ColumnStats | GridStats | FillCounts | None  # a copy has none
Arrays = dict[str, np.ndarray]
SPARSE = ("data", "indices", "indptr")


def dumps(result: Result) -> bytes:
    if result is None:
        return b""
    match result:
        case ColumnStats():
            header, arrays = _from_survey(result)
        case GridStats():
            header, arrays = _from_census(result)
        case FillCounts():
            header, arrays = _from_tally(result)
    screen = result.screen
    header["markers"] = [[*key, count] for key, count in screen.counts.items()]
    text = np.frombuffer(json.dumps(header).encode(), np.uint8)
    named: dict[str, Any] = arrays | {"low": screen.low, "high": screen.high, "header": text}
    np.savez(archive := io.BytesIO(), **named)
    return archive.getvalue()


def loads(data: bytes) -> Result:
    if not data:
        return None
    with np.load(io.BytesIO(data), allow_pickle=False) as archive:
        arrays = dict(archive)
    header = json.loads(arrays["header"].tobytes())
    markers = Counter({(text, column): count for text, column, count in header["markers"]})
    screen = Screening(markers, arrays["low"], arrays["high"])
    readers: dict[str, Any] = {"survey": _to_survey, "census": _to_census, "tally": _to_tally}
    return readers[header["kind"]](header, arrays, screen)


def _from_census(census: GridStats) -> tuple[dict[str, Any], Arrays]:
    header, arrays = _from_survey(census.survey)
    header |= {"kind": "census", "has_work": census.has_work, "patches": census.patches.shape}
    arrays |= {f"layers.{name}": x for name, x in vars(census.layers).items()}
    return header, arrays | {f"patches.{name}": getattr(census.patches, name) for name in SPARSE}


def _to_census(header: dict[str, Any], arrays: Arrays, screen: Screening) -> GridStats:
    patches = sparse([arrays[f"patches.{name}"] for name in SPARSE], header["patches"][1])
    survey, layers = _to_survey(header, arrays, screen), _statistics(arrays, "layers")
    return GridStats(survey, layers, patches, header["has_work"])


def _statistics(arrays: Arrays, prefix: str) -> Statistics:
    return Statistics(**{k: arrays[f"{prefix}.{k}"] for k in Statistics.__dataclass_fields__})


def _from_tally(tally: FillCounts) -> tuple[dict[str, Any], Arrays]:
    header = {"left": tally.left, "discarded": tally.discarded, "devices": sorted(tally.devices)}
    return header | {"kind": "tally", "with_gaps": sorted(tally.with_gaps)}, {
        "filled": tally.filled
    }


def _to_tally(header: dict[str, Any], arrays: Arrays, screen: Screening) -> FillCounts:
    left, devices = Counter[str](header["left"]), frozenset(header["devices"])
    with_gaps = frozenset(header.get("with_gaps", ()))
    return FillCounts(arrays["filled"], left, header["discarded"], screen, devices, with_gaps)


def _from_survey(survey: ColumnStats) -> tuple[dict[str, Any], Arrays]:
    quota, pieces = survey.pool.quota, survey.pool.pieces
    header = {
        "kind": "survey",
        "discarded": survey.discarded,
        "rows": survey.rows,
        "levels": [[column, list(counts.items())] for column, counts in survey.levels.items()],
        "quota": [quota.size, quota.seed, quota.limit],
        "pieces": len(pieces),
        "crosstab": [*survey.crosstab.columns],
    }
    arrays = {"gaps": survey.gaps, "whole": survey.whole, "intact": survey.intact}
    arrays |= {f"statistics.{name}": x for name, x in vars(survey.statistics).items()}
    arrays |= {f"{n}.{k}": x for n, piece in enumerate(pieces) for k, x in piece._asdict().items()}
    arrays |= {f"components.{name}": x for name, x in vars(survey.components).items()}
    for column, levels in survey.crosstab.columns.items():
        arrays |= {f"crosstab.{column}.{name}": x for name, x in levels._asdict().items()}
    if quota.column_limits is not None:
        arrays["column_limits"] = quota.column_limits
    return header, arrays


def _to_survey(header: dict[str, Any], arrays: Arrays, screen: Screening) -> ColumnStats:
    quota = replace(Quota(*header["quota"]), column_limits=arrays.get("column_limits"))
    pieces = (
        KeyedRows(*(arrays[f"{n}.{k}"] for k in KeyedRows._fields)) for n in range(header["pieces"])
    )
    crosstab = {
        column: Levels(*(arrays[f"crosstab.{column}.{name}"] for name in Levels._fields))
        for column in header.get("crosstab", ())
    }
    return ColumnStats(
        arrays["gaps"],
        header["discarded"],
        screen,
        header["rows"],
        _statistics(arrays, "statistics"),
        {column: Counter(dict(counts)) for column, counts in header["levels"]},
        arrays["whole"],
        Reservoir(quota, tuple(pieces)),
        arrays["intact"],
        _statistics(arrays, "components") if "components.count" in arrays else Statistics.empty(0),
        Crosstab(crosstab),
    )
