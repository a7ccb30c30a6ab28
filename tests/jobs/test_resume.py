"""A job that is stopped, and the same command again. test_kills.py does it to real processes."""

import json
import shutil
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

from filler_dist import Imputer, InputError, JobError, status
from filler_dist.blocks import records
from filler_dist.blocks.plan import Budget
from filler_dist.blocks.sorting import Listing
from filler_dist.checkpoint import locking
from filler_dist.checkpoint.journal import Journal
from filler_dist.checkpoint.stages import Stage
from filler_dist.cluster.workers import Workers
from filler_dist.display.progress import Reporter
from tests.support.helpers import (
    curve,
    hide,
    mean_filled,
    snapshot,
    stored,
    write_array,
    write_dataset,
)
from tests.support.interrupts import at_log, contents, interrupted, times

GAPPY = hide(curve(1200))
FILLER = {"method": "filler", "steps": 10, "sample_size": "10kB"}


@pytest.fixture(autouse=True)
def twelve_blocks(tune):
    tune(block_rows=100)


def write(path, **options):
    # An older xarray's default is 0, and then a lost chunk stops a job.
    fill = {} if options.get("zarr_format") == 2 else {"fill_value": np.nan}
    variables, chunks = {"x": (("row", "f"), GAPPY)}, {"x": {"chunks": (100, 8), **fill}}
    return write_dataset(
        path, variables, {"row": np.arange(1200, dtype="i2")}, encoding=chunks, **options
    )


@pytest.fixture
def source(source):
    return write(source)


@contextmanager
def counting():
    """How many blocks each stage is given, and how many fits."""
    counts, run, train = {}, Workers.run, Workers.train

    def count_run(self, name, work, items, count, *where):
        counts[name] = counts.get(name, 0) + count
        return run(self, name, work, items, count, *where)

    def count_train(*args):
        counts["fit"] = counts.get("fit", 0) + 1
        return train(*args)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Workers, "run", count_run)
        patch.setattr(Workers, "train", count_train)
        yield counts


def assert_nothing_opens(out):
    for place in (out, out / "x", out / "x_imputed", out / "row"):
        with pytest.raises(FileNotFoundError):
            zarr.open(place, mode="r")
    with pytest.raises(FileNotFoundError):
        xr.open_zarr(out)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_job_stopped_in_every_stage_redoes_nothing_and_ends_the_same(
    impute, tmp_path, out, zarr_format
):
    source = write(tmp_path / "in", zarr_format=zarr_format)
    whole = impute(source, tmp_path / "whole", **FILLER)
    stops = [
        (interrupted("Survey", 5), {"survey": 12}),
        (interrupted("Fit", 0), {"survey": 7}),
        (interrupted("Fit"), {"fit": 1}),
        (interrupted("Fill", 4), {"fill": 12}),
        (interrupted("Copy"), {"fill": 8, "copy": 1}),
        (interrupted("Commit", 0), {}),
    ]
    for stop, tasks in stops:
        with counting() as counts, stop:
            impute(source, out, **FILLER)
        assert counts == tasks
        assert_nothing_opens(out)
    summary = impute(source, out, **FILLER)
    assert contents(out) == contents(tmp_path / "whole")
    assert (summary.filled, summary.model_sha256) == (whole.filled, whole.model_sha256)
    assert {path.name for path in (out / ".filler").iterdir()} == {
        "ledger.npz",
        *("fingerprint", "manifest.json", "model.safetensors"),
    }


def test_blocks_since_the_last_checkpoint_are_kept_at_an_interrupt(
    impute, source, out, monkeypatch
):
    monkeypatch.setattr("filler_dist.cluster.batches.Batcher.size", lambda self, threads: 1)
    with interrupted("Fill", 4, checkpoint_seconds=3600, is_exact=False):
        impute(source, out, model=(model := Imputer("mean").fit(xr.open_zarr(source))))
    before, (stage,) = times(out / "x"), status(out).stages
    assert stage["done"] > 4
    assert impute(source, out, model=model).filled == np.isnan(GAPPY).sum()
    assert len(before.items() & times(out / "x").items()) >= stage["done"]


def test_a_stage_that_an_earlier_release_marked_block_by_block_is_kept(out):
    def listing(*numbers):
        return records.dumps(Listing(np.array(numbers)))

    with locking.hold(out / "leases", out, Reporter(False)) as lease:
        journal = Journal.start(out, {}, lease)
        journal.note("stages/fill-0", {"title": "Fill", "total": 7, "done": 3, "started": 0})
        for name, data in {"total-3": listing(0, 1, 2), "2": listing(2), "5": listing(5)}.items():
            journal.write(f"stages/fill-0/{name}", data)
        for left in ([3, 4, 6], [4, 6], [6]):
            stage = Stage(journal, "fill", 0, 7)
            assert [number for number, _ in stage.held.lacking(range(7))] == left
            with stage.saving() as moved:
                stage.held.add(left[0], Listing(np.array(left[:1])))
                moved()
        assert Stage(journal, "fill", 0, 7).held.close().rows.tolist() == list(range(7))


