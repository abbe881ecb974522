"""Evaluates expressions in ball arithmetic, where every rounding error is carried along."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import flint
import numpy as np
import sympy as sp
from flint import arb, fmpq

from symgrad._balls import intervals, precision
from symgrad._base.errors import NoAnswer
from symgrad._base.value import Value
from symgrad._symbolic import functions as fn

# Past this size of a parameter or an argument, a hypergeometric series cancels by thousands of digits, in a call
# that takes minutes and cannot be interrupted. So it has no ball, and `auto` goes on to quadrature.
_LONGEST_SERIES = 2000


def _elementwise(function: Callable[..., Any], kind: object = None) -> Callable[..., Any]:
    """Extends a function of balls to arrays of them, and to intervals. `kind` is its class in an expression."""

    def apply(*args: Any) -> Any:
        types = set(map(type, args))
        if np.ndarray in types:
            with np.errstate(all="ignore"):  # Arb's own use of doubles may raise the processor's flags
                return np.frompyfunc(function, len(args), 1)(*args)
        return intervals.image(function, kind, args) if intervals.Interval in types else function(*args)

    return apply


def _sum(first: Any, *rest: Any) -> Any:
    for term in rest:
        first = first + term
    return first


def _product(first: Any, *rest: Any) -> Any:
    for factor in rest:
        first = first * factor
    return first


def _hypergeometric(upper: int, z: arb, *parameters: arb) -> arb:
    has_no_expansion = min(upper, len(parameters) - upper) > 1  # Arb has one for a large argument only in ₁F₁ and ₂F₁
    if any(abs(size) > _LONGEST_SERIES for size in (*parameters, *[z] * has_no_expansion)):
        return arb.nan()
    return z.hypgeom(list(parameters[:upper]), list(parameters[upper:]))


class StraightLineProgram:
    """Expressions compiled to a list of operations, each distinct subexpression once.

    What depends on no input is computed only once. An input may be any subexpression, not only a symbol. A subclass
    says how each node is computed on its kind of number.
    """

    def __init__(self, inputs: Sequence[sp.Basic], outputs: Sequence[sp.Expr]) -> None:
        self._slots = {node: slot for slot, node in enumerate(inputs)}
        self._inputs = len(inputs)
        self._varying = [True] * len(inputs)
        self._fixed_steps: list[tuple[int, Callable[..., Any], list[int]]] = []
        self._steps: list[tuple[int, Callable[..., Any], list[int]]] = []
        self._outputs = [self._compile(sp.S(output)) for output in outputs]
        self._fixed: dict[int, list[Any]] = {}

    def _evaluate(self, inputs: Sequence[Any], bits: int) -> list[Any]:
        if bits not in self._fixed:
            self._fixed[bits] = self._run(self._fixed_steps, [None] * len(self._varying))
        slots = self._run(self._steps, [*inputs, *self._fixed[bits][self._inputs :]])
        return [slots[slot] for slot in self._outputs]

    @staticmethod
    def _run(steps: list[tuple[int, Callable[..., Any], list[int]]], slots: list[Any]) -> list[Any]:
        for slot, operation, operands in steps:
            slots[slot] = operation(*[slots[operand] for operand in operands])
        return slots

    def _compile(self, node: sp.Basic) -> int:
        if node not in self._slots:
            operation, args = self._operation(node)
            operands = [self._compile(arg) for arg in args]
            if node.is_Add or node.is_Mul:
                operands.sort(key=self._varying.__getitem__)
            varying = any(self._varying[operand] for operand in operands)
            self._slots[node] = len(self._varying)
            (self._steps if varying else self._fixed_steps).append((len(self._varying), operation, operands))
            self._varying.append(varying)
        return self._slots[node]

    def _operation(self, node: sp.Basic) -> tuple[Callable[..., Any], Sequence[sp.Basic]]:
        """What computes the node, and its operands."""
        if node.is_Add or node.is_Mul:
            return (_sum if node.is_Add else _product), node.args
        if (own := fn.internal(node)) != node:
            return _sum, (own,)
        raise NoAnswer(f"There is no way to evaluate {node} with proven digits.")


class BallFunction(StraightLineProgram):
    """Compiles expressions once, to be called on balls, intervals or object arrays of balls, which broadcast.

    It returns a list of outputs, at the working precision. A node may bring its own `on_balls`.
    """

    def __call__(self, *inputs: Any) -> list[Any]:
        return self._evaluate(inputs, flint.ctx.prec)

    def _operation(self, node: sp.Basic) -> tuple[Callable[..., Any], Sequence[sp.Basic]]:
        if node.is_Rational:
            return partial(arb, fmpq(node.p, node.q)), ()
        if node in fn.CONSTANT_BALLS:
            return fn.CONSTANT_BALLS[node], ()
        if hasattr(node, "on_balls"):
            return node.on_balls, node.args
        if node.is_Pow and node.exp.is_Integer:
            return _elementwise(partial(fn.integer_power, n=int(node.exp)), int(node.exp)), (node.base,)
        if node.is_Pow and node.exp.is_Rational and node.exp.q == 2:
            root = _elementwise(fn.ENTRIES[sp.sqrt].ball, sp.sqrt)
            raised = _elementwise(partial(fn.integer_power, n=node.exp.p), node.exp.p)
            return (root if node.exp.p == 1 else lambda x: raised(root(x))), (node.base,)
        if isinstance(node, sp.hyper):
            return _elementwise(partial(_hypergeometric, len(node.ap))), (node.argument, *node.ap, *node.bq)
        if node.func in fn.ENTRIES:
            return _elementwise(fn.entry_of(node).ball, node.func), node.args
        return super()._operation(node)


def ball(number: sp.Expr) -> arb:
    """A ball around an exact number, at the working precision."""
    if number.is_Rational:
        return arb(fmpq(number.p, number.q))
    return _constant_program(number)()[0]


def exactly(point: arb) -> sp.Expr:
    """The midpoint of a ball, as an exact number."""
    mantissa, exponent = point.mid().man_exp()
    return int(mantissa) * fn.power(sp.Integer(2), sp.Integer(int(exponent)))


@lru_cache(maxsize=4096)
def _constant_program(number: sp.Expr) -> BallFunction:
    return BallFunction((), [number])


def value_of(number: sp.Expr, digits: int) -> Value:
    """The proven digits of an exact number."""
    return precision.to_value(precision.refine(lambda: ball(number), precision.bits_for(digits)), digits, proven=True)
