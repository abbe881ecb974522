"""Which step size, friction, burn-in and preconditioner to use, found by searching the exact stationary results.

Where the posterior is not Gaussian those are of its linearisation, and `verification` then corrects them.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import mpmath
import numpy as np
import sympy as sp
from flint import arb, fmpq

from symgrad._balls import compiled, precision
from symgrad._balls.bracketing import crossing, dyadic
from symgrad._base import limits
from symgrad._base.errors import InputError, NoAnswer, OutOfTime, unknown
from symgrad._base.value import Value
from symgrad._sgmcmc.advice import budget as budgets
from symgrad._sgmcmc.advice.advice import Advice
from symgrad._sgmcmc.advice.verification import Verified, Verifier
from symgrad._sgmcmc.chain import Chain
from symgrad._sgmcmc.digits import UpTo
from symgrad._sgmcmc.kernels import samplers
from symgrad._sgmcmc.kernels.kernel import Kernel
from symgrad._sgmcmc.laws import questions
from symgrad._sgmcmc.laws.analysis import Analysis
from symgrad._sgmcmc.laws.moments import search
from symgrad._sgmcmc.laws.moments.matrix_free import eigenbasis_of
from symgrad._sgmcmc.models.base import BaseModel
from symgrad._sgmcmc.models.linear import rational, symbolic
from symgrad._sgmcmc.reports.number_formats import rounded_up, short
from symgrad._sgmcmc.reports.posterior_remarks import notes_on_advice
from symgrad._sgmcmc.results import with_standard_error
from symgrad._sgmcmc.runs.simulate import Progress, check_progress
from symgrad._sgmcmc.settings import positive, shown
from symgrad._sgmcmc.symbols import ETA, FRICTION
from symgrad._symbolic.numbers import exact

CRITERIA = ("direction", "coefficient")

_KEPT_TIMES = 200
# Other chains are tried for a long run, preconditioners only past this condition number, and shown for such a gain.
_ILL_CONDITIONED, _LONG_RUN, _LEAST_GAIN = 20, 10_000, 2
_BEARABLE_RUN = 100_000
# The frictions to try, as multiples of 2√λ, which damps the slowest direction critically.
_FRICTIONS = (1, 2, 1 / 2, 4, 1 / 4)


def advise(
    model: BaseModel,
    *,
    excess: object = 0.1,
    tolerance: object = 0.1,
    budget: int | None = None,
    power: int = 2,
    discard: object = 0.5,
    digits: int = 4,
    criterion: str = "direction",
    progress: Progress | None = None,
    **settings: Any,
) -> Advice:
    """The largest step size that keeps the variance within `excess` in every direction, and its burn-in.

    It is held against the real posterior, from the real start. Follow `advice.best`, which may be another chain.

    Args:
        excess: A fraction such as 0.1, or text such as "10%".
        tolerance: As in `Chain.burn_in`.
        budget: A number of per-datum gradient evaluations. The advice then also holds the step size and batch size
            with the least error in the run's average of θ**power.
        discard: The share of each such run that is dropped as burn-in.
        criterion: "coefficient" holds only each coefficient's own variance to the excess.
        progress: `progress(done, steps)` is called as each run that checks the advice goes.
        settings: The other arguments of `Chain`, but for the step size. A friction that is left out is chosen too.

    >>> import symgrad as sg
    >>> model = sg.Regression([1, 1, 2, 3], [2, 0, 1, 4], prior_variance=1, noise_variance=1)
    >>> advice = sg.advise(model, excess=0.1)
    >>> print(advice.step_size, advice.burn_in)
    0.01136 19
    """
    if "step_size" in settings:
        raise InputError("The advice chooses the step size. Leave step_size out.")
    if criterion not in CRITERIA:
        raise unknown("criterion", criterion, CRITERIA)
    is_percent = isinstance(excess, str) and excess.strip().endswith("%")
    allowed = positive(str(excess).strip()[:-1], "The excess") / 100 if is_percent else positive(excess, "The excess")
    if not 0 <= (share := exact(discard, "The share to discard")) < 1:
        raise InputError(f"The share to discard must be at least 0 and below 1; got {discard}.")
    order = limits.whole_number("The power", power, 1, 2)
    evaluations = None if budget is None else limits.whole_number("The budget", budget, 1, limits.STEPS)
    precision.bits_for(digits)
    check_progress(progress)
    goal = _Goal(allowed, positive(tolerance, "The tolerance"), criterion, digits)
    has_friction = settings.get("update") is None and samplers.choose(settings.get("sampler"), None).uses(FRICTION)
    is_open = has_friction and str(settings.get("friction")) in ("None", "auto")
    probe = Chain(model, step_size=1).replace(**settings | ({"friction": 1} if is_open else {}))
    if not probe.kernel.update.uses(ETA):
        raise InputError("The update does not use eta, so there is no step size to choose. Write its step as eta.")
    own = goal.advice(goal.with_best_friction(probe) if is_open else probe)
    preconditioned = _preconditioned(goal, own)
    advice = replace(own, preconditioned=preconditioned, control_variate=_controlled(goal, (*preconditioned, own)))
    verifier = None
    if not probe.kernel.target.is_gaussian:
        verifier = Verifier(probe, float(allowed), goal.tolerance, criterion == "direction", progress)
        advice = _checked(goal, advice, verifier)
    advice = _explained(advice)
    if evaluations is None:
        return advice

    def planned(own: Advice) -> Advice:
        analysis = own.chain.analysis.linearized()
        with analysis.locked("The search for the best run"):
            plan = budgets.plan(own.chain, analysis, evaluations, order, share, digits)
        return replace(own, budget=verifier.tried(plan) if verifier and own.verified else plan)

    first, others, controlled = advice.preconditioned[:1], advice.preconditioned[1:], advice.control_variate
    return replace(
        planned(advice),
        preconditioned=(*map(planned, first), *others),
        control_variate=controlled and planned(controlled),
    )


@dataclass(frozen=True)
class _Goal:
    """What the advice must achieve."""

    excess: sp.Rational
    tolerance: sp.Rational
    criterion: str
    digits: int

    def advice(self, probe: Chain) -> Advice:
        """For the linearised model, which is the model itself if that is Gaussian."""
        kernel = probe.kernel
        analysis, at_edge = self._largest_step(probe.analysis.linearized())
        is_linear, eta = kernel.target.is_gaussian, analysis.kernel.schedule.formula
        ratios = analysis.ask(questions.VarianceRatios(self.digits))
        worst = analysis.ask(questions.WorstDirection(self.digits))
        burn_in = analysis.ask(questions.BurnIn(self.tolerance))
        remarks = {
            "The variance stays within the excess right up to the edge of stability, where the chain mixes slowly. "
            "Half this step size needs far less burn-in.": at_edge,
            "The chain's mean is not the posterior's, whatever its variance.": bool(
                analysis.ask(questions.BiasedMeans())
            ),
            "A variance falls short of the posterior's by more than the excess. Check the update's noise.": (
                min(ratio.value for ratio in ratios) < 1 / float(1 + self.excess)
            ),
            f"Only each coefficient's own variance is within the excess. In the worst direction it is "
            f"{short(worst.ratio)} times the posterior's.": worst.ratio > 1 + self.excess,
        }
        with analysis.locked("The advice"):
            step_size = compiled.value_of(eta, self.digits)
        return Advice(
            self.excess,
            step_size,
            burn_in,
            ratios,
            probe.replace(step_size=eta),
            None,
            (*(note for note, applies in remarks.items() if applies and is_linear), *kernel.target.notes),
            rounded_up(burn_in + _KEPT_TIMES * analysis.slowest_time()),
            worst,
            self.criterion,
            not is_linear,
            verified="exact" if is_linear else None,
        )

    def corrected(self, linearized: Advice, found: Verified) -> Advice:
        """The advice as the real posterior has it. Without the true law, its ratios stay the linearised chain's."""
        true, ratio = found.chain.analysis, found.ratio
        analysis = true.linearized() if ratio else true
        with true.locked("The advice"):
            step_size, notes = compiled.value_of(found.chain.step_size, self.digits), notes_on_advice(true)
        if ratio:
            evidence = (
                "In a trial of this chain from its start, the worst variance was "
                f"{with_standard_error(*ratio)} times the real posterior's. That is sampled; ± is one standard error."
            )
        else:
            evidence = "The ratios are those of the chain's true law, and the burn-in comes from runs from its start."
        return replace(
            linearized,
            step_size=step_size,
            burn_in=found.burn_in,
            steps=rounded_up(found.burn_in + _KEPT_TIMES * found.time),
            variance_ratio=analysis.ask(questions.VarianceRatios(self.digits)),
            worst=analysis.ask(questions.WorstDirection(self.digits)),
            chain=found.chain,
            notes=(evidence, *notes, *linearized.notes),
            approximation=ratio is not None,
            verified="reference" if ratio else "law",
        )

    def with_best_friction(self, probe: Chain) -> Chain:
        """Of a few frictions about critical damping, the one whose largest step gives the shortest run."""
        critical = 2 * math.sqrt(_curvatures(probe.kernel).min())
        lengths: dict[float, float] = {}
        for multiple in _FRICTIONS:
            if multiple in (4, 1 / 4) and min(lengths, key=lengths.__getitem__, default=1) != math.sqrt(multiple):
                continue  # the outer ones are tried only where the search is heading
            kernel = probe.kernel.changed(friction=sp.Rational(f"{critical * multiple:.1e}"))
            analysis, _ = replace(self, digits=2)._largest_step(Analysis(kernel).linearized())
            lengths[multiple] = analysis.ask(questions.BurnIn(self.tolerance)) + _KEPT_TIMES * analysis.slowest_time()
        return probe.replace(friction=f"{critical * min(lengths, key=lengths.__getitem__):.1e}")

    def _ratio(self, analysis: Analysis, digits: int) -> Value:
        if self.criterion == "direction":
            return analysis.ask(questions.WorstDirection(digits)).ratio
        return max(analysis.ask(questions.VarianceRatios(digits)), key=lambda ratio: ratio.value)

    def _largest_step(self, base: Analysis) -> tuple[Analysis, bool]:
        """The analysis at the largest step size that will do, and whether it is instability that ends it."""
        bits, limit = precision.bits_for(self.digits) - 12, 1 + rational(self.excess)
        digits = min(self.digits + math.ceil(mpmath.log10(1 + 1 / mpmath.mpf(self.excess))), limits.DIGITS)
        tried: dict[fmpq, Analysis] = {}

        def probe(eta: fmpq) -> tuple[bool, fmpq | None]:
            analysis = base.on(base.kernel.at(symbolic(eta)))
            try:
                if not analysis.ask(questions.IsStable()):
                    return False, None
                tried.clear()
                tried[eta], ratio = analysis, self._ratio(analysis, UpTo(min(digits + 6, limits.DIGITS)))
            except (NoAnswer, InputError):  # the update is not real there, or the chain is on the edge
                return False, None
            with precision.working(4 * digits + 128):
                ball = arb(ratio.value) + arb(0, arb(ratio.error))
                return bool(ball < limit), dyadic(1 / ball - 1 / arb(limit), 2 * bits + 64) if ball > 0 else None

        with base.locked("The search for a step size"):
            if base.obstacle and not base.kernel.batching.is_independent:
                raise NoAnswer(
                    f"{base.obstacle}, so there are no exact results. Ask for advice with the batching "
                    "'without-replacement', and check it with a report on reshuffled batches."
                )
            if base.obstacle:
                raise NoAnswer(
                    f"{base.obstacle}, so advice has no linear chain to start from. Ask for advice on SGLD, and check "
                    "its step size with a report on your update."
                )
            if not base.is_homogeneous:
                base.ask(questions.IsStable())  # refuses, with the reason
            low, high = crossing(probe, search.first_guess(_top_curvature(base.kernel)) * (1 - 1 / limit), bits)
            if low is None:
                raise NoAnswer(
                    f"No step size was found that keeps every variance within {shown(100 * self.excess)}% of the "
                    "posterior's. Allow a larger excess, or check the update and the friction."
                )
            if high is None:
                raise NoAnswer(
                    "Every step size tried keeps the variance within the excess. Check how the update uses eta."
                )
            unit = fmpq(10) ** (math.floor(float(arb(high).log()) / math.log(10)) - self.digits + 1)
            # The bracket may hold a round number, so its upper end is tried first.
            for eta in ((end / unit).floor() * unit for end in (high, low)):
                if probe(eta)[0]:
                    analysis, ratio = tried[eta], self._ratio(tried[eta], UpTo(digits))
                    is_short = ratio.value < 1 + 0.9 * float(self.excess)
                    at_edge = is_short and probe(high) == (False, None)
                    if at_edge and not base.kernel.target.is_gaussian:
                        analysis = base.on(base.kernel.at(symbolic((eta / 2 / unit).ceil() * unit)))
                    return analysis, at_edge
        raise NoAnswer("The variance changes too wildly with the step size to advise one. Check the update.")


