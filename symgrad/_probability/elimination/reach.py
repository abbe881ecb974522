"""How far elimination reaches. Every bound is a count, so that a refusal does not depend on the machine."""

from collections.abc import Iterable

import sympy as sp

from symgrad._base.errors import NoAnswer

TIED = 4  # the dimensions that cubature can afford
NOISE = "epsilon_"  # begins the name of the standard variable that stands in for a dependent one
ADVICE = "An estimator's `sample` still gives a Monte Carlo answer."


class OutOfReach(NoAnswer):
    """The variables cannot be eliminated. With numbers in place of the parameters, they may yet be."""


def out_of_reach(variables: Iterable[sp.Symbol], why: str) -> OutOfReach:
    """The refusal that names the variables at fault, as the user wrote them."""
    names = list(dict.fromkeys(x.name.removeprefix(NOISE) for x in variables))
    shown = ", ".join(names if len(names) <= 12 else [*names[:10], "...", names[-1]])
    return OutOfReach(f"This quantity ties {shown} together: {why}. {ADVICE}")


def too_many_tied(variables: Iterable[sp.Symbol]) -> OutOfReach:
    return out_of_reach(
        variables, f"they do not separate into sums and products, and quadrature covers at most {TIED} variables"
    )
