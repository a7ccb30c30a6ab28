"""What `inspect` finds."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

from dask.utils import format_bytes

from filler_dist.blocks.plan import Plan
from filler_dist.display.html import HtmlTable
from filler_dist.display.text import count, facts, figure, printable, table
from filler_dist.errors import listing
from filler_dist.layouts.base import Layout
from filler_dist.layouts.scan import ColumnStats
from filler_dist.pipeline import Workload
from filler_dist.pipeline.fit import fit_means
from filler_dist.results.summary import gap_facts, gap_rules
from filler_dist.results.views import Result, series_text, tile_text
from filler_dist.source import CATEGORY, NUMBER

SHOWN_COLUMNS = 60  # of more, the text shows the first few
VARIABLE = ("variable", "shape", "dtype", "chunks", "role")
COLUMN = ("column", "role", "gaps", "mean or most frequent")


@dataclass(frozen=True)
class Inspection(Result):
    """What `inspect` found. `str()` gives the command's text, and `to_dict()` its JSON.

    `variables` has each one's shape, chunks, role and gap rule, and `columns` each one's role, gaps
    and mean. `plans` says how each group would be cut up, and `obstacles` what would stop `impute`.
    """

    input: str
    is_table: bool
    variables: list[dict[str, Any]]
    columns: list[dict[str, Any]]
    plans: list[dict[str, Any]]
    obstacles: list[str]

    @classmethod
    def of(cls, name: str, work: Workload, scans: list[ColumnStats], obstacles: list[str]) -> Self:
        source, arrangement = work.source, work.arrangement
        rules, pairs = gap_rules(arrangement), list(zip(work.groups, scans, strict=True))
        columns = [column for group, scan in pairs for column in _columns(group.layout, scan)]
        roles = arrangement.copied | {column["name"]: column["role"] for column in columns}
        variables = [
            {
                "name": variable.name,
                "dims": list(variable.dims),
                "shape": list(variable.shape),
                "dtype": str(variable.dtype) if variable.dtype.kind not in "OT" else "text",
                "chunks": list(source.template(variable.name).chunks),
                "shards": (shards := source.template(variable.name).shards) and list(shards),
                "role": roles.get(variable.name, "filled"),
                "gap_rule": rules.get(variable.name),
            }
            for variable in source.variables.values()
        ]
        described = [_plan(group.layout, group.plan, scan) for group, scan in pairs]
        return cls(name, source.is_table, variables, columns, described, obstacles)

    def _headline(self) -> str:
        return self.input

    def _tables(self) -> list[HtmlTable]:
        variables, columns = [] if self.is_table else self.variables, self._listed_columns()
        return [
            HtmlTable("Variables", VARIABLE, map(_variable_cells, variables), len(variables)),
            HtmlTable("Columns", COLUMN, map(_column_cells, columns), len(columns)),
        ]

    def __str__(self) -> str:
        lines = [printable(self.input), ""]
        if not self.is_table:
            lines += [*table(VARIABLE, map(_variable_cells, self.variables)), ""]
        columns = self._listed_columns()
        shown = columns if len(columns) <= SHOWN_COLUMNS else columns[:10]
        lines += table(COLUMN, map(_column_cells, shown))
        if hidden := len(columns) - len(shown):
            lines.append(f"  ... and {hidden:,} more columns, which --json lists")
        return "\n".join([*lines, "", *facts(self._facts())])

    def _listed_columns(self) -> list[dict[str, Any]]:
        if not self.is_table:
            return self.columns
        # Each variable of a table is one column, so one list shows both.
        found = {column["name"]: column for column in self.columns}
        return [found.get(variable["name"], variable) for variable in self.variables]

    def _facts(self) -> Iterator[tuple[str, object]]:
        rules = {v["name"]: v["gap_rule"] for v in self.variables if v["gap_rule"] is not None}
        yield from gap_facts(rules)
        for plan in self.plans:
            yield from _plan_facts(plan)
        yield from (("To settle", obstacle) for obstacle in self.obstacles)


def _columns(layout: Layout, scan: ColumnStats) -> Iterator[dict[str, Any]]:
    fit, seen = fit_means(layout, scan), scan.statistics.count > 0
    flags = {column for start, stop, _ in fit.one_hot for column in range(start, stop)}
    for part in layout.parts:
        for column in range(part.span.start, part.span.stop):
            typical: Any = float(fit.means[0, column]) if seen[column] else None
            is_number = column in flags or (part.columns.is_code and column not in fit.levels)
            is_category = layout.categorical[column] and not is_number
            if is_category and part.columns.categories and seen[column]:
                typical = part.columns.categories[int(typical)]
            role = CATEGORY if is_category else "whole number" if scan.whole[column] else NUMBER
            role = "one-hot" if column in flags else role if seen[column] else "never observed"
            yield {
                "name": part.columns.title(column - part.span.start),
                "role": role if layout.used[column] else "not used",
                "gaps": int(scan.gaps[column]),
                "most_frequent" if is_category else "mean": typical,
            }


def _plan(layout: Layout, plan: Plan, scan: ColumnStats) -> dict[str, Any]:
    return {
        "variables": [part.variable.name for part in layout.parts],
        "sample_dims": list(plan.dims),
        "rows": layout.row_count,
        "features": layout.width,
        "gaps": int(scan.gaps.sum()),
        "discarded_rows": scan.discarded,
        "blocks": len(plan.grid),
        "block_shape": list(plan.grid.chunks),
        "block_bytes": plan.block_bytes,
        "staged": plan.staged_chunks is not None,
        "tiles": layout.describe(),
        "series": layout.finding,
    }


def _variable_cells(variable: dict[str, Any]) -> tuple[str, ...]:
    sizes = zip(variable["dims"], variable["shape"], strict=True)
    shape = ", ".join(f"{dim}: {length}" for dim, length in sizes)
    shards = f" in shards of {_cross(variable['shards'])}" if variable["shards"] else ""
    chunks = _cross(variable["chunks"]) + shards
    return variable["name"], shape, variable["dtype"], chunks, variable["role"]


def _column_cells(column: dict[str, Any]) -> tuple[str, ...]:
    text = figure(column.get("mean", column.get("most_frequent")))
    return column["name"], column["role"], f"{column['gaps']:,}" if "gaps" in column else "", text


def _plan_facts(plan: dict[str, Any]) -> Iterator[tuple[str, object]]:
    features = f"{count(plan['features'], 'feature')} of {listing(plan['variables'])}"
    if tiles := plan["tiles"]:
        yield "Tiles", f"of {listing(plan['variables'])} {tile_text(tiles)}"
    else:
        yield "Rows", f"{plan['rows']:,} along {listing(plan['sample_dims'])}, each with {features}"
    yield "Series", plan["series"] and series_text(plan["series"])
    yield "Gaps", f"{plan['gaps']:,} ({plan['gaps'] / plan['rows'] / plan['features']:.1%})"
    yield "Discarded", plan["discarded_rows"] and count(plan["discarded_rows"], "row")
    unit = "cells" if tiles else "rows"
    size = f"{_cross(plan['block_shape'])} {unit} ({format_bytes(plan['block_bytes'])})"
    staged = ", from a staged copy: the chunks are too large" if plan["staged"] else ""
    yield "Plan", f"{count(plan['blocks'], 'block')} of {size}{staged}"


def _cross(lengths: list[int]) -> str:
    return " x ".join(map(str, lengths))
