"""The series of an expectation from that of its integrand, once each draw is written as location + scale·noise."""

import sympy as sp

from symgrad._gradients.series.regime import FLAT, NoSeries, ParametricExpander, Regime
from symgrad._gradients.series.tameness import Tameness
from symgrad._integrate.convergence.series import Series
from symgrad._probability.families import LogNormal, Normal, Uniform
from symgrad._probability.families.family import LocationScale
from symgrad._probability.program import put
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Draws, Expectation, Mean
from symgrad._symbolic.steps import Prose


def by_taylor_series(node: Expectation, regime: Regime, length: int) -> Series:
    if type(node) is not Expectation or node.integrand.has(Expectation, Mean):
        raise NoSeries(f"an integral over several tied draws has no rule for its series in {regime.x}")
    draws: Draws = {}
    paths: dict[sp.Basic, sp.Expr] = {}
    for bound, typed in node.draws.items():
        law = put(typed, paths)
        if not law.has(regime.x):
            draws[bound] = law
        elif isinstance(law, LocationScale) and not sp.Tuple(*law.args[:-2]).has(regime.x):
            draws[bound], paths[bound] = law.of(*law.args[:-2], 0, 1), law.args[-2] + law.args[-1] * bound
        elif isinstance(law, LogNormal):
            draws[bound], paths[bound] = Normal.of(0, 1), sp.exp(law.args[0] + law.args[1] * bound)
        elif isinstance(law, Uniform):
            low, high = law.support
            draws[bound], paths[bound] = Uniform.of(0, 1), low + (high - low) * bound
        else:
            raise NoSeries(f"there is no closed form, and {regime.x} is not in the location or the scale of {typed}")
    integrand = put(node.integrand, paths)
    tameness = Tameness(regime, draws, of_means=False)
    tameness.degree(integrand)
    for v in sorted(tameness.variables & integrand.free_symbols, key=str):  # then it has every moment
        regime.require_finite(Expectation.over(sp.exp(sp.sqrt(fn.absolute(v))), draws), "Taylor's theorem")
    box = {name: span for name, span in tameness.box.items() if name != regime.x}
    series = ParametricExpander(regime, length, box=box).series(integrand)
    regime.arguments["taylor"] = Prose(
        "With each draw written as its location plus its scale times a fixed noise, the integrand is smooth in {}, "
        "and its Taylor series is averaged term by term.",
        regime.x,
    )
    return series.like([(m, regime.moment(Expectation.over(c, draws))) for m, c in series.terms], series.order, FLAT)
