"""What IN and OUT mean: literal names, patterns, aliases, and folders that are more than files."""

from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from filler_dist import InputError
from filler_dist.io.formats import find_inputs, locate
from filler_dist.storage import objects
from filler_dist.storage.guards import check_apart
from filler_dist.storage.paths import PathResolver, absolute
from tests.support import flaky
from tests.support.helpers import snapshot


@pytest.fixture(params=["disk", "store"])
def root(request, tmp_path):
    return tmp_path if request.param == "disk" else absolute(f"memory://{tmp_path.name}")


def put(root, *names):
    for name in names:
        objects.write(root / name, name.encode())


def found(root, pattern):
    return [str(path).removeprefix(f"{root}/") for path in locate(root / pattern)]


@pytest.mark.parametrize("name", ["run[1]", "run?", "r*"])
def test_names_are_literal_in_every_operation(root, tmp_path_factory, name):
    put(root, "run1/o/a", "run1/o/b", f"{name}/o/a", f"{name}/o/b", f"{name}/o/c/0")
    local = objects.fetch(root / name / "o/a", tmp_path_factory.mktemp("copy[1]"))
    assert local.read_bytes() == objects.read(root / name / "o/a") == f"{name}/o/a".encode()
    objects.publish(local, root / name / "o/d")
    assert objects.read(root / name / "o/d") == f"{name}/o/a".encode()
    objects.remove(root / name / "o", ["a", "b"])
    assert {entry.name for entry in objects.walk(root / name)} == {"o/c/0", "o/d"}
    objects.remove_tree(root / name)
    assert objects.children(root) == ["run1"]
    assert {entry.name for entry in objects.walk(root)} == {"run1/o/a", "run1/o/b"}


def test_a_name_that_exists_is_no_pattern(root):
    put(root, "a[1]/1.csv", "a[1]/.2.csv", "a[1]/b[2]/3.csv", "a[1]/b2/4.csv", "a1/5.csv")
    assert found(root, "a[1]/*.csv") == ["a[1]/1.csv"]
    assert found(root, "a*/b[2]/?.csv") == ["a[1]/b[2]/3.csv"]
    assert found(root, "a[12]/*.csv") == ["a1/5.csv"]
    assert found(root, "a[1]/**/*.csv") == ["a[1]/1.csv", "a[1]/b2/4.csv", "a[1]/b[2]/3.csv"]
    with pytest.raises(InputError, match="nothing at"):
        locate(root / "a[1]/5.csv")


def test_a_job_runs_from_a_folder_with_brackets(impute, tmp_path, monkeypatch):
    for name, text in {
        "a[1]/1.csv": "1.5,1\n,2\n",
        "a[1]/2.csv": "3.5,3\n",
        "a1/1.csv": "",
    }.items():
        objects.write(tmp_path / name, f"x,y\n{text}".encode())
    monkeypatch.chdir(tmp_path / "a[1]")
    impute("*.csv", "../a1/out.csv")
    assert pd.read_csv("../a1/out.csv")["x"].tolist() == [1.5, 2.5, 3.5]


def test_each_file_knows_the_folders_that_lead_to_it(root):
    put(root, "lake/_day=1/zip=2/0.csv", "lake/_temporary/zip=2/0.csv")
    for given, folders in {
        "lake": ("_day=1", "zip=2"),
        "lake/_day=1/*/*.csv": ("zip=2",),
        "lake/_day=1/zip=2/0.csv": (),
    }.items():
        assert find_inputs(root / given, None, PathResolver({})).folders == (folders,)


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ("days/*.csv", "days/out.csv"),
        ("days/*", "days/new/out.zarr"),
        ("**/*.csv", "new/er/out.csv"),
        ("days", "days/out.csv"),
    ],
)
def test_an_output_that_the_next_run_would_read_is_refused_at_once(impute, tmp_path, given, name):
    objects.write(tmp_path / "days/1.csv", b"x,y\n1,2\n,3\n")
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match=r"(matches|lies inside) the input"):
        impute(tmp_path / given, tmp_path / name)
    assert snapshot(tmp_path) == before


