"""Variable elimination: reduces the expectation over a program to integrals over a few independent variables.

`rules` applies one rule after another. `copies` removes a plate, `conditioning` one dependent variable, and `recursion`
all those of a long program. `independent` then splits what is left into leaves, for the closed forms or for quadrature.

Every rule assumes that each part of the integrand, outside the branches of a choice, is defined wherever there is mass.
Expanding, regrouping and splitting into products keep that true. A rule that puts in a value of a discrete variable
could break it, so those go through `null_paths`: sums over values, patterns of counts, and weights by a density.

A rule holds only where the integrand is absolutely integrable, and an average can hide that it is not. So a rule that
averages terms of both signs also gives bounds on them. `parts` lists their leaves with the result's: all must exist.
"""

from symgrad._probability.elimination.conditioning import standardised
from symgrad._probability.elimination.copies import averaged
from symgrad._probability.elimination.independent import factors_of, summed
from symgrad._probability.elimination.polynomials import by_monomials
from symgrad._probability.elimination.products import atoms_of, holder
from symgrad._probability.elimination.reach import ADVICE, OutOfReach
from symgrad._probability.elimination.rules import first_step, parts, separate, steps

__all__ = [
    "ADVICE",
    "OutOfReach",
    "atoms_of",
    "averaged",
    "by_monomials",
    "factors_of",
    "first_step",
    "holder",
    "parts",
    "separate",
    "standardised",
    "steps",
    "summed",
]
