"""Recorded steps and formulas as text, Markdown, LaTeX and CSV."""

from symgrad._render.as_csv import csv_text
from symgrad._render.as_latex import latex
from symgrad._render.as_markdown import markdown
from symgrad._render.as_text import text
from symgrad._render.document import Block

__all__ = ["Block", "csv_text", "latex", "markdown", "text"]
