"""What a rule for one class of node may ask of the formula's writer."""

from collections.abc import Callable
from typing import Any, Protocol

import sympy as sp

from symgrad._render.boxes import LayoutBox
from symgrad._render.medium import Kind, Medium
from symgrad._render.names import Name

Part = tuple[LayoutBox, Kind]


class Typesetter(Protocol):
    medium: Medium
    special: set[str]

    def write(self, expr: sp.Basic, display: bool = False) -> LayoutBox: ...

    def operand(self, expr: sp.Basic, display: bool) -> LayoutBox: ...

    def name(self, name: Name) -> Part: ...


NodeRule = Callable[[Typesetter, Any, bool], Part]
