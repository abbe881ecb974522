"""The public chain: a sampler with its settings, on a model."""

from functools import cached_property
from typing import Any

from symgrad._balls import precision
from symgrad._base.errors import InputError, NoAnswer
from symgrad._render.derivation import Derivation
from symgrad._sgmcmc.base_chain import BaseChain
from symgrad._sgmcmc.laws.markov.law import StationaryLaw
from symgrad._sgmcmc.laws.markov.linear_law import linear_law
from symgrad._sgmcmc.laws.markov.operator_solver import PosteriorSolver
from symgrad._sgmcmc.reports import findings, formulas, remarks
from symgrad._sgmcmc.reports.posterior_derivation import derivation
from symgrad._sgmcmc.reports.posterior_findings import of_any_posterior
from symgrad._sgmcmc.reports.report import ChainReport
from symgrad._sgmcmc.results import Moments, Run, RunPlan
from symgrad._sgmcmc.runs import simulate
from symgrad._sgmcmc.runs.simulate import Progress


class Chain(BaseChain):
    """A stochastic-gradient sampler on a model, with exact results and a real run.

    Args:
        sampler: "sgld" (the default), "sgld-cv", "sghmc", "leimkuhler-matthews" or "baoab".
        update: Your own step instead, such as "theta = theta - eta*grad(theta) + sqrt(2*eta)*z".
        step_size: η. SGLD's step is θ ← θ − η∇Û(θ) + √(2η)·Z. A formula in t, such as "0.1/t", is a schedule.
        batch_size: All rows by default.
        batching: "without-replacement", "with-replacement" or "reshuffle".
        friction: γ, for "sghmc" and "baoab".
        start: θ₀, as one number or one for each coefficient. Other state starts at 0.
        preconditioner: P, as "diagonal" for diag(1/Λⱼⱼ), "full" for Λ⁻¹, a matrix, or a file that holds one. The
            sampler runs on R⁻¹θ, where R is P's Cholesky factor.
        temperature: T. The target is proportional to exp(−U/T), and every standard normal is multiplied by √T.

    >>> import symgrad as sg
    >>> model = sg.Regression([1, 1, 2, 3], [2, 0, 1, 4], prior_variance=1, noise_variance=1)
    >>> print(sg.Chain(model, step_size=0.01, batch_size=2).stationary(digits=5).variance[0])
    0.076088
    """

    @property
    def _general(self) -> PosteriorSolver | None:
        """The solver of a posterior that is not Gaussian."""
        return first if isinstance(first := self._analysis.solvers[0], PosteriorSolver) else None

    def metastable(self, *, digits: int = 15) -> Moments | None:
        """For a transient chain, the moments of the law that it holds until it escapes. None for any other.

        >>> import symgrad as sg
        >>> print(sg.Chain(sg.Regression.simulate(), step_size=0.001).metastable())
        None
        """
        with self._analysis.locked("The metastable moments"):
            return self._general.metastable(digits) if self._general else None

    def first_order(self, *, digits: int = 15) -> Moments:
        """The derivatives in η, at 0, of the chain's mean and covariance, on a posterior that is not Gaussian.

        >>> import symgrad as sg
        >>> chain = sg.Chain(sg.Model(log_prior="-theta**2/8 + theta - softplus(3*theta)"), step_size=0.2)
        >>> print(chain.first_order(digits=4).variance[0])
        0.6553
        """
        if self._general is None:
            raise NoAnswer("A linear model's bias is exact at every step size. Ask for stationary() instead.")
        with self._analysis.locked("The first-order bias"):
            return self._general.first_order(digits)

    @cached_property
    def law(self) -> StationaryLaw:
        """The whole stationary law, with its density, for SGLD with one or two parameters."""
        with self._analysis.locked("The stationary law"):
            self._analysis.require_stable()
            return self._general.law() if self._general else linear_law(self._kernel)

    def report(
        self,
        *,
        steps: int = 10_000,
        burn_in: int | None = None,
        chains: int = 4,
        seed: int = 0,
        thin: int = 1,
        digits: int = 6,
        keep_draws: bool = False,
        progress: Progress | None = None,
    ) -> "ChainReport[Chain]":
        """The posterior, the exact chain and a run, side by side. `chains=0` gives the exact results alone.

        >>> import symgrad as sg
        >>> model = sg.Regression([1, 1, 2, 3], [2, 0, 1, 4], prior_variance=1, noise_variance=1)
        >>> sg.Chain(model, step_size=0.05, batch_size=2).report(chains=0).summary
        "The chain's variance is 2.92 times the posterior's: the step size adds 0.667 and the batch adds 1.25."
        """
        plan, analysis = RunPlan.checked(steps, burn_in, chains, seed, thin), self._analysis
        precision.bits_for(digits)
        simulate.check(self._kernel, plan, keep_draws, progress)
        if analysis.obstacle:
            self._compiled(max(plan.chains, 1))  # refuses an update that cannot be run, even if no run was asked for
        if self._general is None:  # exact results come before a long run where they can, since they may be refused
            found = findings.of_linear_chain(self, plan, digits)
        run, notes = self._attempt(plan, keep_draws, progress)
        if self._general:
            with analysis.locked("The report"):
                found = of_any_posterior(self._general.operator, run, plan, digits)
        if plan.chains and not (self.is_exact and analysis.is_homogeneous):
            notes += remarks.on_run_without_limit(analysis, run)
        elif run and self._general:
            notes += remarks.on_length(analysis, plan)
        notes = [*found.notes, *notes, *self._kernel.target.notes]
        parts: dict[str, Any] = vars(found) | {"notes": tuple(dict.fromkeys(notes))}
        return ChainReport(**parts, chain=self, sampled=run, _exact=self.is_exact, _plan=plan)

    def _attempt(self, plan: RunPlan, keep_draws: bool, progress: Progress | None) -> tuple[Run | None, list[str]]:
        """The run, if there can be one, and why it failed if it did."""
        if not plan.chains or self._analysis.refuses_to_run:
            return None, []
        try:
            return self.sample(**vars(plan), keep_draws=keep_draws, progress=progress), []
        except simulate.Diverged as error:
            return None, [str(error)]

    @property
    def derivation(self) -> Derivation:
        """The steps to the posterior and to the chain's moments, checked on this data. It needs one coefficient."""
        if self._general is None and (size := len(self.start)) > 1:
            raise InputError(f"A derivation needs one coefficient, and the model has {size}. Choose one feature.")
        with self._analysis.locked("The derivation"):
            return derivation(self._general.operator) if self._general else formulas.on_data(self)
