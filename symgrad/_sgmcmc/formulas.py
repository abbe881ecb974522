"""Formulas and derivations for one coefficient."""

from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import sympy as sp

from symgrad._balls import compiled, precision
from symgrad._base.errors import NoAnswer, unknown
from symgrad._render.derivation import Derivation
from symgrad._render.shown import Shown
from symgrad._sgmcmc import samplers
from symgrad._sgmcmc.batching import BATCHINGS
from symgrad._sgmcmc.moments.symbolic import derive
from symgrad._sgmcmc.samplers.affine import NotAffine, affine_forms
from symgrad._sgmcmc.samplers.update import ETA, FRICTION, MODE, THETA, Update
from symgrad._sgmcmc.targets import scalar
from symgrad._sgmcmc.targets.linear import symbolic
from symgrad._sgmcmc.targets.scalar import COV, GRADIENT, HESSIAN, PRECISION, VAR, E
from symgrad._symbolic import functions
from symgrad._symbolic.steps import Display, Grid, Prose, Section

if TYPE_CHECKING:
    from symgrad._sgmcmc.chain import Chain

_CHECKED_DIGITS = 12


@dataclass(frozen=True, eq=False, repr=False)
class ChainFormulas(Shown):
    """A sampler's stationary behaviour for one coefficient, as SymPy expressions.

    Attributes:
        autocorrelation: At lag j. None if the state has several variables.
        max_step_size: None if it has no short form; the derivation then gives the equation that it solves.
        definitions: Λ, m, V_h and V_g as sums over the data. The posterior is Normal with mean m and variance 1/Λ.
    """

    mean: sp.Expr
    variance: sp.Expr
    autocorrelation: sp.Expr | None
    autocorrelation_time: sp.Expr | None
    max_step_size: sp.Expr | None
    definitions: dict[sp.Symbol, sp.Expr]
    derivation: Derivation

    def _block(self) -> Section:
        results = {
            E(THETA): self.mean,
            VAR(THETA): self.variance,
            sp.Symbol("rho_j"): self.autocorrelation,
            sp.Symbol("tau"): self.autocorrelation_time,
            sp.Symbol("eta_max"): self.max_step_size,
        }
        shown = [Display(name, value) for name, value in results.items() if value is not None]
        where = [Display(name, value) for name, value in self.definitions.items()]
        return Section(self.derivation._block().title, (*shown, Prose("where"), *where))


def chain_formulas(
    sampler: str | None = None, *, update: str | None = None, batching: str = "without-replacement"
) -> ChainFormulas:
    """Derives a sampler's stationary mean, variance, autocorrelation and largest stable step, for one coefficient.

    >>> import symgrad as sg
    >>> sg.chain_formulas("sgld").max_step_size
    2*Lambda/(Lambda**2 + V_h)
    """
    if batching not in BATCHINGS:
        raise unknown("batching", batching, BATCHINGS)
    if batching == "reshuffle":
        raise NoAnswer("Reshuffled batches depend on each other, so there are no formulas. Sample the chain instead.")
    with precision.exclusive("The derivation"):
        return _formulas(samplers.choose(sampler, update), batching == "with-replacement")


@lru_cache(maxsize=32)
def _formulas(update: Update, replace: bool) -> ChainFormulas:
    try:
        affine_forms(update.composed())
    except NotAffine as reason:
        raise NoAnswer(f"The update {reason}, so there are no formulas. Sample the chain instead.") from None
    found, lemmas = derive(update), (scalar.posterior(), scalar.batches(replace))
    definitions = lemmas[0].definitions | lemmas[1].definitions | found.definitions
    title = Prose("One coefficient under {}", update.title)
    section = Section(title, (lemmas[0].section, *lemmas[1].section.blocks, found.section))
    results = (found.mean, found.variance, found.autocorrelation, found.autocorrelation_time, found.max_step_size)
    mean, variance, lagged, time, edge = (None if x is None else functions.plain(x) for x in results)
    return ChainFormulas(mean, variance, lagged, time, edge, definitions, Derivation(section))


def on_data(chain: "Chain") -> Derivation:
    """The derivation, ending in its formulas' values beside the same numbers by another route."""
    formulas, model = _formulas(chain._update, chain.batching == "with-replacement"), chain.model._model
    values = {ETA: chain.step_size, FRICTION: chain.friction or sp.S.Zero}
    for name, definition in formulas.definitions.items():
        is_constant = chain._batches.is_full and name in (scalar.HESSIAN_VARIANCE, scalar.GRADIENT_VARIANCE)
        value = sp.S.Zero if is_constant else scalar.on_data(definition, model, chain.batch_size)
        values[name] = functions.substitute(value, values)
    values[COV(HESSIAN, GRADIENT)] = _covariance(chain, values[MODE])
    integrated = chain.model.posterior(digits=_CHECKED_DIGITS, method="quadrature")
    rows = [("posterior mean", MODE, integrated.mean[0]), ("posterior variance", 1 / PRECISION, integrated.variance[0])]
    if settled := chain.stationary(digits=_CHECKED_DIGITS):
        rows += [
            ("chain mean", formulas.mean, settled.mean[0]),
            ("chain variance", formulas.variance, settled.variance[0]),
        ]
        if time := chain.autocorrelation_time(digits=_CHECKED_DIGITS)[0]:
            rows.append(("autocorrelation time", formulas.autocorrelation_time, time))
    if formulas.max_step_size is not None and (edge := chain.max_step_size(digits=_CHECKED_DIGITS)):
        rows.append(("largest step", formulas.max_step_size, edge))

    def number(formula: sp.Expr, digits: int = _CHECKED_DIGITS) -> object:
        return compiled.value_of(functions.substitute(formula, values), digits)

    inputs: list[object] = [Prose("{} = {}", name, number(name, 6)) for name in formulas.definitions]
    check = Section(
        Prose("A numeric check"),
        (
            Prose("For {}, the data give {}.", chain._description(), Prose.join(", ", inputs)),
            Prose(
                "The check uses none of the formulas above. It integrates the prior times the likelihood for the "
                "posterior, and solves the moment equations in ball arithmetic for the chain.{}",
                "" if settled else " The chain is unstable at this step size, so its moments have no limit.",
            ),
            Grid(("quantity", "formula", "check"), tuple((label, number(f), other) for label, f, other in rows)),
        ),
    )
    whole = formulas.derivation._block()
    return Derivation(Section(whole.title, (*whole.blocks, check)))


def _covariance(chain: "Chain", mode: sp.Rational) -> sp.Expr:
    """Cov[H, g], which appears only where an update's stationary mean is not the posterior's."""
    h, c = (chain._batches.matrix(letter)[0][0] for letter in "HC")
    of_h, with_c = (symbolic(chain._batches.covariance(h, other)) for other in (h, c))
    return of_h * mode - with_c
