import sys

import pytest

from filler_dist.cli import main


@pytest.fixture
def filler(client, capsys, monkeypatch, tmp_path):
    """Run the command in `tmp_path`, on the test cluster. Gives the status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["filler", *line.split()])
        if "--scheduler" not in line and not line.startswith(("status", "-")):
            sys.argv += ["--scheduler", client.scheduler.address]
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run
