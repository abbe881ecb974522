"""Formulas and derivations for one coefficient."""

from dataclasses import replace
from functools import lru_cache
from typing import cast

import sympy as sp

from symgrad._balls import compiled, precision
from symgrad._base.errors import NoAnswer, unknown
from symgrad._render.derivation import Derivation, section_of
from symgrad._sgmcmc.kernels import samplers
from symgrad._sgmcmc.kernels.affine import NotAffine, affine_forms
from symgrad._sgmcmc.kernels.batching import BATCHINGS
from symgrad._sgmcmc.kernels.kernel import Kernel
from symgrad._sgmcmc.kernels.update import Update
from symgrad._sgmcmc.laws import questions
from symgrad._sgmcmc.laws.analysis import Analysis
from symgrad._sgmcmc.laws.moments.batches import BatchMoments
from symgrad._sgmcmc.laws.moments.symbolic import ChainFormulas, derive
from symgrad._sgmcmc.models import scalar
from symgrad._sgmcmc.models.linear import PRIOR_MEAN, LinearTarget, symbolic
from symgrad._sgmcmc.models.posterior_check import posterior_by_quadrature
from symgrad._sgmcmc.models.scalar import COV, GRADIENT, HESSIAN, PRECISION
from symgrad._sgmcmc.results import second_moments
from symgrad._sgmcmc.settings import positive
from symgrad._sgmcmc.symbols import BATCH, COUNT, ETA, FRICTION, MODE, ROWS, THETA
from symgrad._symbolic import functions
from symgrad._symbolic.steps import Grid, Prose, Section

_CHECKED_DIGITS = 12
_TEMPERATURE, _PRECONDITIONER = sp.symbols("T P", positive=True)


def chain_formulas(
    sampler: str | None = None,
    *,
    update: str | None = None,
    batching: str = "without-replacement",
    temperature: object = 1,
    preconditioner: object = 1,
) -> ChainFormulas:
    """Derives a sampler's stationary mean, variance, autocorrelation and largest stable step, for one coefficient.

    Any name that your own `update` does not assign stays a free symbol. The temperature and the preconditioner are
    each a number, or the name of a symbol.

    >>> import symgrad as sg
    >>> sg.chain_formulas("sgld").max_step_size
    2*Lambda/(Lambda**2 + V_h)
    >>> sg.chain_formulas(update="theta = theta - eta*grad(theta) + s*z").variance
    (V_g*eta**2 + s**2)/(eta*(2*Lambda - eta*(Lambda**2 + V_h)))
    """
    if batching not in BATCHINGS:
        raise unknown("batching", batching, BATCHINGS)
    if batching == "reshuffle":
        raise NoAnswer("Reshuffled batches depend on each other, so there are no formulas. Ask a Chain for numbers.")
    with precision.exclusive("The derivation"):
        chosen = samplers.choose(sampler, update, free_symbols=True)
        heat, scale = _setting(temperature, "The temperature"), _setting(preconditioner, "The preconditioner")
        return _formulas(chosen, batching == "with-replacement", heat, scale, sp.S.Zero)


def _setting(given: object, name: str) -> sp.Expr:
    is_name = isinstance(given, str | sp.Symbol) and str(given).isidentifier()
    if is_name and given in ("diagonal", "full"):  # with one coefficient both are 1/Λ
        return 1 / PRECISION
    return sp.Symbol(str(given), positive=True) if is_name else positive(given, name)


@lru_cache(maxsize=32)
def _formulas(
    update: Update, with_replacement: bool, temperature: sp.Expr, preconditioner: sp.Expr, prior_mean: sp.Expr
) -> ChainFormulas:
    if any(value.has(COUNT) for value in update.composed().values()):
        raise NoAnswer("The update changes with t, so it has no stationary law and no formulas for one.")
    try:
        affine_forms(update.composed(), update.normals)
    except NotAffine as reason:
        raise NoAnswer(f"The update {reason}, so there are no formulas. Sample the chain instead.") from None
    update, settings = update.with_noise(sp.sqrt(temperature)), []
    if temperature != 1:
        words = "At the temperature {} the target has the variance {}, and every normal draw is multiplied by {}."
        settings.append(Prose(words, temperature, temperature / PRECISION, sp.sqrt(temperature)))
    if preconditioner != 1:
        update = update.preconditioned(sp.sqrt(preconditioner))
        words = "With the preconditioner {} the sampler runs on {}. Below, its step is written in {} itself."
        settings.append(Prose(words, preconditioner, THETA / sp.sqrt(preconditioner), THETA))
    found, lemmas = derive(update), (scalar.posterior(prior_mean), scalar.batches(with_replacement, prior_mean))
    definitions = lemmas[0].definitions | lemmas[1].definitions | found.definitions
    title = Prose("One coefficient under {}", update.title)
    section = Section(title, (lemmas[0].section, *lemmas[1].section.blocks, *settings, section_of(found.derivation)))
    return replace(found, definitions=definitions, derivation=Derivation(section))


