"""A linear model's formulas as series in the step size η, with the abbreviations that hide η written out."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import sympy as sp
from sympy.core.function import AppliedUndef

from symgrad._base.errors import NoAnswer
from symgrad._integrate.convergence.series import UnknownAsymptotics
from symgrad._render.shown import Shown
from symgrad._sgmcmc.laws.small_steps.taylor import StepSizeExpander, exponent_of
from symgrad._sgmcmc.models.scalar import VAR, E, tidy
from symgrad._sgmcmc.symbols import ETA, THETA
from symgrad._symbolic import functions as fn
from symgrad._symbolic.steps import Display, Prose, Section

_SPARE_TERMS = (3, 6, 10)  # since terms may cancel


@dataclass(frozen=True, eq=False, repr=False)
class ChainSeries(Shown):
    """SymPy expressions. Each ends in an `O(...)` term unless it is exact, and `removeO()` takes that off."""

    mean: sp.Expr
    variance: sp.Expr
    autocorrelation_time: sp.Expr | None

    def _block(self) -> Section:
        named = {E(THETA): self.mean, VAR(THETA): self.variance, sp.Symbol("tau"): self.autocorrelation_time}
        shown = (Display(name, in_order(series)) for name, series in named.items() if series is not None)
        return Section(Prose(""), (Prose("As {} tends to 0,", ETA), *shown))


def in_order(series: sp.Expr) -> sp.Expr:
    terms = sorted(sp.Add.make_args(series.removeO()), key=lambda term: term.as_coeff_exponent(ETA)[1])
    rest = series.getO()
    return sp.Add(*terms, *([sp.Function("O")(rest.expr)] if rest else []), evaluate=False)


def in_step_size(formula: sp.Expr, definitions: Mapping[sp.Symbol, sp.Expr], terms: int) -> sp.Expr:
    """The first terms that are not 0."""
    hiding = {name: meaning for name, meaning in definitions.items() if meaning.has(ETA)}
    moments = {moment: sp.Dummy(real=True) for moment in formula.atoms(AppliedUndef)}
    found = None
    for spare in _SPARE_TERMS:
        with suppress(UnknownAsymptotics):
            series = StepSizeExpander(terms + spare).series(formula.xreplace(hiding | moments))
            powers = [(ETA ** exponent_of(monomial), c) for monomial, c in series.terms]
            found = powers, None if series.order is None else ETA ** exponent_of(series.order)
            if len(powers) > terms or series.order is None:
                break
    if found is None:
        raise NoAnswer("The formula has no series in powers of η that holds for all values of its other symbols.")
    powers, rest = found[0][:terms], found[0][terms][0] if found[0][terms:] else found[1]
    back = {name: moment for moment, name in moments.items()}
    total = sp.Add(*(fn.plain(tidy(fn.plain(c).xreplace(back))) * power for power, c in powers))
    return total if rest is None else total + sp.O(rest, ETA)
