"""The public face of a derivation."""

import doctest
import re
from pathlib import Path

import pytest
import sympy as sp

import symgrad as sg
from symgrad._render import derivation as module
from symgrad._render.shown import Shown
from symgrad._symbolic.steps import Display, Prose, Section

x, y = sp.symbols("x y")


def derived(title, key="square"):
    lemma = Section(Prose("A lemma"), (Display(y, x**2),), key=key)
    return sg.Derivation(Section(Prose(title), (lemma, Prose("So {}.", y >= 0))))


def test_docstrings():
    failed, attempted = doctest.testmod(module)
    assert attempted and not failed


def test_a_shared_lemma_is_shown_once():
    joined = sg.Derivation.join("Both {}", (derived(title) for title in ("First", "Second")))
    for source in (str(joined), joined.markdown(), joined.latex()):
        assert source.count("A lemma") == 1
        assert source.index("Both") < source.index("First") < source.index("A lemma") < source.index("Second")
    assert str(sg.Derivation.join("Both", [derived("First", None), derived("Second", None)])).count("A lemma") == 2


@pytest.mark.parametrize("parts", [["text"], 3])
def test_only_derivations_join(parts):
    with pytest.raises(sg.InputError, match="Only derivations"):
        sg.Derivation.join("Title", parts)


@pytest.mark.parametrize(
    ("width", "points"),
    [("234pt", 234), ("8.5cm", 241.85), ("3.25in", 234.88), ("85mm", 241.85), (300, 300), ("300", 300)],
)
def test_widths(width, points):
    assert float(re.search("textwidth=(.*?)pt", derived("A").latex(width=width))[1]) == points


@pytest.mark.parametrize("width", ["wide", "", "-234pt", "234px", r"\linewidth", "3pt", 1e9, float("nan"), True, None])
def test_bad_widths(width):
    with pytest.raises(sg.InputError, match="width"):
        derived("A").latex(width=width)


def test_save_chooses_the_format_by_suffix(tmp_path):
    derivation = derived("A")
    expected = {
        "a.tex": derivation.latex(width=234, fragment=True),
        "a.md": derivation.markdown() + "\n",
        "a.TXT": f"{derivation}\n",
    }
    for name in expected:
        (tmp_path / name).write_text("old")
        derivation.save(tmp_path / name, width=234, fragment=True)
    assert {path.name: path.read_text(encoding="utf-8") for path in tmp_path.iterdir()} == expected


@pytest.mark.parametrize("name", ["a.pdf", "a", "missing/a.tex"])
def test_save_refuses(tmp_path, name):
    with pytest.raises(sg.InputError, match=name):
        derived("A").save(tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def fill_the_disk(*paths):
        raise OSError(28, "No space left on device")

    (tmp_path / "a.tex").write_text("old")
    monkeypatch.setattr(Path, "replace", fill_the_disk)
    with pytest.raises(sg.InputError, match="No space"):
        derived("A").save(tmp_path / "a.tex")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_notebooks_get_mathematics():
    class Square(Shown):
        def _block(self):
            return Display(y, x**2)

    assert str(Square()) == repr(Square()) == "y = x²"
    assert Square()._repr_markdown_() == Square()._repr_latex_() == "$$\ny = x^{2}\n$$"
    assert "$y \\ge 0$" in derived("A")._repr_markdown_()
    assert derived("A")._repr_latex_() is None
