"""A document on the order of several samplers' bias on one posterior, with a check against their true laws."""

from collections.abc import Mapping
from functools import partial

import sympy as sp

from symgrad._base.errors import InputError
from symgrad._base.value import Value
from symgrad._render.derivation import Derivation
from symgrad._sgmcmc.estimates import attempt
from symgrad._sgmcmc.kernels.update import grad
from symgrad._sgmcmc.laws import questions
from symgrad._sgmcmc.laws.analysis import Analysis
from symgrad._sgmcmc.laws.leading_order import correction_of
from symgrad._sgmcmc.laws.small_steps.density_formula import CORRECTION, U, V
from symgrad._sgmcmc.models.scalar import ESTIMATE
from symgrad._sgmcmc.reports.sheet import ReportedChain, numbered_figures
from symgrad._sgmcmc.results import LeadingOrder, Moments
from symgrad._sgmcmc.symbols import ETA, FRICTION, THETA
from symgrad._symbolic.steps import Display, Grid, Prose, Section

_DIGITS, _WORKING_DIGITS = 4, 12
_FRACTIONS = (sp.S.One, sp.Rational(1, 2), sp.Rational(1, 4))  # of each chain's step size, at which it is checked


def bias_orders(chains: Mapping[str, ReportedChain], *, figures: Mapping[str, str] | None = None) -> Derivation:
    """Each chain's update and `leading_order`, held against its true law at its step size, at a half and at a quarter.

    Args:
        chains: Chains on one model with one coefficient, by their labels.
        figures: The caption of each image file to include, by its path from where the document will be saved.

    >>> import symgrad as sg
    >>> model = sg.Regression([1, 1, 2, 3], [2, 0, 1, 4], prior_variance=1, noise_variance=1)
    >>> "0.2500" in str(sg.bias_orders({"SGHMC": sg.Chain(model, sampler="sghmc", friction=1, step_size=0.01)}))
    True
    """
    require_comparable(chains)
    k, a, b = sp.symbols("k alpha beta")
    found = {label: chain.analysis.ask(questions.OrderOfBias(_WORKING_DIGITS)) for label, chain in chains.items()}
    rows = [
        (label, str(bias.order), *(f"{x:#.{_DIGITS}g}" if x.value else "0" for x in (bias.mean[0], bias.variance[0])))
        if bias
        else (label, "none", "", "")
        for label, bias in found.items()
    ]
    checks = [
        (label, f"{float(chains[label].analysis.kernel.schedule.formula):g}", *_ratios(chains[label], bias))
        for label, bias in found.items()
        if bias
    ]
    results: list[Prose | Grid] = [
        Prose(
            "As the step size {} tends to 0, a chain's stationary mean is the posterior's plus {}, and its variance "
            "the posterior's plus {}, up to smaller terms. The coefficients come from expanding one step in {}, and "
            "solving for the stationary law order by order.",
            *(ETA, a * ETA**k, b * ETA**k, sp.sqrt(ETA)),
        ),
        Grid(("chain", k, a, b), tuple(rows)),
    ]
    if not all(found.values()):
        results.append(Prose("A chain with no order does not tend to the posterior, or has no bias up to {}.", ETA**4))
    if checks:
        words = "The true law at a finite step uses none of that. Its bias of the variance, over {}, should tend to 1:"
        results += [
            Prose(words, b * ETA**k),
            Grid(("chain", ETA, *(Prose("at {}", ETA * f) for f in _FRACTIONS)), tuple(checks)),
        ]
    parts = (
        Section(Prose("The updates"), tuple(_updates(chains))),
        Section(Prose("The leading terms"), (*results, *numbered_figures(figures or {}))),
    )
    return Derivation(Section(Prose("The order of the bias"), parts))


def require_comparable(chains: Mapping[str, ReportedChain]) -> None:
    if not (isinstance(chains, Mapping) and chains and all(hasattr(chain, "analysis") for chain in chains.values())):
        raise InputError("Give the chains in a dict, by their labels, as in {'SGLD': chain}.")
    models = {id(chain.model) for chain in chains.values()}
    if len(models) > 1 or any(len(chain.model.names) > 1 for chain in chains.values()):
        raise InputError("The chains must share one model, with one coefficient.")


def variance_bias(chain: ReportedChain, step_size: sp.Rational) -> Value | None:
    """The true law's variance less the posterior's, or None if there is no such law at that step size."""
    kernel = chain.analysis.kernel
    truth = chain.model.posterior(digits=_WORKING_DIGITS, temperature=kernel.temperature)
    # A figure and a document ask for the same laws, and one with two variables takes seconds.
    law = kernel.keep(("moments", step_size), partial(_moments, chain.analysis.on(kernel.at(step_size))))
    return law.variance[0] - truth.variance[0] if law else None


def _moments(analysis: Analysis) -> Moments | None:
    stationary, metastable = questions.Stationary(_WORKING_DIGITS), questions.Metastable(_WORKING_DIGITS)
    return attempt(lambda: analysis.ask(stationary) or analysis.ask(metastable))[0]


def _ratios(chain: ReportedChain, leading: LeadingOrder) -> list[str]:
    cells = []
    for size in (fraction * chain.analysis.kernel.schedule.formula for fraction in _FRACTIONS):
        bias = variance_bias(chain, size)
        if bias is None or not (bias.value and leading.variance[0].value):
            cells.append("unknown")
        else:
            ratio = bias / leading.variance[0] / size**leading.order
            cells.append(f"{float(ratio):#.{min(ratio.digits, _DIGITS)}g}".rstrip("."))
    return cells


def _updates(chains: Mapping[str, ReportedChain]) -> list[Prose | Display]:
    """Each update once, with the formula for its density where θ is its only state."""
    blocks: list[Prose | Display] = [
        Prose(
            "The posterior density is proportional to {}. A batch estimates the gradient as {}. Each {} is a fresh "
            "standard normal, and the assignments run in order.",
            *(sp.exp(-U), ESTIMATE(THETA), sp.Symbol("z")),
        )
    ]
    for update in dict.fromkeys(chain.analysis.kernel.update for chain in chains.values()):
        users = {label: chain.analysis for label, chain in chains.items() if chain.analysis.kernel.update == update}
        lines = [Prose("{} ← {}", name, value.replace(grad, ESTIMATE)) for name, value in update.assignments]
        frictions = dict.fromkeys(each.kernel.friction for each in users.values() if each.kernel.friction is not None)
        setting = Prose(", with {} = {}", FRICTION, Prose.join(" or ", list(frictions))) if frictions else ""
        blocks.append(Prose("{}: {}{}.", "; ".join(users), Prose.join(", then ", lines), setting))
        label, noisiest = max(users.items(), key=lambda user: not user[1].kernel.batching.is_full)
        with noisiest.locked("The formula for the bias"):
            if correction := correction_of(noisiest.kernel):
                density = sp.exp(-U / noisiest.kernel.temperature) * (1 + ETA**correction.order * CORRECTION)
                blocks.append(
                    Prose("For {}, the density is proportional to {} up to smaller terms, with", label, density)
                )
                blocks.append(Display(CORRECTION, formula := correction.step + correction.batch))
                blocks += [Prose("where {} is the variance of {} over batches.", V, ESTIMATE(THETA))] * formula.has(V)
    return blocks
