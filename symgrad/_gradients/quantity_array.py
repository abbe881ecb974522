"""A vector or a matrix of quantities."""

from collections.abc import Callable
from typing import Any

import numpy as np
import sympy as sp

from symgrad._balls.precision import exclusive
from symgrad._gradients.quantity import Quantity
from symgrad._render import markdown
from symgrad._symbolic.steps import Prose, Section


class QuantityArray(np.ndarray):
    """A NumPy array of quantities, which a notebook shows as a matrix of their formulas."""

    def __array_wrap__(self, array: Any, *_: object) -> Any:
        """A sum or a trace is a Quantity, as it is for a plain array. A subclass would get an array of no axes."""
        return array[()] if array.ndim == 0 else array.view(QuantityArray if array.dtype == object else np.ndarray)

    def _repr_markdown_(self) -> str | None:
        if self.ndim not in (1, 2) or not self.size or not all(isinstance(entry, Quantity) for entry in self.flat):
            return None
        with exclusive("Deriving the formula"):
            forms = [entry.closed_form for entry in self.flat]
            entries = [form.question.name if form.formula is None else form.formula for form in forms]
            conditions = list(dict.fromkeys(condition for form in forms for condition in form.conditions))
            blocks: list[Any] = [sp.ImmutableMatrix(len(self), self.size // len(self), entries)]
            if conditions:
                blocks.append(Prose("This holds for {}.", sp.And(*conditions)))
            if any(form.formula is None for form in forms):
                blocks.append(Prose("An entry that stands by its name has no closed form, but has digits."))
            return markdown(Section(Prose(""), tuple(blocks)))


def quantity_array(shape: tuple[int, ...], entry: Callable[..., Quantity]) -> np.ndarray:
    """A read-only array of quantities, from a function of their indices."""
    array = QuantityArray(shape, dtype=object)
    for index in np.ndindex(shape):
        array[index] = entry(*index)
    array.flags.writeable = False
    return array
