"""Where a table's work is done, and where the workers find its files."""

import gzip
import shutil

import numpy as np
import pandas as pd
import pytest

import filler_dist
from filler_dist.cluster.clients import Cluster
from filler_dist.cluster.preflight import Preflight
from filler_dist.cluster.workers import Workers
from tests.support.helpers import curve, hide
from tests.support.interrupts import interrupted

FRAME = pd.DataFrame(hide(curve(400, 3)).astype(float).round(3), columns=list("abc"))
FRAME = FRAME.dropna(how="all", ignore_index=True)  # in text, such a line is no record
FILLED = FRAME.fillna(FRAME.mean())


class Started(Exception):
    pass


@pytest.fixture
def table(tmp_path):
    FRAME.to_csv(path := tmp_path / "in.csv", index=False)
    return path


@pytest.fixture
def no_cluster(monkeypatch):
    def connect(*args):
        raise Started

    monkeypatch.setattr(Cluster, "connect", connect)


def test_a_small_table_needs_no_cluster(table, no_cluster, tune):
    tune(piece_bytes=1000)
    summary = filler_dist.impute(table, out := table.with_stem("out"), method="mean")
    pd.testing.assert_frame_equal(pd.read_csv(out), FILLED)
    assert (summary.filled, summary.workers) == (np.isnan(FRAME.to_numpy()).sum(), 1)
    assert filler_dist.verify(table, out).ok


def test_a_file_that_only_the_client_has_is_read_from_scratch(impute, table, monkeypatch):
    ask, read, run = Workers.ask, [], Workers.run

    def blind(self, function, *args):
        is_for_table = getattr(function, "__self__", None) == Preflight((table, table))
        return {"worker": "cannot see it"} if is_for_table else ask(self, function, *args)

    def noting(self, name, work, items, *rest):
        items = list(items)
        read.extend(path for _, path in items if name == "open")
        return run(self, name, work, items, *rest)

    monkeypatch.setattr(Workers, "ask", blind)
    monkeypatch.setattr(Workers, "run", noting)
    impute(table, out := table.with_stem("out"), scratch=(scratch := table.with_name("scratch")))
    assert [scratch in path.parents for path in read] == [True]
    pd.testing.assert_frame_equal(pd.read_csv(out), FILLED)
    assert not any(scratch.glob("**/*.csv"))


def test_a_decoded_copy_that_was_purged_is_made_again(impute, table, tmp_path, tune):
    tune(piece_bytes=1000)
    (packed := tmp_path / "in.csv.gz").write_bytes(gzip.compress(table.read_bytes()))
    with interrupted("Fill"):
        impute(packed, out := tmp_path / "out.csv", scratch=(scratch := tmp_path / "scratch"))
    assert any(scratch.glob("*/decoded/*"))
    shutil.rmtree(scratch)
    impute(packed, out, scratch=scratch)
    pd.testing.assert_frame_equal(pd.read_csv(out), FILLED)
