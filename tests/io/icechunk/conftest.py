import pytest

from tests.support.repositories import sea


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.icechunk"


@pytest.fixture
def source(source):
    sea().to_zarr(source, consolidated=False)
    return source


@pytest.fixture(autouse=True)
def small_uploads(tune):
    """So that several forks, of both workers, have to be merged."""
    tune(upload_bytes=8000)
