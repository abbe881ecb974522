"""Quantities and their values, as text and as JSON."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass

import symgrad
from symgrad._cli import output


def plain(cell: object) -> object:
    """A Value or a formula, for JSON. Digits are a string, and `error` bounds the error of that string."""
    if not isinstance(cell, symgrad.Value):
        return None if cell is None else str(cell)
    import mpmath

    rounding = abs(cell.value) * 5 * mpmath.mpf(10) ** -cell.digits if mpmath.isfinite(cell.value) else 0
    error = (cell.error + rounding) * 1.01  # so that rounding it to three digits cannot lower it
    return {
        "value": str(cell) if cell.value else "0",
        "error": mpmath.nstr(error, 3) if error else "0",
        "proven": cell.proven,
        "method": cell.method,
        "note": cell.note,
    }


def show_json(content: object) -> None:
    output.show(json.dumps(content, indent=2))


@dataclass(frozen=True)
class Answer:
    """A quantity, with its value if a point was given."""

    name: str
    quantity: symgrad.Quantity
    value: symgrad.Value | None

    @staticmethod
    def of(name: str, quantity: symgrad.Quantity, at: dict[str, str], digits: int, method: str) -> Answer:
        wanted = at or not quantity.parameters
        return Answer(name, quantity, quantity.evaluate(at, digits=digits, method=method) if wanted else None)

    def fields(self) -> dict[str, object]:
        formula, conditions = self.quantity.formula, self.quantity.conditions
        return {"formula": plain(formula), "conditions": plain(conditions), "value": plain(self.value)}

    def __str__(self) -> str:
        if self.value is None:
            return str(self.quantity)
        if abs(self.value) == math.inf:
            standing = self.value.note
        else:
            standing = f"{'proven' if self.value.proven else 'estimated'}; method: {self.value.method}"
        return f"{self.quantity}\n\n{self.name} = {self.value}  ({standing})"


def check_settings(digits: int, method: str) -> None:
    """Refuses a bad --digits or --method, even in a run that would not come to use it."""
    symgrad.Problem("Normal(0, 1)", "0").expectation().evaluate(digits=digits, method=method)
