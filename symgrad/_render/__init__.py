"""Recorded steps and formulas as text, Markdown, LaTeX and CSV.

Each writer loads at its first use, so that a program which only computes does not wait for the typesetting.
"""

from symgrad._symbolic.steps import Block, Grid


def text(block: Block, width: int = 100) -> str:
    from symgrad._render import as_text

    return as_text.text(block, width)


def markdown(block: Block) -> str:
    from symgrad._render import as_markdown

    return as_markdown.markdown(block)


def latex(block: Block, width: str | float = "397pt", fragment: bool = False) -> str:
    from symgrad._render import as_latex

    return as_latex.latex(block, width, fragment)


def csv_text(grid: Grid) -> str:
    from symgrad._render import as_csv

    return as_csv.csv_text(grid)


__all__ = ["Block", "csv_text", "latex", "markdown", "text"]
