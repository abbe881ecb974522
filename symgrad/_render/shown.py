"""One description of an object, shown in a terminal and in a notebook."""

from symgrad._render import Block, markdown, text


class Shown:
    """Gives `str`, `repr` and Jupyter's display to a class that defines `_block`."""

    __slots__ = ()

    def _block(self) -> Block:
        raise NotImplementedError

    def __str__(self) -> str:
        return text(self._block())

    def __repr__(self) -> str:
        return str(self)

    def _repr_markdown_(self) -> str:
        return markdown(self._block())

    def _repr_latex_(self) -> str | None:
        """A lone formula. A notebook's LaTeX is only mathematics, so anything with words is left to Markdown."""
        source = self._repr_markdown_()
        return source if source.startswith("$$") and source.endswith("$$") and source.count("$$") == 2 else None
