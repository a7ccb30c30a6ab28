import pytest

from filler_dist.pipeline.verify import Findings


@pytest.fixture
def passes(impute, verify, tmp_path):
    def check(source, name, **options):
        impute(source, tmp_path / name, **options)
        found = verify(source, tmp_path / name)
        assert (found.faults, found.unchecked) == ([], [])
        return tmp_path / name

    return check


@pytest.fixture
def cross_check(verify, monkeypatch):
    """What `verify` finds when its first check sees nothing, as if the job's reader had erred."""

    def find(source, target):
        with monkeypatch.context() as patch:
            patch.setattr("filler_dist.jobs.audit.find_flaws", lambda *args: [])
            patch.setattr("filler_dist.jobs.audit.verify", lambda *args: Findings())
            found = verify(source, target)
        assert (found.ok, found.unchecked) == (not found.faults, [])
        return found.faults

    return find