def test_a_finished_job_is_left_alone(impute, source, out):
    first, before = impute(source, out), times(out)
    with counting() as counts:
        again = impute(source, out)
    assert (counts, times(out)) == ({}, before)
    assert str(again).startswith("Nothing to do")
    assert (again.already_finished, again.filled) == (True, first.filled)
    assert not first.already_finished


def change_a_chunk(source):
    zarr.open_array(source / "x", mode="r+")[1150, 0] = 0.5


def change_an_attribute(source):
    zarr.open_array(source / "x", mode="r+").attrs["units"] = "K"


@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.parametrize(
    ("options", "change", "cause"),
    [
        ({"seed": 3}, None, "`seed` was 0 and is now 3"),
        ({}, change_a_chunk, r"changed: \S+in.zarr/x/c/11/0\)"),
        ({}, change_an_attribute, r"changed: \S+in.zarr/x/zarr.json\)"),
        ({}, lambda source: (source / "x/c/2/0").unlink(), "removed: 1 of its objects"),
    ],
)
def test_a_change_is_refused_by_name(impute, source, out, options, change, cause, finished):
    with interrupted("Fill", 4):
        impute(source, out)
    if finished:
        impute(source, out)
    if change:
        change(source)
    before = snapshot(out)
    with pytest.raises(InputError, match=f"{cause}.*`overwrite=True`"):
        impute(source, out, **options)
    assert snapshot(out) == before
    impute(source, out, overwrite=True, **options)
    np.testing.assert_array_equal(stored(out, "x"), mean_filled(stored(source, "x")))


def test_an_input_that_changes_under_the_job_is_not_passed_off(impute, source, out):
    with (
        at_log(lambda record: change_a_chunk(source), stage="Fill", done=12),
        pytest.raises(JobError, match="changed while the job ran"),
    ):
        impute(source, out)
    assert_nothing_opens(out)


@pytest.mark.parametrize("with_model", [False, True])
def test_a_damaged_chunk_is_named_and_the_job_goes_on_after_its_repair(
    impute, source, out, with_model, tune
):
    tune(checkpoint_seconds=0)
    options = {"model": Imputer("mean").fit(xr.open_zarr(source))} if with_model else {}
    sound = (chunk := source / "x/c/9/0").read_bytes()
    chunk.write_bytes(sound[:20])
    with pytest.raises(JobError, match=r"x\[900:1000, 0:8\]: \S+x/c/9/0 is damaged \(Zstd"):
        impute(source, out, **options)
    assert_nothing_opens(out)
    chunk.write_bytes(sound)
    with counting() as counts:
        impute(source, out, **options)
    assert counts["fill" if with_model else "survey"] < 12
    np.testing.assert_allclose(stored(out, "x"), mean_filled(GAPPY), rtol=1e-6)


def test_overwrite_keeps_the_old_output_until_the_new_model_is_there(impute, source, out):
    impute(source, out)
    old = contents(out)
    with interrupted("Fit"):
        impute(source, out, overwrite=True, **FILLER)
    assert contents(out) == old
    assert "a finished output is in place" in str(status(out))
    with pytest.raises(InputError, match="`overwrite=True`"):
        impute(source, out, **FILLER)
    assert impute(source, out).already_finished

    with counting() as counts:
        with interrupted("Fill", 4):
            impute(source, out, overwrite=True, **FILLER)
        assert_nothing_opens(out)
        assert impute(source, out, overwrite=True, **FILLER).method == "filler"
    assert counts == {"fill": 12 + 8, "copy": 1}


def test_overwrite_keeps_an_unfinished_job_as_long(impute, source, out):
    with interrupted("Fill", 4):
        impute(source, out)
    with interrupted("Survey", 2):
        impute(source, out, overwrite=True, standardize=True)
    with pytest.raises(InputError, match="`standardize` was off"):
        impute(source, out, standardize=True)
    with counting() as counts:
        impute(source, out)
    assert counts["fill"] == 8
    np.testing.assert_array_equal(stored(out, "x"), mean_filled(GAPPY))