def _curvatures(kernel: Kernel) -> np.ndarray:
    """The eigenvalues of Λ, in the coordinates on which the sampler runs."""
    with precision.exclusive("The posterior's curvature"):
        return eigenbasis_of(kernel).eigenvalues


def _top_curvature(kernel: Kernel) -> fmpq | float:
    if not kernel.preconditioner and (hessian := kernel.target.exact_precision) is not None:  # float64 may not hold it
        return max(sum(map(abs, row)) for row in hessian.tolist())
    return float(_curvatures(kernel).max())


def _condition(chain: Chain) -> float:
    with suppress(NoAnswer):  # past what float64 can tell
        curvatures = _curvatures(chain.kernel)
        return float(curvatures.max() / curvatures.min())
    return math.inf


def _shorter(goal: _Goal, chains: Iterable[Chain], cost: int) -> tuple[Advice, ...]:
    """The advice for those of the chains that cost much less, the cheapest first."""
    found = []
    for chain in chains:
        try:
            found.append(goal.advice(chain if chain.friction is None else goal.with_best_friction(chain)))
        except OutOfTime:
            break
        except NoAnswer:
            continue
    return tuple(sorted((each for each in found if _LEAST_GAIN * each.cost <= cost), key=lambda each: each.cost))


def _preconditioned(goal: _Goal, advice: Advice) -> tuple[Advice, ...]:
    """Where conditioning is what makes the run long, what the named preconditioners would gain."""
    chain = advice.chain
    if (advice.steps or 0) < _LONG_RUN or len(chain.start) == 1 or _condition(chain) < _ILL_CONDITIONED:
        return ()
    return _shorter(goal, (chain.replace(preconditioner=name) for name in ("full", "diagonal")), advice.cost)


