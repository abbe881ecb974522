"""The table of integrals. An integrand is expanded into terms, and each goes to the first rule that matches it."""

import sympy as sp

from symgrad._integrate.closed_form.assumptions import Assumptions
from symgrad._integrate.closed_form.field import Field
from symgrad._integrate.closed_form.rational import Fraction, NoRule
from symgrad._integrate.closed_form.rules import bessel, beta, gamma, gaussian
from symgrad._integrate.closed_form.rules.rule import Rule, TermIntegral
from symgrad._integrate.closed_form.terms import expand

RULES: tuple[type[Rule], ...] = (
    gaussian.Elementary,
    gaussian.GrowingGaussian,
    gaussian.Gaussian,
    gaussian.GaussianWave,
    gaussian.GaussianCdf,
    beta.BetaIntegral,
    beta.Kummer,
    beta.Student,
    gamma.Power,
    gamma.IncompleteGamma,
    gamma.GammaIntegral,
    gamma.HalfGaussian,
    bessel.Bessel,
)
# From the general to the particular. A step of a derivation is named after the last of those that it uses.
LEMMAS = (gaussian.BY_PARTS, gamma.Power.lemma, *(rule.lemma for rule in RULES))


def integrate(
    integrand: Fraction, t: sp.Symbol, low: sp.Expr, high: sp.Expr, field: Field, assumed: Assumptions
) -> Fraction:
    """The integral of a smooth integrand. Its conditions and its lemmas are added to `assumed`."""

    def again(other: Fraction) -> Fraction:
        return integrate(other, t, low, high, field, assumed)

    total = field.ring.constant(0)
    for term in list(expand(field, integrand, t)):
        integral = TermIntegral(term, t, low, high, field, again)
        readers = (rule(integral) for rule in RULES if term.features in rule.reads)
        rule = next((rule for rule in readers if rule.matches()), None)
        if rule is None:
            raise NoRule
        for condition in rule.conditions():
            assumed.require(field, condition)
        total += rule.value()
        assumed.use(*rule.lemmas())
    return total
