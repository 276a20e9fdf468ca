from typing import NamedTuple

import pytest

from jpgm.cli.app import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: Outcome(main(list(arguments)), *capsys.readouterr())