def _controlled(goal: _Goal, others: tuple[Advice, ...]) -> Advice | None:
    """Where the batch's noise makes SGLD's run long, what a control variate would gain. `others` has the best first."""
    best, own = others[0], others[-1]
    if own.chain.sampler != "sgld" or own.chain.kernel.batching.is_full or (best.steps or 0) < _LONG_RUN:
        return None
    # Without that noise, a preconditioner may gain what it did not gain with it.
    chains = [own.chain.replace(sampler="sgld-cv")]
    if len(own.chain.start) > 1 and own.chain.preconditioner is None and _condition(own.chain) >= _ILL_CONDITIONED:
        chains.append(chains[0].replace(preconditioner="full"))
    return next(iter(_shorter(goal, chains, best.cost)), None)


def _checked(goal: _Goal, advice: Advice, verifier: Verifier) -> Advice:
    """Holds each piece of linearised advice against the real posterior, the cheapest first.

    An alternative that fails is dropped. The chain that was asked for stays, with nothing promised, if another holds.
    """
    verifier.require_start()
    held: dict[Advice, Advice] = {}
    faults: dict[Advice, str] = {}
    for each in sorted((*advice.alternatives, advice), key=lambda each: each.cost):
        # A second preconditioner is worth a trial only if the first has failed, or has become very long.
        bearable = max(each.cost, _BEARABLE_RUN)
        if each in advice.preconditioned[1:] and any(other.cost <= bearable for other in held.values()):
            continue
        ratio = float(each.worst.ratio if each.worst and goal.criterion == "direction" else max(each.variance_ratio))
        found = verifier.verify(each.chain, ratio, goal.digits, is_needed=not held)
        if isinstance(found, str):
            faults[each] = found
        else:
            held[each] = goal.corrected(each, found)
    if not held:
        nearest, fault = next(iter(faults.items()))
        raise NoAnswer(
            f"No advice could be held against the real posterior. Linearised at the mode, the best chain is "
            f"{nearest.chain.kernel.description()}, for {nearest.steps:,} steps, but {fault}. "
            f"{verifier.remedies()}"
        )
    own = held.get(advice) or replace(advice, notes=(f"For the chain as asked, {faults[advice]}.", *advice.notes))
    preconditioned = sorted((held[each] for each in advice.preconditioned if each in held), key=lambda each: each.cost)
    controlled = advice.control_variate and held.get(advice.control_variate)
    return replace(own, preconditioned=tuple(preconditioned), control_variate=controlled)


def _explained(advice: Advice) -> Advice:
    """Adds to the notes of the best advice, and of the chain that was asked for, why they differ."""
    best, reasons = advice.best, tuple(_why_long(advice))

    def noted(each: Advice) -> Advice:
        return replace(each, notes=(*each.notes, *reasons)) if each in (best, advice) else each

    controlled = advice.control_variate and noted(advice.control_variate)
    return replace(noted(advice), preconditioned=tuple(map(noted, advice.preconditioned)), control_variate=controlled)


def _why_long(advice: Advice) -> Iterator[str]:
    """What the best advice mends in the chain that was asked for."""
    own, best = advice.chain, advice.best.chain
    if isinstance(name := best.preconditioner, str) and name != str(own.preconditioner):
        size = f"{condition:.2g}" if math.isfinite(condition := _condition(own)) else "past 1e16"
        yield (
            f"The posterior is ill-conditioned: its precision has the condition number {size}. Without the "
            f"preconditioner {name!r}, the steepest direction limits the step size, and the flattest moves slowly."
        )
    if best.sampler != own.sampler:
        yield "Without a control variate, the batch's noise limits the step size."
