"""A solution sheet for one coefficient: the model, the derivation, E[θ²] three ways, a table over η and b, figures."""

from collections.abc import Mapping, Sequence

import sympy as sp

from symgrad._base.errors import InputError
from symgrad._render.derivation import Derivation, section_of
from symgrad._sgmcmc.base_chain import BaseChain, analysis_of, kernel_of
from symgrad._sgmcmc.models.linear import NOISE_VARIANCE, PRIOR_VARIANCE, LinearTarget
from symgrad._sgmcmc.models.regression import Regression
from symgrad._sgmcmc.models.scalar import PRECISION, E
from symgrad._sgmcmc.reports import formulas
from symgrad._sgmcmc.results import Run, second_moments, with_standard_error
from symgrad._sgmcmc.settings import shown
from symgrad._sgmcmc.symbols import BATCH, ETA, MODE, ROWS, THETA
from symgrad._symbolic.steps import Grid, Illustration, Prose, Section

_DIGITS = 6


def solution_sheet(
    chain: BaseChain,
    run: Run | None,
    step_sizes: Sequence[object],
    batch_sizes: Sequence[int],
    figures: Mapping[str, str],
) -> Derivation:
    model = chain.model
    if (
        not (isinstance(model, Regression) and isinstance(kernel_of(chain).target, LinearTarget))
        or len(chain.start) > 1
    ):
        raise InputError("A solution sheet needs a Gaussian regression with one coefficient. Choose one feature.")
    with analysis_of(chain).locked("The derivation"):
        derivation = section_of(formulas.on_data(chain))
    parts = [_model(chain, model), *derivation.blocks, _three_ways(chain, run)]
    if step_sizes or batch_sizes:
        parts.append(_table(chain, run, step_sizes or [chain.step_size], batch_sizes or [chain.batch_size]))
    if figures:
        drawn = tuple(Illustration(str(path), Prose("{}", caption)) for path, caption in figures.items())
        parts.append(Section(Prose("Figures"), drawn))
    return Derivation(Section(derivation.title, tuple(parts)))


def _model(chain: BaseChain, model: Regression) -> Section:
    posterior = model.posterior(digits=_DIGITS)
    rows: list[tuple[object, ...]] = [
        ("rows", ROWS, f"{model.rows:,}"),
        ("prior variance", PRIOR_VARIANCE, f"{float(sp.S(model.prior_variance)):g}"),
        ("noise variance", NOISE_VARIANCE, f"{float(sp.S(model.noise_variance)):g}"),
        *[
            ("true coefficient", THETA, f"{theta:.6g}")
            for theta in ([] if model.true_theta is None else model.true_theta)
        ],
        ("posterior mean", MODE, posterior.mean[0]),
        ("posterior variance", 1 / PRECISION, posterior.variance[0]),
        ("step size", ETA, shown(chain.step_size)),
        ("batch size", BATCH, f"{chain.batch_size:,}"),
    ]
    question = Prose(
        "The question is {} under the posterior of a regression with one coefficient, and how well a sampler's "
        "average of {} estimates it. The next sections derive the posterior and the chain's own moments.",
        *(E(THETA**2), THETA**2),
    )
    return Section(Prose("The model"), (question, Grid(("quantity", "symbol", "value"), tuple(rows))))


def _three_ways(chain: BaseChain, run: Run | None) -> Section:
    posterior = chain.model.posterior(digits=_DIGITS, temperature=chain.temperature)
    limit = chain.stationary(digits=_DIGITS)
    rows = [
        ("posterior", second_moments(posterior)[0], posterior.variance[0]),
        ("exact chain", *((second_moments(limit)[0], limit.variance[0]) if limit else ("unstable",) * 2)),
        ("sampled", *_sampled(run)),
    ]
    words = Prose(
        "Each {} is a squared mean plus a variance. The squared mean can hide most of the chain's error, so the "
        "variance stands beside it.{}",
        E(THETA**2),
        f" The run has {run.chains:,} chains of {run.steps:,} steps, and drops the first {run.burn_in:,} of each; ± is "
        "one standard error."
        if run
        else "",
    )
    return Section(
        Prose("The second moment, three ways"), (words, Grid(("under", E(THETA**2), "variance"), tuple(rows)))
    )


def _table(chain: BaseChain, run: Run | None, step_sizes: Sequence[object], batch_sizes: Sequence[int]) -> Section:
    rows = []
    for other in (chain.replace(batch_size=size, step_size=eta) for size in batch_sizes for eta in step_sizes):
        cells: tuple[object, ...] = ("unstable", "", "")
        if limit := other.stationary(digits=_DIGITS):
            options = run and {"steps": run.steps, "burn_in": run.burn_in, "chains": run.chains, "seed": run.seed}
            again = other.sample(**options, keep_draws=False) if options else None  # type: ignore[arg-type]
            cells = other.variance_ratio(digits=3)[0], second_moments(limit)[0], _sampled(again)[0]
        rows.append((kernel_of(other).schedule.text, f"{other.batch_size:,}", *cells))
    header = (ETA, BATCH, "variance ratio", Prose("exact {}", E(THETA**2)), Prose("sampled {}", E(THETA**2)))
    words = Prose("The variance ratio is the chain's stationary variance over the posterior's.")
    return Section(Prose("Other step sizes and batch sizes"), (words, Grid(header, tuple(rows))))


def _sampled(run: Run | None) -> tuple[str, ...]:
    """E[θ²] and the variance."""
    if run is None:
        return ("not run",) * 2
    pairs = ((run.second_moment, run.second_moment_stderr), (run.variance, run.variance_stderr))
    return tuple(with_standard_error(value[0], None if error is None else error[0]) for value, error in pairs)