def test_finished_blocks_that_were_removed_are_written_again(impute, source, out):
    with interrupted("Fill", 4):
        impute(source, out)
    shutil.rmtree(out / "x")  # as `rm -r out.zarr/*` does, which spares the journal
    assert impute(source, out).filled == np.isnan(GAPPY).sum()
    np.testing.assert_array_equal(stored(out, "x"), mean_filled(GAPPY))


def test_the_plan_outlasts_the_cluster_that_it_was_made_for(impute, source, out, monkeypatch, tune):
    def with_budget(*budget):
        monkeypatch.setattr(Workers, "budget", lambda self, with_torch: Budget(*budget))

    with interrupted("Fill", 4):
        impute(source, out)
    tune(block_rows=300)
    with_budget(10_000, 2)
    with pytest.raises(InputError, match=r"unfinished job needs 25\.00 kiB.*Raise `memory_limit`"):
        impute(source, out)
    with_budget(10_000, 4)  # enough, if the threads take turns
    with counting() as counts:
        impute(source, out)
    assert counts["fill"] == 8
    np.testing.assert_array_equal(stored(out, "x"), mean_filled(GAPPY))


@pytest.mark.parametrize("purged", [False, True])
def test_a_staged_job_goes_on_even_without_its_scratch(impute, tmp_path, out, tune, purged):
    tune(task_bytes=40_000)
    source = write_array(tmp_path / "tall", GAPPY[:, :4], chunks=(1200, 1))
    with interrupted("Fill", 4):
        impute(source, out, scratch=tmp_path / "scratch")
    (scratch,) = (tmp_path / "scratch").iterdir()
    if purged:
        scratch.rename(tmp_path / "purged")
    with counting() as counts:
        impute(source, out, scratch=tmp_path / "scratch")
    assert counts["fill"] == 8 + 12 * purged
    np.testing.assert_array_equal(stored(out), mean_filled(GAPPY[:, :4]))
    assert not scratch.exists()


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.nc"])
def test_a_file_is_resumed_and_leaves_no_journal(impute, tmp_path, name, tune):
    pd.DataFrame(GAPPY[:, :2], columns=["a", "b"]).to_csv(table := tmp_path / "in.csv", index=False)
    tune(chunk_rows=100, piece_bytes=table.stat().st_size // 6 + 1)
    impute(table, whole := tmp_path / "whole" / name)
    with interrupted("Fill", 2):
        impute(table, out := tmp_path / "job" / name)
    assert (out.exists(), status(out).state) == (False, "stopped")
    with counting() as counts:
        with interrupted("Publish", 0):
            impute(table, out)
        impute(table, out)
        assert impute(table, out).already_finished
    assert counts | {"publish": 1} == {"fill": 4, "publish": 1}  # NetCDF needs no task for that
    assert out.read_bytes() == whole.read_bytes()
    assert {path.name for path in out.parent.iterdir()} <= {name, ".out.csv.filler.json"}
    with pytest.raises(InputError, match="`overwrite=True`"):
        impute(table, out, standardize=True)


def test_a_fit_is_resumed_and_leaves_only_its_model(fit, source, tmp_path):
    model = tmp_path / "models" / "model"
    with interrupted("Survey", 5):
        fit(source, model, **FILLER)
    assert status(model).stages == [{"stage": "survey", "done": 5, "total": 12}]
    with counting() as counts:
        first, again = fit(source, model, **FILLER), fit(source, model, **FILLER)
    assert counts == {"survey": 7, "fit": 1}
    assert (again.already_finished, again.model_sha256) == (True, first.model_sha256)
    assert (list(model.parent.iterdir()), status(model).state) == ([model], "finished")


def test_status_tells_how_far_a_job_is(impute, source, out):
    with pytest.raises(InputError, match="No job"):
        status(out)
    with interrupted("Survey", 5):
        impute(source, out)
    assert "Survey          5 of 12 blocks (42%)" in str(status(out))
    assert "stopped unfinished" in str(status(out))
    impute(source, out)
    assert (status(out).state, status(out).summary["gaps"]) == ("finished", np.isnan(GAPPY).sum())


def test_a_job_stopped_before_it_has_done_anything_leaves_nothing(impute, tmp_path, source):
    before = snapshot(tmp_path)
    with interrupted("Survey", 0):
        impute(source, tmp_path / "new" / "out.zarr")
    assert snapshot(tmp_path) == before


def test_a_journal_of_a_later_release_is_refused(impute, source, out):
    with interrupted("Fill"):
        impute(source, out)
    (head,) = (out / ".filler/journals").glob("*.json")
    head.write_text(json.dumps(json.loads(head.read_text()) | {"filler_dist_journal": 99}))
    with pytest.raises(InputError, match="Upgrade filler-dist"):
        impute(source, out)
