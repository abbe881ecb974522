"""Digits by quadrature and summation. It knows no closed form, so it can check them.

The rules load at their first use, so that a quantity with a formula does not wait for them.
"""

import sympy as sp
from flint import arb

from symgrad._balls.precision import Enclosure
from symgrad._symbolic.nodes import Expectation, Law


class WorkLimitReached(Exception):
    """The work limit was reached. `ball` is what is known by then."""

    def __init__(self, ball: arb) -> None:
        self.ball = ball


def needs_cubature(node: Expectation) -> bool:
    return len(node.draws) > 1 or node.integrand.has(Expectation)


def integrate(node: Expectation, bits: int) -> Enclosure:
    from symgrad._integrate.quadrature import selection

    return selection.integrate(node, bits)


def integrate_with_proof(node: Expectation, bits: int) -> Enclosure:
    from symgrad._integrate.quadrature import certified

    return certified.enclose(node, bits)


def as_expectations(tree: sp.Expr, law: Law) -> sp.Expr:
    from symgrad._integrate.quadrature import selection

    return selection.as_expectations(tree, law)
