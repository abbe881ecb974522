"""The outcomes of a discrete law that have mass, each with a ball around that mass."""

import sympy as sp
from flint import arb

from symgrad._integrate.forward import Unsuited
from symgrad._integrate.forward.exact_values import ValueTable
from symgrad._probability.families import Bernoulli, Binomial, Geometric, Measure, Poisson
from symgrad._symbolic import functions as fn

OUTCOMES = 100_000  # of one law


def outcomes_of(law: Measure, values: ValueTable, least: arb) -> list[tuple[int, arb]]:
    """The likeliest comes first. The list of a count that has no end stops once its masses fall below `least`."""
    if isinstance(law, Bernoulli) and abs((p := values.enclosed(law.args[0])) - 0.5) < 0.49:
        found = [(0, 1 - p), (1, p)]  # so far from its borders it needs no algebra
    elif isinstance(law, Bernoulli) and type(chance := law.args[0]) is fn.sigmoid:  # it never reaches them
        found = [(0, 1 / (1 + values.enclosed(chance.args[0]).exp())), (1, p)]
    elif (point := values.point_mass(law)) is not None:
        found = [(int(point), arb(1))]
    elif isinstance(law, Binomial | Poisson | Geometric):
        found = _by_recurrence(law, values, least)
    else:
        masses = law.masses() or []
        if not masses or any(values.side(mass) not in (0, 1) for mass in masses):
            raise Unsuited(f"a mass of {law} is negative, or reaches 0 just at this point")
        found = [(k, values.enclosed(mass)) for k, mass in enumerate(masses) if values.side(mass)]
    return sorted(found, key=lambda outcome: -outcome[1].mid())


def _by_recurrence(law: Binomial | Poisson | Geometric, values: ValueTable, least: arb) -> list[tuple[int, arb]]:
    """Panjer's recurrence: the mass of k is a + b/k times that of k − 1."""
    low, high = law.support
    if not (high.is_Integer or high is sp.oo) or high < 0:
        raise Unsuited(f"{law} has no whole number of trials")
    if isinstance(law, Poisson):
        a, b = arb(0), values.enclosed(law.args[0])
        mass = (-b).exp()
    elif isinstance(law, Geometric):
        mass, a, b = values.enclosed(law.args[0]), values.enclosed(1 - law.args[0]), arb(0)
    else:
        p, q = (values.enclosed(gap) for gap, _ in law.boundaries())
        mass, a, b = q ** int(high), -p / q, (int(high) + 1) * p / q
    found, is_endless = [], high is sp.oo
    for k in range(int(low), OUTCOMES + 1):
        found.append((k, mass))
        ratio = a + b / (k + 1)
        if (ratio < 1 and mass < least) if is_endless else k == high.p:
            return found
        mass *= ratio
    raise Unsuited(f"{law} has more than {OUTCOMES:,} outcomes to follow")
