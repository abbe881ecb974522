"""The public chain: a sampler with its settings, on a model."""

from symgrad._balls import precision
from symgrad._base.errors import InputError
from symgrad._render.derivation import Derivation
from symgrad._sgmcmc import simulate
from symgrad._sgmcmc.base_chain import BaseChain
from symgrad._sgmcmc.reports import findings, formulas, remarks
from symgrad._sgmcmc.reports.report import ChainReport
from symgrad._sgmcmc.results import Findings, Run, RunPlan
from symgrad._sgmcmc.simulate import Progress
from symgrad._sgmcmc.targets.linear import LinearTarget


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
        # Exact results come before a long run where they can, since they may be refused.
        is_linear = isinstance(self._kernel.target, LinearTarget)
        found = findings.of_linear_chain(self, plan, digits) if is_linear else None
        run, notes = self._attempt(plan, keep_draws, progress)
        if found is None:
            found = analysis.ask("The report", lambda solver: solver.findings(run, plan, digits)) or Findings()
        elif plan.chains and not (self.is_exact and analysis.is_homogeneous):
            notes += remarks.on_run_without_limit(analysis, run)
        return ChainReport.of(self, found, run, plan, notes)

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
        if (own := self._analysis.ask("The derivation", lambda solver: solver.derivation())) is not None:
            return own
        if (size := len(self.start)) > 1:
            raise InputError(f"A derivation needs one coefficient, and the model has {size}. Choose one feature.")
        with self._analysis.locked("The derivation"):
            return formulas.on_data(self)
