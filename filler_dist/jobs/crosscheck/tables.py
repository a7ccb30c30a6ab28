"""The cross-check of a table, by the piece."""

from collections import Counter
from collections.abc import Iterator
from functools import partial, reduce
from itertools import chain, groupby

from filler_dist.io.crosscheck import Discrepancies, Terms, tables
from filler_dist.io.crosscheck.table_cells import CellRules
from filler_dist.io.crosscheck.table_rows import DroppedRows, Pair, pairs, stacked
from filler_dist.io.crosscheck.tables import ParquetStretch, StoredStretch, TableStretch, WithKeys
from filler_dist.io.crosscheck.text import TextStretch
from filler_dist.io.crosscheck.twins import TwinRules
from filler_dist.io.tables.parquet.table import ParquetTable
from filler_dist.jobs.crosscheck.base import ALL, CrossCheck, unless_refused
from filler_dist.pipeline.completions import draw_column
from filler_dist.source import Source
from filler_dist.storage.paths import AnyPath


class TableCheck(CrossCheck):
    def run(self) -> Discrepancies:
        source, read = self.work.source, []
        terms = {name: self._terms(name) for name in ["", *source.variables]}
        dropped = DroppedRows(self.dropped.bits if self.dropped else [])
        try:
            ours = _stretches(source, self.files, self.given)
            if self.output.is_table:
                outputs = [_stretches(self.output, self.written.files, self.target)]
            else:
                stored, target = self._open_target()
                columns, read = {n: stored[source.key(n)] for n in source.variables}, [target]
                each = ({n: x.in_draw(draw, 1) for n, x in columns.items()} for draw in self._draws)
                outputs = [list(StoredStretch.all_of(target.name, x, terms)) for x in each]
            overlooked = tables.overlooked_rows(self.files, self.given) if self._parquet else 0
        except Exception as error:  # each library has errors of its own
            return Discrepancies.on_refusal(ALL, error)
        is_folder = self.written.is_folder
        wanted = ours if is_folder else self._with_keys(ours)
        if column := draw_column(self.work, self.output):
            files = [list(x) for _, x in groupby(ours, lambda x: x.name)] if is_folder else [wanted]
            wanted, dropped = stacked(files, dropped, column, draws := len(self._draws))
            terms, overlooked = terms | {column: Terms()}, overlooked * draws
        if flaw := next(self._miscounts(wanted, outputs[0], dropped, overlooked), None):
            return Discrepancies([flaw])

        found = self._on_twins(ours, outputs[0], terms) if is_folder else Discrepancies()
        rules = CellRules(terms, self.decimal)
        items = [pair for theirs in outputs for pair in pairs(wanted, theirs, dropped)]
        return found.merge(self._run(partial(_compare_pair, rules), items, len(items), read))

    @property
    def _parquet(self) -> ParquetTable | None:
        return table if isinstance(table := self.work.source.origin, ParquetTable) else None

    def _miscounts(
        self,
        ours: list[TableStretch],
        theirs: list[TableStretch],
        dropped: DroppedRows,
        overlooked: int,
    ) -> Iterator[str]:
        """By the job's own counts, which each task then checks."""
        wanted, found = Counter[str](), Counter[str]()
        for stretch in ours:
            wanted[stretch.name] += len(dropped.moved(stretch.rows))
        for stretch in theirs:
            found[stretch.name] += len(stretch.rows)
        if found.total() != wanted.total() + overlooked:
            yield f"it has {found.total():,} rows, and the input {wanted.total() + overlooked:,}"
        for name in wanted if self.written.is_folder else ():
            if found[name] != wanted[name]:
                yield f"{name} has {found[name]:,} rows, and the input {wanted[name]:,}"

    def _on_twins(
        self, ours: list[TableStretch], theirs: list[TableStretch], terms: dict[str, Terms]
    ) -> Discrepancies:
        layouts, table = self.work.arrangement.layouts.values(), self._parquet
        filled = (part.variable.name for layout in layouts for part in layout.parts)
        rules = TwinRules(
            frozenset(name for name, own in terms.items() if own.scaled_along is not None),
            {name: table.schema.field(name).type for name in filled} if table else {},
        )
        twins = {stretch.name: stretch for stretch in theirs}
        items = {stretch.name: (stretch, twins[stretch.name]) for stretch in ours}.values()
        work = partial(_compare_twins, rules)
        found = self.work.executor.map("compare", work, items, len(items), is_brief=True)
        return reduce(Discrepancies.merge, found)

    def _with_keys(self, stretches: list[TableStretch]) -> list[TableStretch]:
        if not (keys := frozenset(key for x in stretches for key in tables.keys_in(x.name))):
            return stretches
        typed = frozenset[str]()
        if table := self._parquet:
            work, files = tables.column_names, table.files
            names = self.work.executor.map("open", work, files, len(files), is_brief=True)
            typed = keys.intersection(chain.from_iterable(names))
        return [WithKeys(x.name, x.rows, x, typed) for x in stretches]


def _stretches(source: Source, files: list[AnyPath], given: AnyPath) -> list[TableStretch]:
    """They are read where the table has its files, since the workers reach those."""
    kind = ParquetStretch if isinstance(source.origin, ParquetTable) else TextStretch
    return list(kind.all_of(source.origin, tables.names_of(files, given)))


def _compare_pair(rules: CellRules, pair: Pair) -> Discrepancies:
    return unless_refused(ALL, partial(pair.compare, rules))


def _compare_twins(rules: TwinRules, twins: tuple[TableStretch, TableStretch]) -> Discrepancies:
    return unless_refused(ALL, partial(rules.compare, *twins))
