"""Names the common mistake that explains a failure.

Each mistake is an exact chain of its own. That of least χ² is named, if it fits and clearly beats the stated chain.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial

import numpy as np
import sympy as sp

from symgrad._base.errors import SymgradError
from symgrad._sgmcmc.chain import Chain
from symgrad._sgmcmc.models.regression import Regression
from symgrad._sgmcmc.symbols import MODE
from symgrad.testing._samplers import batch_means, mutants, reference
from symgrad.testing._samplers.reference import ReferenceLaw

_BATCHINGS = {
    "with-replacement": "drawn with replacement",
    "without-replacement": "drawn without replacement",
    "reshuffle": "reshuffled once an epoch",
}
NO_SLIP = "None of the common slips explains the draws."
_FITS = 1e-3  # the level at which a slip's own chain must pass
_NEAR = 0.07  # ratios that differ by less are not told apart
_CLEARLY_BETTER = 8.0  # in χ²: a likelihood ratio of 55


def _scaled_likelihood(chain: Chain, factor: sp.Rational, keeps_mode: bool) -> Chain:
    """The chain whose likelihood's gradient is `factor` times the right one."""
    model = chain.model
    if chain.kernel.target.is_gaussian:
        return mutants.on_model(chain, model.replace(noise_variance=model.noise_variance / factor), keeps_mode)
    # For SGLD that is a step `factor` times as long, with the prior and the noise scaled back.
    wider = model.replace(prior_variance=np.multiply(model.prior_variance, factor))
    return chain.replace(model=wider, step_size=factor * chain.step_size, temperature=chain.temperature / factor)


def _without_prior(chain: Chain, keeps_mode: bool) -> Chain:
    return mutants.on_model(chain, chain.model.replace(prior_variance=math.inf), keeps_mode)


def _makers(chain: Chain) -> Iterator[tuple[str, Callable[[], Chain]]]:
    model, eta = chain.model, chain.step_size
    yield "noise √η for √(2η), so that the noise has half its variance", lambda: _heated(chain, sp.S.Half)
    yield "a variance used as a standard deviation", lambda: mutants.with_noise(chain, mutants.noise_scale(chain))
    yield "the ε/2 convention, so that the step is half as long", lambda: chain.replace(step_size=eta / 2)
    yield "the ε/2 convention in the drift alone", lambda: _heated(chain.replace(step_size=eta / 2), 2)
    yield "the ε/2 convention in reverse, so that the step is twice as long", lambda: chain.replace(step_size=2 * eta)
    yield "a stale gradient, from the step before", lambda: mutants.with_stale_gradient(chain)
    # A control variate may sit at the true mode, or at the one that the slip leads to.
    for keeps_mode in (False, True)[: 1 + chain.kernel.update.uses(MODE)] if isinstance(model, Regression) else ():
        for kept in (chain.batch_size, 1):  # the batch's sum, and its mean
            scaled = partial(_scaled_likelihood, chain, sp.Rational(kept, model.rows), keeps_mode)
            yield "a missing n/b factor on the likelihood's gradient", scaled
        yield "a missing prior", partial(_without_prior, chain, keeps_mode)
    for batching, words in _BATCHINGS.items():
        if chain.batch_size and batching != chain.batching:
            yield f"the other kind of batch, {words}", partial(chain.replace, batching=batching)


def _heated(chain: Chain, factor: sp.Expr | int) -> Chain:
    return chain.replace(temperature=factor * chain.temperature)


@lru_cache(maxsize=8)
def _slips(chain: Chain, thin: int) -> list[tuple[str, ReferenceLaw]]:
    slips = []
    for words, make in _makers(chain):
        with suppress(SymgradError):  # such as an unstable chain, or a flat prior on collinear columns
            slips.append((words, reference.of_chain(make(), thin, roughly=True)))
    return slips


