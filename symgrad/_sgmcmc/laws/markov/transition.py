"""One kernel's true law: whether it can be computed, what to call it, and the moments that go with it."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
import sympy as sp

from symgrad._base.value import Value
from symgrad._sgmcmc.estimates import attempt
from symgrad._sgmcmc.kernels.kernel import Kernel
from symgrad._sgmcmc.laws.markov import drift
from symgrad._sgmcmc.laws.markov.discrete import Refined
from symgrad._sgmcmc.laws.markov.excursions import thrown_share
from symgrad._sgmcmc.laws.markov.refinement import rare_escape, refine
from symgrad._sgmcmc.laws.markov.step import LangevinStep, langevin_step
from symgrad._sgmcmc.models import quadrature
from symgrad._sgmcmc.models.energies import Energies
from symgrad._sgmcmc.models.likelihood import LikelihoodTarget
from symgrad._sgmcmc.results import FourthMoment, Moments
from symgrad._symbolic import functions as fn

if TYPE_CHECKING:
    from symgrad._sgmcmc.laws.markov.any_update.float_update import FloatUpdate

_DIGITS = {1: 10.0, 2: 7.5}  # to aim for, by the number of parameters
_LEAST_MESH_DIGITS = 3  # a kink in the update leaves few, and each Value says how many
_MOST_VARIABLES = 2
_NEGLIGIBLE_THROWS = 1e-12  # of the variance
_LEAST_METASTABLE = 1e-2  # a law that leaks is only defined up to what leaks while it mixes


class TransitionOperator:
    """Works out each fact when it is first needed, since a run needs only the stability."""

    def __init__(self, kernel: Kernel, target: LikelihoodTarget) -> None:
        self.kernel, self.target = kernel, target

    @cached_property
    def step(self) -> LangevinStep | None:
        return langevin_step(self.kernel, self.target)

    @cached_property
    def update(self) -> "FloatUpdate | None":
        """For an update that is not of SGLD's form, if a mesh could hold its state."""
        kernel = self.kernel
        is_small = self.target.size == 1 and len(kernel.step) <= _MOST_VARIABLES
        if self.step is not None or not (is_small and kernel.is_homogeneous and kernel.batching.is_independent):
            return None
        from symgrad._sgmcmc.laws.markov.any_update.float_update import FloatUpdate

        return FloatUpdate(kernel, self.target)

    @cached_property
    def drift_verdict(self) -> drift.Stability:
        """All that a run needs."""
        verdict = drift.stability(self.kernel, self.target, self.step)
        if verdict.stable is None and self.update is not None:
            from symgrad._sgmcmc.laws.markov.any_update import drift_conditions

            return drift_conditions.stability(self.update) or verdict
        return verdict

    @cached_property
    def stability(self) -> drift.Stability:
        """The same, but that a law is only metastable if throws too rare for any grid would change its moments."""
        verdict = self.drift_verdict
        if verdict.walls is None or self.step is None or self.unsuited:
            return verdict
        if thrown_share(self.step, verdict.walls) < _NEGLIGIBLE_THROWS:
            return verdict
        reason = f"{verdict.reason}. But rare throws go so far that they would change its moments, and count as escapes"
        return replace(verdict, reason=reason, may_escape=True)

    @property
    def refined(self) -> Refined | None:
        return None if isinstance(self._outcome, str) else self._outcome

    @property
    def obstacle(self) -> str:
        """Why the law is not known, as a clause that can open a sentence; or nothing."""
        return self._outcome if isinstance(self._outcome, str) else ""

    @cached_property
    def escape_rate(self) -> Value | None:
        """In one step, for a chain that may escape and whose law is known."""
        if not (self.stability.may_escape and self.refined):
            return None
        rate = self.refined.escape_rate
        if self.step is None or (rate.value and rate.digits > 1):
            return rate
        better = attempt(partial(rare_escape, self.step))[0]
        return better if better is not None and (better.value or better.error < rate.error) else rate

    @property
    def fourth_moment(self) -> FourthMoment:
        if self.stability.stable is False and not self.stability.may_escape:
            return FourthMoment(False, proven=True)
        return FourthMoment(True, proven=True) if self.stability.light_tails else FourthMoment(None, proven=False)

    def posterior(self, digits: int) -> Moments:
        """It does not depend on the step size, so it is shared with the kernels that differ only in that."""
        compute = partial(quadrature.posterior_moments, self.target, self.kernel.temperature, digits)
        return self.kernel.keep(("posterior", digits), compute)

    @property
    def has_first_order(self) -> bool:
        """The expansion in η needs SGLD itself, on fresh batches, and one parameter with a smooth log-density."""
        step = self.step
        is_sgld = step is not None and step.drift_per_eta is not None and self.kernel.batching.is_independent
        if not (is_sgld and self.target.size == 1):
            return False
        return is_smooth(self.target)

    @property
    def unsuited(self) -> str:
        """The obstacles that can be seen without any work."""
        if self.target.size > quadrature.MOST_PARAMETERS:
            return f"The true law needs one or two parameters, and the model has {self.target.size}"
        if not self.kernel.is_homogeneous:
            return "The update changes from step to step"
        if not self.kernel.batching.is_independent:
            return "Reshuffled batches depend on each other"
        if self.update is not None:
            return self.update.obstacle
        if self.step is None and self.target.size > 1:
            return "The true law of two parameters needs a step of SGLD's form, with no momentum"
        if self.step is None:
            return f"The true law needs an update that carries one or two variables, not {len(self.kernel.step)}"
        if self.target.size > 1 and has_kinks(self.target.energies):
            return "The true law of two parameters needs a log-density without kinks"
        return ""

    def refine(self, is_enough: Callable[[Refined], bool] = lambda pair: False) -> Refined:
        """The best grids, or the first that are enough, however few digits they have. Nothing may be `unsuited`."""
        if self.step is not None:
            return refine(self.step, _DIGITS[self.target.size], is_enough)
        from symgrad._sgmcmc.laws.markov.any_update.mesh_refinement import refine_mesh

        assert self.update is not None
        may_return = self.stability.stable is not False and self.target.energies.is_defined_everywhere
        return refine_mesh(self.update, is_enough, may_return=may_return)

    @cached_property
    def _outcome(self) -> Refined | str:
        if self.unsuited:
            return self.unsuited
        if self.stability.stable is False and not self.stability.may_escape:
            return "The chain is unstable"
        found, reason = attempt(self.refine)
        if found is None:
            return reason.rstrip(".")
        least = _LEAST_MESH_DIGITS if self.step is None else quadrature.LEAST_DIGITS
        if found.accuracy < 10.0**-least:
            return found
        is_leaky = self.stability.may_escape and found.is_leaking(within=0.5)
        if is_leaky and found.accuracy < _LEAST_METASTABLE:
            return found
        if is_leaky and found.fine.leak * found.fine.relaxation > _LEAST_METASTABLE / 100:
            steps = f"roughly {1 / min(found.fine.leak, 1):.1g} steps"
            if self.stability.stable:
                return f"The chain always comes back, but it is thrown far beyond any grid once in {steps}"
            return f"The chain escapes too soon to hold a law, after {steps}"
        if found.fine.rounding * found.fine.relaxation > 1e-9 and len(self.target.modes) > 1:
            return "The chain crosses between the posterior's modes too rarely for float64 to find their shares"
        reached = max(0, int(-np.log10(min(found.accuracy, 1))))
        return (
            f"Within the limit on work the grids agree on only {reached} digits of the chain's law, and not "
            f"{least}, as happens with {'jumps, ' * (self.step is None)}heavy tails or a step size near its limit"
        )


def is_smooth(target: LikelihoodTarget) -> bool:
    return target.energies.is_defined_everywhere and not has_kinks(target.energies)


def has_kinks(model: Energies) -> bool:
    return any(kink.switch.has(*model.parameters) for kink in sp.Add(model.prior, model.row).atoms(fn.Kink))
