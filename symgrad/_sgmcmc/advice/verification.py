"""Holds a linearised step size against the real posterior from the real start, and shrinks it until the excess holds.

The judge is the chain's true law where that is cheap. Otherwise it is a trial of the real chain, beside the
posterior's moments from quadrature or from a reference run.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial

import mpmath
import numpy as np
import sympy as sp

from symgrad._base.errors import NoAnswer
from symgrad._base.value import Value
from symgrad._sgmcmc.advice.budget import BudgetPlan
from symgrad._sgmcmc.advice.trial import Trial, TrialFailed, TrialTooLong, bulk_radius
from symgrad._sgmcmc.chain import Chain
from symgrad._sgmcmc.digits import UpTo
from symgrad._sgmcmc.estimates import attempt
from symgrad._sgmcmc.laws import questions
from symgrad._sgmcmc.laws.operator_solver import WORKING_DIGITS
from symgrad._sgmcmc.models import quadrature
from symgrad._sgmcmc.reports.number_formats import short
from symgrad._sgmcmc.runs import comparison
from symgrad._sgmcmc.runs.comparison import KnownLaw, PosteriorLaw, Ratio, SampledLaw
from symgrad._sgmcmc.runs.reference import is_affordable, sample_posterior
from symgrad._sgmcmc.runs.simulate import Progress

_MOST_CUTS = 12
# The work that checking may take, as `gradient_work` counts it: until some advice holds, and for each piece after that.
_FIRST_CHECK, _LATER_CHECK = 1e10, 2e9
# Sampling cannot confirm a variance that is on its limit, so a trial aims at this share of the excess.
_SAMPLED_AIM, _LAW_AIM = 0.55, 0.98
_REFERENCE_DRAWS = 40_000
# A trial's length, in autocorrelation times over all its chains. It is cut towards the least to fit the usual work.
_MOST_TIMES, _FEWEST_TIMES, _USUAL_WORK = 12_800, 1200, 3e8
_TIMES_PER_CHAIN = 24
_MOST_CHANCE = 0.03  # of a ratio's standard error. The rest comes from rare throws, which a smaller step cures
# Standard errors, over the excess: below the first a smaller step gains more than a longer run; the second is no use.
_SHARP, _BLUNT = 0.15, 0.4
_MOST_EFFORT = 16  # of the reference run, as a multiple of its usual draws
_CLEAR_GAP = 3.5  # standard errors, which chance seldom passes even among a hundred coefficients
_RARE_ESCAPE = 1e-7  # the chance in one autocorrelation time


@dataclass(frozen=True)
class Verified:
    """A chain that keeps its promise. `time` is its longest autocorrelation time, and `ratio` is None under its law."""

    chain: Chain
    burn_in: int
    time: float
    ratio: Ratio | None


class Verifier:
    """For the chains on one posterior, which share their start and their temperature."""

    def __init__(
        self, probe: Chain, excess: float, tolerance: sp.Rational, any_direction: bool, progress: Progress | None
    ) -> None:
        self._excess, self._tolerance, self._any_direction, self._progress = excess, tolerance, any_direction, progress
        self._operator = probe.analysis.ask(questions.MarkovOperator())
        self._target, self._locked = self._operator.target, probe.analysis.locked
        self._effort = 1
        self._most_shift = math.sqrt(excess) / 2  # of a mean, in standard deviations

    @cached_property
    def truth(self) -> PosteriorLaw:
        if self._target.size <= quadrature.MOST_PARAMETERS:
            with self._locked("The posterior"):
                known = attempt(partial(self._operator.posterior, WORKING_DIGITS))[0]
            if known:
                return KnownLaw(np.array(known.mean, dtype=float), np.array(known.covariance, dtype=float))
        temperature = float(self._operator.kernel.temperature)
        return sample_posterior(self._target, temperature, _REFERENCE_DRAWS, self._progress, self._effort)

    def verify(self, chain: Chain, linear_ratio: float, digits: int, *, is_needed: bool) -> Verified | str:
        """The chain at its own step size or a smaller one. If none holds within the work, a clause that says why.

        It is not needed once other advice holds, and then gets less work.
        """
        work = _FIRST_CHECK if is_needed else _LATER_CHECK
        has_law = not chain.analysis.ask(questions.MarkovOperator()).unsuited
        # The law of two parameters takes seconds, so it is kept for a needed chain that is too slow for a trial.
        by_law, fault = has_law and self._target.size == 1, ""
        if not by_law and linear_ratio - 1 > _SAMPLED_AIM * self._excess:
            chain = _shrunk(chain, _SAMPLED_AIM * self._excess / (linear_ratio - 1), digits)
        for _ in range(_MOST_CUTS):
            trial = Trial(chain, self._target, work, self._progress)
            try:
                return (by_law and self._by_law(chain, trial)) or self._by_trial(chain, trial)
            except TrialFailed as failure:
                fault = f"at the step size {chain.kernel.schedule.text} {failure}"
                chain = _shrunk(chain, failure.cut, digits)
            except TrialTooLong:
                if by_law or not (has_law and is_needed):
                    return (
                        f"{fault}, and at a smaller one " * bool(fault)
                        + "the run is too long to check to within the excess"
                    )
                by_law = True
            work -= trial.work
        return fault

    def _guesses(self, chain: Chain) -> tuple[int, float, float]:
        """The linearised chain's burn-in, its longest autocorrelation time and its relaxation time."""
        linear = chain.analysis.linearized()
        burn_in, rate = linear.ask(questions.BurnIn(self._tolerance)), linear.ask(questions.DecayRate())
        return burn_in, linear.slowest_time(), 1 / rate

    def _settling(self, relaxation: float) -> int:
        """The steps from the edge of the bulk to within the tolerance."""
        return max(0, math.ceil(relaxation * math.log(bulk_radius(self._target.size) / float(self._tolerance))))

    def _by_law(self, chain: Chain, trial: Trial) -> Verified | None:
        """None if the law is not known at this step size."""
        analysis, truth = chain.analysis, self.truth
        burn_in, time, _ = self._guesses(chain)
        arrival = trial.arrival(truth, burn_in + time)
        operator = analysis.ask(questions.MarkovOperator())
        with analysis.locked("The true law at the advised step size"):
            if not isinstance(truth, KnownLaw) or operator.refined is None:
                return None
            law, escape = operator.refined.moments(WORKING_DIGITS), operator.escape_rate
        ratios = np.array(law.variance, dtype=float) / truth.matrix.diagonal()
        worst = analysis.ask(questions.WorstDirection(WORKING_DIGITS)).ratio if self._any_direction else ratios.max()
        shifts = (np.array(law.mean, dtype=float) - truth.mean) / np.sqrt(truth.matrix.diagonal())
        if float(worst) > 1 + self._excess:
            raise self._too_wide(float(worst), _LAW_AIM)
        self._require_close(ratios, np.abs(shifts))
        time = analysis.slowest_time()
        if escape is not None and float(escape.value + escape.error) * time > _RARE_ESCAPE:
            # Escapes over a support's edge fall as a power of the step size, and those off a steep wall far faster.
            raise TrialFailed("it escapes too often", cut=0.25 if self._target.energies.support else 0.7)
        return Verified(chain, arrival + self._settling(1 / analysis.ask(questions.DecayRate())), time, None)

    def _by_trial(self, chain: Chain, trial: Trial) -> Verified:
        burn_in, time, relaxation = self._guesses(chain)
        trial.require(burn_in + self._times(trial, time) * time)
        arrival = trial.arrival(self.truth, burn_in + time)
        trial.skip(max(burn_in, arrival + self._settling(relaxation)) - trial.steps)
        times = self._times(trial, time)
        early = trial.draws(times / 8, time)[0]  # a gross fault shows soon, and these steps lengthen the burn-in
        ratio = comparison.worst_ratio(early, self.truth, any_direction=self._any_direction)
        if ratio.value > 1.5 * (1 + self._excess):
            raise self._too_wide(ratio.value, _SAMPLED_AIM)
        trial.require(self._lengthening(min(ratio.error, _MOST_CHANCE)) * times / 8 * time)
        least_time = time
        while True:
            trial.require(times * time)
            draws, thin = trial.draws(times, time)
            measured = thin * float(np.quantile(draws.autocorrelation_times(), 1 - 0.5 / trial.chains))
            if measured <= times * time / 10:
                break
            times, time = self._times(trial, measured), measured  # the real chain is far slower than the linearised one
        while not isinstance(outcome := self._confirmed(chain, draws), Ratio):
            if not self._sharpened_truth(draws):
                trial.require(max(1, outcome - 1) * times * time)
                draws, times = trial.draws(times, time, is_continued=True)[0], 2 * times
        time = max(least_time, measured)
        return Verified(chain, max(burn_in, arrival + self._settling(max(relaxation, time / 2))), time, outcome)

    def _times(self, trial: Trial, time: float) -> float:
        """The autocorrelation times for which each chain runs."""
        total = np.clip(_USUAL_WORK / (time * trial.chain_work), _FEWEST_TIMES, _MOST_TIMES)
        return max(float(total) / trial.chains, _TIMES_PER_CHAIN)

    def _lengthening(self, error: float) -> float:
        """The least multiple of the draws that gave this standard error which could confirm the excess."""
        return (error / (_BLUNT * self._excess)) ** 2

    def _worst(self, chain: Chain, draws: SampledLaw) -> Ratio:
        """Where the draws look worst, or where the linearised chain is. In many dimensions noise hides the latter."""
        linear, names = chain.analysis.linearized(), self._target.names
        if self._any_direction:
            by_name = linear.ask(questions.WorstDirection(UpTo(3))).weights
            weights = np.array([[by_name[name]] for name in names])
        else:
            ratios = np.array(linear.ask(questions.VarianceRatios(UpTo(6))), dtype=float)
            weights = np.eye(len(names))[:, [ratios.argmax()]]
        (suspected,) = comparison.variance_ratios(draws.along(weights), self.truth.along(weights))
        found = comparison.worst_ratio(draws, self.truth, any_direction=self._any_direction)
        return max(suspected, found, key=lambda ratio: ratio.value + 2 * ratio.error)

    def _sharpened_truth(self, draws: SampledLaw) -> bool:
        """Lengthens the reference run, if its error is greater than the trial's."""
        own, truth = (law.along(np.eye(self._target.size)) for law in (draws, self.truth))
        if (truth.variance_error / truth.variance).max() <= (own.variance_error / own.variance).max():
            return False
        if self._effort >= _MOST_EFFORT or not is_affordable(self._target, _REFERENCE_DRAWS, 4 * self._effort):
            raise TrialTooLong
        self._effort *= 4
        del self.truth
        return True

    def _confirmed(self, chain: Chain, draws: SampledLaw) -> Ratio | float:
        """The worst ratio, if it is two standard errors inside the excess. Or how many times the draws could tell."""
        worst = self._worst(chain, draws)
        if not worst.value + 2 * worst.error <= 1 + self._excess:
            is_hopeful = worst.value - min(worst.error, _MOST_CHANCE) <= 1 + _SAMPLED_AIM * self._excess
            if is_hopeful and worst.error > _SHARP * self._excess:
                return self._lengthening(worst.error)
            raise self._too_wide(worst.value + 2 * worst.error, _SAMPLED_AIM)
        own, truth = (law.along(np.eye(self._target.size)) for law in (draws, self.truth))
        ratios, errors = np.array(comparison.variance_ratios(own, truth)).T
        if (is_wide := ratios - _CLEAR_GAP * errors > 1 + self._excess).any():
            raise self._too_wide(ratios[is_wide].max(), _SAMPLED_AIM)
        gaps = np.abs(own.mean - truth.mean) - 2 * np.hypot(own.mean_error, truth.mean_error)
        self._require_close(ratios + _CLEAR_GAP * errors, gaps / np.sqrt(truth.variance))
        return worst

    def _too_wide(self, ratio: float, aim: float) -> TrialFailed:
        """The excess is about in proportion to a small step. Near a steep wall it falls much faster."""
        cut = float(np.clip(aim * self._excess / (ratio - 1), 0.5, max(aim, 0.8)))
        return TrialFailed(f"its variance is {short(ratio, 2, about=1)} times the posterior's", cut)

    def _require_close(self, ratios: np.ndarray, shifts: np.ndarray) -> None:
        if ratios.min() < 1 / (1 + self._excess):
            raise TrialFailed(f"its variance is only {short(ratios.min(), 2, about=1)} times the posterior's")
        if shifts.max() > self._most_shift:
            raise TrialFailed(f"its mean is {short(shifts.max(), 2)} standard deviations from the posterior's", 0.7)

    def tried(self, plan: BudgetPlan) -> BudgetPlan:
        """The plan with its step size halved for as long as the real error falls. Past the work, it stays unchecked."""
        best, chain = plan, plan.chain
        for _ in range(_MOST_CUTS):
            trial = Trial(chain, self._target, _LATER_CHECK, self._progress)
            try:
                trial.require(plan.steps)
                trial.skip(plan.burn_in)
                mse = self._error_of(trial.averages(plan.steps - plan.burn_in, plan.power), plan.power)
            except TrialTooLong:
                return best
            except TrialFailed:
                best = plan  # a larger step has only been lucky
            else:
                if best.sampled and mse.value >= best.mse.value:
                    break
                best = replace(plan, chain=chain, mse=mse, sampled=True)
            chain = _shrunk(chain, 0.5, 3)
        if not best.sampled:
            raise NoAnswer(f"The budget's best run diverges at every step size tried. {self.nearer_start()}.")
        return best

    def _error_of(self, averages: np.ndarray, power: int) -> Value:
        """The mean squared error over the chains, scaled as the linearised one is."""
        mean, variance, _, _ = self.truth.along(np.eye(self._target.size))
        truth, scale = (
            (mean, variance) if power == 1 else (mean**2 + variance, 4 * mean**2 * variance + 2 * variance**2)
        )
        errors = ((averages - truth) ** 2 / (scale if len(mean) > 1 else 1)).mean(axis=1)
        doubt = 2 * float(np.hypot.reduce(errors - errors.mean())) / len(errors)
        note = "sampled, with two standard errors"
        return Value(mpmath.mpf(errors.mean()), mpmath.mpf(doubt), False, "sampling", 2, note)

    def require_start(self) -> None:
        start = np.array([self._operator.kernel.start], dtype=float)
        if not np.isfinite(self._target.gradient(start, None)).all():
            raise NoAnswer(f"The gradient is not finite at the start, so no step size will do. {self.nearer_start()}.")

    def remedies(self) -> str:
        if self._target.energies.support:
            return (
                "A step may leave the support. Write a positive parameter by its logarithm, and a share by its logit."
            )
        return (
            f"{self.nearer_start()}; or try a larger batch, a larger excess or tighter priors; or write group effects "
            "as a scale times a standard normal."
        )

    def nearer_start(self) -> str:
        mode = self._target.modes[0].point
        return "Start nearer the mode" + f", which is at {','.join(f'{x:.4g}' for x in mode)}" * (len(mode) <= 12)


def _shrunk(chain: Chain, cut: float, digits: int) -> Chain:
    """The step size is rounded down to so many digits."""
    step = chain.step_size * sp.Rational(cut)
    unit = sp.Integer(10) ** (math.floor(math.log10(step)) - digits + 1)
    return chain.replace(step_size=step // unit * unit)