def of_kernel(kernel: Kernel) -> ChainFormulas:
    """For a linear model with one coefficient."""
    prior_mean = PRIOR_MEAN if cast(LinearTarget, kernel.target).prior_means[0] else sp.S.Zero
    return _formulas(kernel.update, kernel.batching.replace, *_named_settings(kernel), prior_mean)


def _named_settings(kernel: Kernel) -> tuple[sp.Expr, sp.Expr]:
    """The temperature and the preconditioner, each as a symbol, or as 1 if there is none."""
    return (
        sp.S.One if kernel.temperature == 1 else _TEMPERATURE,
        _PRECONDITIONER if kernel.preconditioner else sp.S.One,
    )


def on_data(analysis: Analysis) -> Derivation:
    """For a linear model: the derivation, ending in its formulas' values beside the same numbers by another route."""
    kernel = analysis.kernel
    model, batching = cast(LinearTarget, kernel.target), kernel.batching
    if not (batching.is_independent and kernel.is_homogeneous):
        raise NoAnswer(
            "A derivation needs a constant step and batches that are drawn afresh. Ask for a report instead."
        )
    values = {
        ETA: kernel.schedule.formula,
        FRICTION: kernel.friction or sp.S.Zero,
        ROWS: sp.S(batching.rows),
        BATCH: sp.S(batching.size),
    }
    formulas, (heat, scale) = of_kernel(kernel), _named_settings(kernel)
    if kernel.temperature != 1:
        values[heat] = kernel.temperature
    if kernel.preconditioner:
        values[scale] = symbolic(kernel.preconditioner.exact(model.precision)[0, 0])
    for name, definition in formulas.definitions.items():
        is_constant = batching.is_full and name in (scalar.HESSIAN_VARIANCE, scalar.GRADIENT_VARIANCE)
        value = sp.S.Zero if is_constant else scalar.on_data(definition, model, batching.size)
        values[name] = functions.substitute(value, values)
    values[COV(HESSIAN, GRADIENT)] = _covariance(BatchMoments(model, batching), values[MODE])
    integrated = posterior_by_quadrature(model, kernel.temperature, _CHECKED_DIGITS)
    rows = [
        ("posterior mean", MODE, integrated.mean[0]),
        ("posterior variance", heat / PRECISION, integrated.variance[0]),
    ]
    rows.append(("posterior E[θ²]", MODE**2 + heat / PRECISION, second_moments(integrated)[0]))
    if settled := analysis.ask(questions.Stationary(_CHECKED_DIGITS)):
        rows += [
            ("chain mean", formulas.mean, settled.mean[0]),
            ("chain variance", formulas.variance, settled.variance[0]),
            ("chain E[θ²]", formulas.second_moment, second_moments(settled)[0]),
        ]
        if (time := analysis.ask(questions.AutocorrelationTimes(_CHECKED_DIGITS))[0]) is not None:
            rows.append(("autocorrelation time", formulas.autocorrelation_time, time))
    if formulas.max_step_size is not None and (edge := analysis.ask(questions.MaxStepSize(_CHECKED_DIGITS))):
        rows.append(("largest step", formulas.max_step_size, edge))

    def number(formula: sp.Expr, digits: int = _CHECKED_DIGITS) -> object:
        return compiled.value_of(functions.substitute(formula, values), digits)

    inputs: list[object] = [
        Prose("{} = {}", name, number(name, 6)) for name in (*formulas.definitions, heat, scale) if name != 1
    ]
    check = Section(
        Prose("A numeric check"),
        (
            Prose("For {}, the data give {}.", kernel.description(), Prose.join(", ", inputs)),
            Prose(
                "The check uses none of the formulas above. It integrates the prior times the likelihood for the "
                "posterior, and solves the moment equations in ball arithmetic for the chain.{}",
                "" if settled else " The chain is unstable at this step size, so its moments have no limit.",
            ),
            Grid(("quantity", "formula", "check"), tuple((label, number(f), other) for label, f, other in rows)),
        ),
    )
    whole = section_of(formulas.derivation)
    offset = [Prose("Throughout, an observation is the row's target less its offset.")] if model.has_offset else []
    return Derivation(Section(whole.title, (*offset, *whole.blocks, check)))


def _covariance(batches: BatchMoments, mode: sp.Rational) -> sp.Expr:
    """Cov[H, g], which appears only where an update's stationary mean is not the posterior's."""
    h, c = (batches.matrix(letter)[0][0] for letter in "HC")
    of_h, with_c = (symbolic(batches.covariance(h, other)) for other in (h, c))
    return of_h * mode - with_c