def _misfit(draws: np.ndarray, rounding: float, target: ReferenceLaw, is_thinned: bool) -> tuple[float, bool]:
    """The sum of the squared gaps, and whether each is small."""
    level = batch_means.level_of(target, _FITS)
    found = batch_means.compare(draws[:, min(target.burn_in, draws.shape[1] // 2) :], rounding, target, level)
    gaps = np.clip([f.statistic.gap for f in found if not (is_thinned and f.may_be_thinning)], -1e100, 1e100)
    return float(gaps @ gaps), bool(np.abs(gaps).max() < math.sqrt(2 * level))


@lru_cache(maxsize=16)
def _heated_law(chain: Chain, factor: float, thin: int) -> ReferenceLaw:
    return reference.of_chain(_heated(chain, sp.Rational(str(factor))), thin, roughly=True)


def _fitted_temperature(draws: np.ndarray, chain: Chain, thin: int) -> tuple[float, ReferenceLaw] | None:
    """The factor on the temperature that gives the draws' variances, and that chain's law.

    In the linear model a variance is affine in the temperature. Elsewhere that is a guess, which must still fit.
    """
    stated = reference.of_chain(chain, thin)
    with suppress(SymgradError), np.errstate(all="ignore"):
        variances = draws[:, min(stated.burn_in, draws.shape[1] // 2) :].var(axis=(0, 1)) / stated.deviation**2
        slopes = (_heated_law(chain, 2, thin).deviation / stated.deviation) ** 2 - 1
        factor = float(f"{1 + (variances - 1).sum() / slopes.sum():.3g}")
        if 0 < factor < math.inf and abs(factor - 1) > _NEAR:
            return factor, _heated_law(chain, factor, thin)
    return None


def explanation(draws: np.ndarray, rounding: float, chain: Chain, thin: int | None) -> str:
    """Words on the slips that the draws match, the best first."""
    if len(chain.start) > 1 and not chain.kernel.target.is_gaussian:
        return "No slip was looked for, since the law of each takes seconds on this model."
    fitted = _fitted_temperature(draws, chain, thin or 1)
    for is_thinned in (False,) if thin else (False, True):
        stated, _ = _misfit(draws, rounding, reference.of_chain(chain, thin or 1), is_thinned)
        scores = [(*_misfit(draws, rounding, slip, is_thinned), words) for words, slip in _slips(chain, thin or 1)]
        fitting, remark = [(total, words) for total, fits, words in scores if fits], ""
        if fitted and (score := _misfit(draws, rounding, fitted[1], is_thinned))[1]:
            factor = f"about {fitted[0]:.2g} times the stated one"
            # It has a free parameter, so it must clearly beat the slips that have none.
            if all(score[0] + 2 * _CLEARLY_BETTER < total for total, _ in fitting):
                fitting = [(score[0], f"a wrong temperature, {factor}")]
            else:
                remark = f"A wrong temperature, {factor}, would give such draws.\n"
        if fitting and (least := min(fitting)[0]) < stated - _CLEARLY_BETTER:
            best = dict.fromkeys(words for total, words in sorted(fitting) if total < least + _CLEARLY_BETTER)
            return f"{remark}The draws match this slip: {'; or '.join(best)}."
    return NO_SLIP


def shared_source(chain: Chain, j: int, correlation: float | None) -> str:
    """What chains share if their innovations are so correlated, or nothing if that does not tell.

    The correlation is the shared part's share of an innovation's variance. Without batches, only the noise is left.
    """

    def innovation(law: ReferenceLaw) -> float:
        jump = math.nan if law.jumps is None else float(law.jumps[j, 0])
        return jump * (1 - jump / (4 * float(law.covariance[j, j])))

    if chain.kernel.batching.is_full:
        return "their noise"
    if correlation is None or chain.sampler not in ("sgld", "sgld-cv") or chain.kernel.batching.epoch > 1:
        return ""
    with suppress(SymgradError):
        whole = chain.replace(batch_size=chain.model.rows, batching="without-replacement")
        noise = innovation(reference.of_chain(whole, 1, roughly=True)) / innovation(reference.of_chain(chain, 1))
        shares = {"their noise": noise, "their batches": 1 - noise, "their noise and their batches": 1.0}
        near = [words for words, share in shares.items() if abs(share - correlation) < _NEAR]
        return near[0] if len(near) == 1 else ""
    return ""
