"""The parts of the benchmark of tables that are not timings."""

import pandas as pd
import pytest

from benchmarks.table_scale.__main__ import TABLES
from benchmarks.table_scale.agreement import Digest
from benchmarks.table_scale.data import Table
from benchmarks.table_scale.peers import PEERS


@pytest.mark.parametrize("part", TABLES)
def test_the_peers_agree_with_filler_and_an_unfilled_table_does_not(impute, tmp_path, part):
    (table := Table(tmp_path, *TABLES[part], piece_rows=300, pieces=3)).make()
    impute(table.path, out := tmp_path / f"out{table.suffix}")
    ours = Digest.of(table, out)
    for name, fill in PEERS.items():
        fill(table, out.with_stem(name))
        assert Digest.of(table, out.with_stem(name)).agrees_with(ours)
    assert not Digest.of(table, table.path).agrees_with(ours)


def test_another_codec_does_not_agree(tmp_path):
    (table := Table(tmp_path, "parquet", True, piece_rows=300, pieces=1)).make()
    before, (file,) = Digest.of(table, table.path), table.files_in(table.path)
    pd.read_parquet(file, partitioning=None).to_parquet(file, compression="zstd")
    after = Digest.of(table, table.path)
    assert (after.hashes, after.agrees_with(before)) == (before.hashes, False)
