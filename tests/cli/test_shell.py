"""The program as a shell sees it: streams, special files, encodings and interrupts."""

import os
import stat
import subprocess
import sys
import threading

import numpy as np
import pytest
import typer

import symgrad as sg
from symgrad import plots

PROGRAM = [sys.executable, "-m", "symgrad"]
EXPECT = [*PROGRAM, "expect", "x", "--measure", "Normal(mu, 1)"]
on_posix = pytest.mark.skipif(os.name != "posix", reason="it needs POSIX pipes, devices or signals")


@pytest.mark.parametrize("arguments", [["--help"], ["sgld", "--help"]])
def test_help_loads_no_sympy(arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *PROGRAM[1:], *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0 and "Usage" in done.stdout and "typer" in done.stderr and "sympy" not in done.stderr


def test_a_required_option_is_required(command):
    done = command("expect", "x")
    assert done.status == 2 and "--measure" in done.err and "fault" not in done.err


def test_a_cost_is_not_expanded_as_a_file_pattern_on_windows(command, monkeypatch):
    given = {}
    monkeypatch.setattr(typer.Typer, "__call__", lambda app, **options: (given.update(options), sys.exit(0)))
    command("expect", "a*x")
    assert given["windows_expand_args"] is False


@on_posix
def test_standard_output_by_name_is_appended_to_in_utf8(tmp_path):
    (log := tmp_path / "log").write_text("earlier\n")
    with log.open("a") as stream:
        arguments = [*EXPECT, "--over", "mu=1:2:2", "--csv", "/dev/stdout"]
        subprocess.run(arguments, stdout=stream, check=True, env={**os.environ, "PYTHONIOENCODING": "cp1252"})
    text = log.read_text(encoding="utf-8")
    assert text.startswith("earlier\nmu,expectation\n1.0,1\n2.0,2\n") and "μ" in text


@on_posix
def test_a_named_pipe_is_written_through(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    received = []
    reader = threading.Thread(target=lambda: received.append(pipe.read_text()), daemon=True)
    reader.start()
    sg.write_file(pipe, "numbers")
    reader.join(20)
    assert received == ["numbers"] and stat.S_ISFIFO(pipe.stat().st_mode)


@on_posix
def test_a_link_keeps_pointing_at_the_replaced_file(tmp_path):
    (target := tmp_path / "target").write_text("old")
    (link := tmp_path / "link").symlink_to(target)
    sg.write_file(link, b"new")
    assert link.is_symlink() and target.read_text() == "new"


@on_posix
@pytest.mark.parametrize("content", ["x" * 2000, lambda stream: np.save(stream, np.ones(200))], ids=["text", "array"])
def test_a_write_that_is_cut_short_leaves_the_earlier_file(tmp_path, content):
    import resource

    (path := tmp_path / "draws.npy").write_text("earlier")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1024, before[1]))
    try:
        with pytest.raises(sg.InputError, match="too large"):
            sg.write_file(path, content)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]
    sg.write_file(path, content)
    assert path.stat().st_size > 1600


def test_a_read_only_file_is_not_replaced(command, tmp_path):
    (path := tmp_path / "kept.csv").write_text("earlier")
    path.chmod(0o444)
    done = command(*EXPECT[3:], "--over", "mu=1:2:2", "--csv", path)
    assert done.status == 2 and "read-only" in done.err and not done.out  # before the work
    with pytest.raises(sg.InputError, match="read-only"):
        sg.write_file(path, "later")
    assert path.read_text() == "earlier"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")
@pytest.mark.parametrize("redirection", ["> /dev/full", ">&-"])
def test_a_failed_write_to_standard_output_is_a_failure(redirection):
    done = subprocess.run(["sh", "-c", f'"$@" {redirection}', "sh", *EXPECT], capture_output=True, text=True)
    assert done.returncode == 2 and done.stderr.startswith("symgrad: ") and done.stderr.count("\n") == 1


@on_posix
def test_a_reader_that_has_gone_is_not_a_failed_check():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run(EXPECT, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


@on_posix
@pytest.mark.parametrize("module", ["typer", "sympy"])
def test_ctrl_c_during_start_up_is_quiet(module):
    code = (
        "import os, signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler);"
        f"sys.addaudithook(lambda e, a: e == 'import' and a[0] == {module!r} and signal.raise_signal(signal.SIGINT));"
        "from symgrad._cli import main; main()"
    )
    done = subprocess.run([sys.executable, "-c", code, *EXPECT[3:]], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (130, b"", b"")


def test_a_saved_pdf_has_no_type_3_font(tmp_path):
    plots.save(plots.curves({"μ²": [1, 4]}, {"mu": [1, 2]}), tmp_path / "figure.pdf")
    content = (tmp_path / "figure.pdf").read_bytes()
    assert b"/FontFile2" in content and b"/Type3" not in content


def test_a_format_can_be_named_for_a_path_without_a_suffix(command, tmp_path):
    arguments = ["derive", "x", "--measure", "Normal(0, 1)", "--out", "stream"]
    assert command(*arguments).status == 2 and command(*arguments, "--format", "md").status == 0
    assert (tmp_path / "stream").read_text(encoding="utf-8").startswith("## ")
