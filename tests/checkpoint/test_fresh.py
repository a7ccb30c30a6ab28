"""A new job's journal is written in the background."""

import threading

import pytest

from filler_dist.checkpoint import fresh
from filler_dist.checkpoint.fresh import FreshJournal
from filler_dist.checkpoint.journal import Journal
from filler_dist.errors import StorageError
from filler_dist.storage import objects
from filler_dist.storage.lease import Lease


class Gated(Lease):
    """Its writes wait for the `gate`, and that of an object called `bad` fails."""

    def write(self, path, data):
        assert path.name == "model" or self.gate.wait(60)
        if path.name == "bad":
            raise StorageError(f"Cannot write {path}: No space left.")
        objects.write(path, data)
        self.written.append(path.name)


@pytest.fixture
def journal(tmp_path):
    lease = Gated(tmp_path / "lease")
    lease.gate, lease.written = threading.Event(), []
    yield FreshJournal.start(tmp_path / "journals", {"input": "x"}, lease)
    lease.gate.set()


def test_the_job_goes_on_while_its_entries_land_in_order(journal):
    names = [str(number) for number in range(fresh.MOST_WAITING - 2)]
    assert journal.decide("plans", lambda: (1, 2)) == journal.decide("plans", list) == [1, 2]
    for name in names:
        journal.write(name, name.encode())
    journal.share("model", b"weights")
    assert not journal.has("other")
    assert not journal.flush(0)
    assert journal.lease.written == ["model"]

    journal.lease.gate.set()
    assert journal.read("3") == b"3"
    assert journal.lease.written == ["model", f"{journal.folder.name}.json", "plans.json", *names]
    (found,) = Journal.all(journal.folder.parent)
    assert (found.request, found.recall("plans")) == ({"input": "x"}, [1, 2])


def test_nothing_lands_after_a_failure_and_the_next_call_names_it(journal):
    for name in ("good", "bad", "later"):
        journal.write(name, b"")
    journal.lease.gate.set()
    for call in (journal.flush, lambda: journal.write("more", b"")):
        with pytest.raises(StorageError, match=r"/bad: No space left"):
            call()
    assert objects.children(journal.folder) == ["good"]


@pytest.mark.parametrize(("count", "size"), [(fresh.MOST_WAITING, 0), (1, fresh.MOST_BYTES + 1)])
def test_a_slow_store_holds_the_job_up_before_writes_pile_up(journal, count, size):
    threading.Timer(0.1, journal.lease.gate.set).start()
    for number in range(count):
        journal.write(str(number), bytes(size))
    assert journal.lease.written
