"""A solution sheet for one coefficient: the model, the derivation, E[θ²] three ways, a table over η and b, figures."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, Self

import sympy as sp

from symgrad._base.errors import InputError
from symgrad._render.derivation import Derivation, section_of
from symgrad._sgmcmc.kernels.kernel import Kernel
from symgrad._sgmcmc.laws import questions
from symgrad._sgmcmc.laws.analysis import Analysis
from symgrad._sgmcmc.laws.small_steps.formula_series import in_order
from symgrad._sgmcmc.models.base import BaseModel
from symgrad._sgmcmc.models.linear import NOISE_VARIANCE, PRIOR_MEAN, PRIOR_VARIANCE
from symgrad._sgmcmc.models.regression import Regression
from symgrad._sgmcmc.models.scalar import GRADIENT_VARIANCE, HESSIAN_VARIANCE, PRECISION, VAR, E
from symgrad._sgmcmc.reports import formulas
from symgrad._sgmcmc.results import LeadingOrder, Run, counted, second_moments, with_standard_error
from symgrad._sgmcmc.settings import shown
from symgrad._sgmcmc.symbols import BATCH, ETA, MODE, ROWS, THETA
from symgrad._symbolic.steps import Display, Grid, Illustration, Prose, Section

_DIGITS, _TABLE_DIGITS = 6, 4


class ReportedChain(Protocol):
    """What a report needs of the `Chain` that made it."""

    analysis: Analysis

    @property
    def model(self) -> BaseModel: ...

    def replace(self, **changes: Any) -> Self: ...

    def sample(self, *, steps: int, burn_in: int, chains: int, seed: int, keep_draws: bool) -> Run: ...


def solution_sheet(
    chain: ReportedChain,
    run: Run | None,
    step_sizes: Sequence[object],
    batch_sizes: Sequence[int],
    figures: Mapping[str, str],
) -> Derivation:
    model, analysis, kernel = chain.model, chain.analysis, chain.analysis.kernel
    if not (isinstance(model, Regression) and kernel.target.is_gaussian and kernel.target.size == 1):
        raise InputError("A solution sheet needs a Gaussian regression with one coefficient. Choose one feature.")
    with analysis.locked("The derivation"):
        derivation = section_of(formulas.on_data(analysis))
        series = formulas.of_kernel(kernel).series(terms=2).variance
    parts = [_model(kernel, model), *derivation.blocks, _three_ways(model, analysis, run)]
    if step_sizes or batch_sizes:
        parts.append(_table(chain, run, step_sizes or [kernel.schedule.formula], batch_sizes or [kernel.batching.size]))
    if figures:
        parts.append(Section(Prose("Figures"), numbered_figures(figures)))
    parts.append(_conclusion(chain, series))
    return Derivation(Section(derivation.title, tuple(parts)))


def numbered_figures(captions: Mapping[str, str]) -> tuple[Illustration, ...]:
    numbered = enumerate(captions.items(), 1)
    return tuple(Illustration(str(path), Prose("Figure {}. {}", k, caption)) for k, (path, caption) in numbered)


def _model(kernel: Kernel, model: Regression) -> Section:
    posterior = model.posterior(digits=_DIGITS)
    rows: list[tuple[object, ...]] = [
        ("rows", ROWS, f"{model.rows:,}"),
        *([("prior mean", PRIOR_MEAN, f"{float(sp.S(model.prior_mean)):g}")] if model.prior_mean else []),
        ("prior variance", PRIOR_VARIANCE, f"{float(sp.S(model.prior_variance)):g}"),
        ("noise variance", NOISE_VARIANCE, f"{float(sp.S(model.noise_variance)):g}"),
        *[
            ("true coefficient", THETA, f"{theta:.6g}")
            for theta in ([] if model.true_theta is None else model.true_theta)
        ],
        ("posterior mean", MODE, posterior.mean[0]),
        ("posterior variance", 1 / PRECISION, posterior.variance[0]),
        ("step size", ETA, shown(kernel.schedule.formula)),
        ("batch size", BATCH, f"{kernel.batching.size:,}"),
    ]
    question = Prose(
        "The question is {} under the posterior of a regression with one coefficient, and how well a sampler's "
        "average of {} estimates it. The next sections derive the posterior and the chain's own moments.",
        *(E(THETA**2), THETA**2),
    )
    return Section(Prose("The model"), (question, Grid(("quantity", "symbol", "value"), tuple(rows))))


def _three_ways(model: Regression, analysis: Analysis, run: Run | None) -> Section:
    posterior = model.posterior(digits=_DIGITS, temperature=analysis.kernel.temperature)
    limit = analysis.ask(questions.Stationary(_DIGITS))
    rows = [
        ("posterior", second_moments(posterior)[0], posterior.variance[0]),
        ("exact chain", *((second_moments(limit)[0], limit.variance[0]) if limit else ("unstable",) * 2)),
        ("sampled", *_sampled(run)),
    ]
    words = Prose(
        "Each {} is a squared mean plus a variance. The squared mean can hide most of the chain's error, so the "
        "variance stands beside it.{}",
        E(THETA**2),
        f" The run has {counted(run.chains, 'chain')} of {counted(run.steps, 'step')}, less a burn-in of "
        f"{run.burn_in:,}; ± is one standard error."
        if run
        else "",
    )
    return Section(
        Prose("The second moment, three ways"), (words, Grid(("under", E(THETA**2), "variance"), tuple(rows)))
    )


def _table(chain: ReportedChain, run: Run | None, step_sizes: Sequence[object], batch_sizes: Sequence[int]) -> Section:
    others = [chain.replace(batch_size=size, step_size=eta) for size in batch_sizes for eta in step_sizes]
    rows = []
    for other in others if others[1:] else [chain, *others]:  # one row alone would have nothing to be compared with
        analysis = other.analysis
        cells: tuple[object, ...] = ("unstable", "", "", "", "")
        if limit := analysis.ask(questions.Stationary(_TABLE_DIGITS)):
            again = run and other.sample(
                steps=run.steps, burn_in=run.burn_in, chains=run.chains, seed=run.seed, keep_draws=False
            )
            square, variance = _sampled(again)
            exact_square = second_moments(analysis.ask(questions.Stationary(_DIGITS)) or limit)[0]
            cells = analysis.ask(questions.VarianceRatios(3))[0], limit.variance[0], variance, exact_square, square
        rows.append((analysis.kernel.schedule.text, f"{analysis.kernel.batching.size:,}", *cells))
    columns = (Prose("{} {}", way, what) for what in ("variance", E(THETA**2)) for way in ("exact", "sampled"))
    words = Prose("The ratio is the chain's stationary variance over the posterior's.")
    grid = Grid((ETA, BATCH, "ratio", *columns), tuple(rows))
    return Section(Prose("Other step sizes and batch sizes"), (words, grid))


def _conclusion(chain: ReportedChain, series: sp.Expr) -> Section:
    """The variance's series, and what a smaller step or the whole data would do to this chain."""
    kernel = chain.analysis.kernel
    blocks: list[Prose | Display] = [
        Prose("For a small step size the chain's variance is"),
        Display(VAR(THETA), in_order(series)),
    ]
    if series.has(HESSIAN_VARIANCE, GRADIENT_VARIANCE):
        blocks.append(
            Prose(
                "The batch's noise enters through {}, in proportion to {}. So halving a small batch about doubles it.",
                Prose.listing([name for name in (HESSIAN_VARIANCE, GRADIENT_VARIANCE) if series.has(name)]),
                1 / BATCH if kernel.batching.replace else (ROWS - BATCH) / BATCH,
            )
        )
    variants = {"As it is run": chain, "With half the step size": chain.replace(step_size=kernel.schedule.formula / 2)}
    if not kernel.batching.is_full:
        variants["With all rows in each step"] = chain.replace(batch_size=None, batching="without-replacement")
    blocks.append(Prose.join(" ", [_outcome(label, other.analysis) for label, other in variants.items()]))
    return Section(Prose("What {} and {} do", ETA, BATCH), tuple(blocks))


def _outcome(label: str, analysis: Analysis) -> Prose:
    if not analysis.ask(questions.IsStable()):
        return Prose("{}, the chain is unstable.", label)
    ratio, time = analysis.ask(questions.VarianceRatios(3))[0], analysis.ask(questions.AutocorrelationTimes(3))[0]
    memory = "" if time is None else Prose(", and its autocorrelation time is {} steps", time)
    return Prose("{}, the chain has {} times the posterior's variance{}.", label, ratio, memory)


def _sampled(run: Run | None) -> tuple[str, ...]:
    """E[θ²] and the variance."""
    if run is None:
        return ("not run",) * 2
    pairs = ((run.second_moment, run.second_moment_stderr), (run.variance, run.variance_stderr))
    return tuple(with_standard_error(value[0], None if error is None else error[0]) for value, error in pairs)


def leading_bias(bias: LeadingOrder) -> Prose:
    """For one coefficient."""
    power = ETA**bias.order
    parts = [
        Prose("{} times {} to the {}", value, power, name)
        for name, value in (("mean", bias.mean[0]), ("variance", bias.variance[0]))
        if value.value
    ]
    return Prose("As {} tends to 0, the bias is of order {}: it adds {}.", ETA, bias.order, Prose.listing(parts))
