"""A new format is one class and one entry in FORMATS."""

import errno
import json
import shutil
import sys
import zipfile

import numpy as np
import pytest

from filler_dist import InputError, JobError
from filler_dist.io.base import ExportedFormat, Format
from filler_dist.io.formats import FORMATS
from filler_dist.source import Source, Variable
from tests.support.helpers import curve, hide, mean_filled, snapshot, stored, write_dataset

GAPPY = hide(curve(40, 3))


def source_of(arrays):
    dims = "row", "column"
    return Source({n: Variable(n, dims, x.shape, x.dtype) for n, x in arrays.items()}, arrays)


class Matrix(Format):
    """One array, as `numpy.save` writes it."""

    name = "NumPy"
    suffixes = (".matrix",)

    def open(self, files, opening):
        return source_of({"data": np.load(files[0])})


class Archive(ExportedFormat):
    """Named arrays, as `numpy.savez` writes them."""

    name = "archive"
    suffixes = (".arrays",)

    def open(self, files, opening):
        with np.load(files[0]) as file:
            return source_of({name: file[name] for name in file if name != "provenance"})

    def export(self, export, draft, progress):
        arrays = {name: array[...] for name, array in export.filled.arrays.items()}
        with draft.open("wb") as file:
            np.savez(file, provenance=json.dumps(export.provenance), **arrays)

    def provenance(self, path, maybe_edited):
        with np.load(path) as file:
            return json.loads(file["provenance"].item())


@pytest.fixture(autouse=True)
def toy_formats():
    FORMATS.extend(toys := [Matrix(), Archive()])
    yield
    del FORMATS[-len(toys) :]


@pytest.fixture
def matrix(tmp_path):
    with (path := tmp_path / "in.matrix").open("wb") as file:
        np.save(file, GAPPY)
    return path


def test_a_format_that_is_only_read_is_filled_and_verified(impute, verify, matrix, out):
    impute(matrix, out)
    np.testing.assert_array_equal(stored(out), mean_filled(GAPPY))
    found = verify(matrix, out)
    assert (found.faults, found.filled) == ([], np.isnan(GAPPY).sum())
    assert found.unchecked == [
        "the files in the cross-check (it has no reader of its own for in.matrix)"
    ]


def test_a_format_that_is_only_read_is_refused_as_the_output(impute, matrix, tmp_path):
    with pytest.raises(InputError, match=r"out\.matrix cannot be written\. End the output in"):
        impute(matrix, tmp_path / "out.matrix")
    assert list(tmp_path.iterdir()) == [matrix]


def test_a_file_format_is_written_found_finished_and_replaced(impute, verify, matrix, tmp_path):
    first = impute(matrix, out := tmp_path / "out.arrays")
    with np.load(out) as file:
        np.testing.assert_array_equal(file["data"], mean_filled(GAPPY))
        np.testing.assert_array_equal(file["data_imputed"], np.isnan(GAPPY))
    assert verify(matrix, out).ok

    before, written = snapshot(tmp_path), out.stat().st_mtime_ns
    assert impute(matrix, out).filled == first.filled
    assert (snapshot(tmp_path), out.stat().st_mtime_ns) == (before, written)

    with pytest.raises(InputError, match="exists, from another job"):
        impute(matrix, out, standardize=True)
    impute(matrix, out, standardize=True, overwrite=True)
    with np.load(out) as file:
        np.testing.assert_allclose(file["data"].mean(axis=0), 0, atol=1e-6)


def test_an_export_that_the_disk_refuses_names_the_file(impute, matrix, tmp_path, monkeypatch):
    def export(*args):
        raise OSError(errno.EFBIG, "File too large")

    monkeypatch.setattr(Archive, "export", export)
    with pytest.raises(JobError, match=r"Cannot write .*out\.arrays: File too large\.$"):
        impute(matrix, tmp_path / "out.arrays")
    assert not (tmp_path / "out.arrays").exists()


def test_a_file_that_no_job_wrote_is_not_replaced(impute, matrix, tmp_path):
    with (out := tmp_path / "out.arrays").open("wb") as file:
        np.savez(file, data=GAPPY)
    before = out.read_bytes()
    with pytest.raises(InputError):
        impute(matrix, out, overwrite=True)
    assert out.read_bytes() == before


@pytest.mark.parametrize(
    ("name", "library", "extra"),
    [
        ("x.nc", "netCDF4", "netcdf"),
        ("x.parquet", "pyarrow", "tables"),
        ("x.csv", "clevercsv", "tables"),
    ],
)
def test_a_missing_extra_is_named(impute, matrix, out, monkeypatch, name, library, extra):
    monkeypatch.setitem(sys.modules, library, None)
    message = rf'needs {library}\. .* pip install "\.\[{extra}\]"'
    with pytest.raises(InputError, match=message):
        impute(matrix, path := matrix.with_name(name))
    with pytest.raises(InputError, match=message):
        impute(shutil.copy(matrix, path), out)


def test_a_mask_goes_by_what_its_file_is_and_not_by_its_name(impute, matrix, out, tmp_path):
    land = {"land": (("row", "column"), np.isnan(GAPPY) & (np.arange(3) == 0))}
    write_dataset(store := tmp_path / "mask.data", land)
    impute(matrix, out, keep_missing=f"{store}:land")
    np.testing.assert_array_equal(np.isnan(stored(out)), land["land"][1])

    with zipfile.ZipFile(text := tmp_path / "mask.zip", "w") as archive:
        archive.writestr("mask.csv", "land\n1\n0\n")
    with pytest.raises(InputError, match="from Zarr or NetCDF, not from delimited text"):
        impute(matrix, out, keep_missing=f"{text}:land", overwrite=True)
