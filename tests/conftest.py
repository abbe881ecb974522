"""Fixtures that several folders of tests share."""

import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import mpmath
import pytest

from symgrad._cli import main


class Done(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str], tmp_path: Path) -> Callable[..., Done]:
    """Runs the command line in this process, from `tmp_path`."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments: object) -> Done:
        monkeypatch.setattr(sys, "argv", ["symgrad", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return Done(stop.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def compile_tex(tmp_path_factory: pytest.TempPathFactory) -> Callable[[str | Path], list[str]]:
    """Compiles a complete document, given as source or as a Path, and returns its errors and overfull boxes.

    A sound document gives an empty list. A Path is compiled from its own folder, where nothing is written.
    """
    if shutil.which("pdflatex") is None:
        pytest.skip("pdflatex is not installed, so LaTeX output cannot be compiled")

    def run(document: str | Path) -> list[str]:
        folder = tmp_path_factory.mktemp("tex")
        if isinstance(document, str):
            (folder / "document.tex").write_text(document, encoding="utf-8")
            document = folder / "document.tex"
        options = ["-interaction=nonstopmode", "-no-shell-escape", "-draftmode", f"-output-directory={folder}"]
        done = subprocess.run(
            ["pdflatex", *options, document.name], cwd=document.parent, capture_output=True, timeout=300
        )
        log = (folder / document.name).with_suffix(".log").read_text(encoding="utf-8", errors="replace")
        faults = re.findall(r"^(?:!|Overfull|Missing character).*(?:\n.*)?", log, re.MULTILINE)
        return faults or ([f"pdflatex exited with status {done.returncode}"] if done.returncode else [])

    return run


@pytest.fixture
def agree():
    """Asserts that two Values, or a Value and an exact reference, overlap within their errors and their digits."""

    def check(value, other, digits=None):
        with mpmath.workdps(1200):
            reference, slack = getattr(other, "value", other), getattr(other, "error", 0)
            reference = mpmath.mpmathify(reference)
            if mpmath.isinf(reference) or mpmath.isinf(value.value):
                assert value.value == reference
                return
            rounding = abs(reference) * mpmath.mpf(10) ** (1 - digits) if digits else 0
            assert abs(value.value - reference) <= value.error + slack + rounding, (value, other)
            assert value.error <= mpmath.mpf(10) ** -value.digits * (abs(value.value) or abs(reference) or 1), value

    return check