def test_an_output_beside_a_patterns_files_is_finished_the_second_time(impute, tmp_path):
    objects.write(tmp_path / "days/day1.csv", b"x,y\n1,2\n,3\n")
    job = tmp_path / "days/day*.csv", tmp_path / "days/out.csv"
    assert [impute(*job).already_finished for _ in range(2)] == [False, True]


def test_an_alias_of_a_protocol_is_the_same_path(tmp_path, monkeypatch):
    class Blobs(MemoryFileSystem):
        protocol, root_marker = ("abfs", "az"), ""

        @classmethod
        def _strip_protocol(cls, path):
            return path.rpartition("://")[2]

    for alias in Blobs.protocol:
        monkeypatch.setitem(import_module("fsspec.registry")._registry, alias, Blobs)
    for target, source, relation in [
        ("az://lab/in.zarr", "abfs://lab/in.zarr", "is"),
        ("abfs://lab/days", "az://lab/days/1.csv", "holds"),
        ("az://lab/days/out.csv", "abfs://lab/days/*.csv", "matches"),
        (f"local://{tmp_path}/in.zarr/x", f"{tmp_path}/in.zarr", "lies inside"),
    ]:
        with pytest.raises(InputError, match=f"{relation} the input"):
            check_apart(absolute(target), [absolute(source)])
    check_apart(absolute("az://lab/in.zarr2"), [absolute("abfs://lab/in.zarr")])


def test_a_name_that_fsspec_would_cut_in_two_is_refused(impute, client, tmp_path):
    flaky.register()
    client.run(flaky.register)
    objects.write(tmp_path / "in.csv", b"ns::a,ns::b\n1,2\n,3\n")
    for name in ("a::b/out.zarr", "out.zarr"):
        with pytest.raises(InputError, match="may hold `::`"):
            impute(tmp_path / "in.csv", f"flaky://{tmp_path}/store/{name}")
    assert not any(objects.walk(tmp_path / "store"))
    assert impute(tmp_path / "in.csv", tmp_path / "a::b.zarr").filled == 1


@pytest.mark.parametrize("protocol", ["sftp", "ssh"])
def test_sftp_is_refused_by_name(impute, out, protocol):
    with pytest.raises(InputError, match=f"{protocol}:// is not supported.*sshfs"):
        impute(f"{protocol}://127.0.0.1/in.zarr", out)


@pytest.mark.parametrize(
    ("kind", "log"),
    [
        ("Delta Lake", "_delta_log/00000000000000000000.json"),
        ("Apache Iceberg", "metadata/00001-5f.metadata.json"),
        ("Apache Hudi", ".hoodie/hoodie.properties"),
    ],
)
def test_a_table_with_a_log_is_no_folder_of_files(root, kind, log):
    put(root, *(f"db/t/data/year=1/{age}.parquet" for age in ("old", "new")))
    put(root, "db/t/metadata/columns.json")
    assert len(locate(root / "db/t")) == 2
    put(root, f"db/t/{log}")
    for given in ("db", "db/t", "db/t/data/year=1", "db/t/data/*/*.parquet", "db/**/*.parquet"):
        with pytest.raises(InputError, match=f"db/t is a table of {kind}.*Export it"):
            locate(root / given)
    assert len(locate(root / "db/t/data/year=1/new.parquet")) == 1


def test_a_job_on_a_delta_table_writes_nothing(impute, tmp_path):
    put(tmp_path, "delta/_delta_log/0.json")
    pd.DataFrame({"x": [1, np.nan]}).to_parquet(tmp_path / "delta/old.parquet")
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match="Delta Lake"):
        impute(tmp_path / "delta", tmp_path / "out.parquet")
    assert snapshot(tmp_path) == before
