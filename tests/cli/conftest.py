"""Runs the command line in this process."""

import shlex
import sys
from typing import NamedTuple

import pytest

from symgrad._cli import main


class Done(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def symgrad(monkeypatch, capsys, tmp_path):
    """Takes a command as it is typed, and runs it in `tmp_path`."""
    monkeypatch.chdir(tmp_path)

    def run(line: str) -> Done:
        monkeypatch.setattr(sys, "argv", ["symgrad", *shlex.split(line)])
        with pytest.raises(SystemExit) as stop:
            main()
        return Done(stop.value.code or 0, *capsys.readouterr())

    return run
