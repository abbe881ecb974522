"""The steps that lead to a result, for reading and for export."""

import os
from collections.abc import Iterable
from pathlib import Path

from symgrad._base.errors import InputError
from symgrad._base.files import write_file
from symgrad._render import latex, markdown
from symgrad._render.shown import Shown
from symgrad._render.width import points
from symgrad._symbolic.steps import Prose, Section


class Derivation(Shown):
    """The steps that lead to a result. `str` gives them as text, and a notebook shows them as mathematics.

    A quantity's `derivation` is one of these.

    >>> import symgrad as sg
    >>> print(sg.Derivation.join("Appendix", []))
    Appendix
    ========
    """

    def __init__(self, section: Section) -> None:
        self._section = section

    def _block(self) -> Section:
        return self._section

    @staticmethod
    def join(title: str | Prose, derivations: Iterable["Derivation"]) -> "Derivation":
        """One document with a section for each derivation. A lemma that several of them use is derived once.

        >>> import symgrad as sg
        >>> parts = [sg.Derivation.join(title, []) for title in ("Mean", "Variance")]
        >>> sg.Derivation.join("Appendix", parts).markdown().splitlines()
        ['## Appendix', '', '### Mean', '', '### Variance']
        """
        parts = list(derivations) if isinstance(derivations, Iterable) else [derivations]
        for part in parts:
            if not isinstance(part, Derivation):
                raise InputError(
                    f"Only derivations can be joined, but one item is a {type(part).__name__}. "
                    "For a quantity, pass its `derivation`."
                )
        return Derivation(Section(Prose("{}", title), tuple(part._section for part in parts)))

    def latex(self, *, width: str | float = "397pt", fragment: bool = False) -> str:
        """A complete LaTeX document, with no line wider than `width`.

        Args:
            width: The width of the text, for 10 pt type: "234pt", "8.5cm", "85mm", "3.25in" or a number of points.
            fragment: Leave out the preamble, for `\\\\input` into a paper that loads amsmath and amssymb.

        >>> import symgrad as sg
        >>> "textwidth=234pt" in sg.Derivation.join("Appendix", []).latex(width="234pt")
        True
        """
        return latex(self._section, width, fragment)

    def markdown(self) -> str:
        """Markdown with mathematics between dollar signs, for Jupyter and GitHub.

        >>> import symgrad as sg
        >>> sg.Derivation.join("Appendix", []).markdown()
        '## Appendix'
        """
        return markdown(self._section)

    def save(self, path: str | os.PathLike[str], *, width: str | float = "397pt", fragment: bool = False) -> None:
        """Writes a .tex, .md or .txt file, by its suffix. An existing file is replaced whole or not at all.

        `width` and `fragment` are those of `latex`, and affect only a .tex file.

        >>> import pathlib, tempfile
        >>> import symgrad as sg
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     sg.Derivation.join("Appendix", []).save(f"{folder}/appendix.md")
        ...     pathlib.Path(folder, "appendix.md").read_text().strip()
        '## Appendix'
        """
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"Cannot save to {path!r}, which is not a path. Give a name such as 'appendix.tex'.")
        length, suffix = points(width), Path(path).suffix.lower()
        if suffix == ".tex":
            content = self.latex(width=length, fragment=fragment)
        elif suffix in (".md", ".txt"):
            content = (self.markdown() if suffix == ".md" else str(self)) + "\n"
        else:
            raise InputError(f"Cannot tell a format from the name {str(path)!r}. End it in .tex, .md or .txt.")
        write_file(path, content)


def section_of(derivation: Derivation) -> Section:
    """The blocks of a derivation, for another document to be built from."""
    return derivation._section
