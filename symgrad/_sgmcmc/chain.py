"""The public chain: a sampler with its settings, on a model."""

from contextlib import suppress
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import sympy as sp

from symgrad._balls import precision
from symgrad._base import limits
from symgrad._base.errors import InputError, unknown
from symgrad._base.value import Value
from symgrad._render.derivation import Derivation
from symgrad._sgmcmc.kernels import samplers
from symgrad._sgmcmc.kernels.batching import Batching
from symgrad._sgmcmc.kernels.kernel import Kernel, checked_friction
from symgrad._sgmcmc.kernels.preconditioners import Preconditioner
from symgrad._sgmcmc.kernels.schedules import Schedule
from symgrad._sgmcmc.laws import questions
from symgrad._sgmcmc.laws.analysis import Analysis
from symgrad._sgmcmc.laws.leading_order import with_formula
from symgrad._sgmcmc.laws.markov.law import StationaryLaw
from symgrad._sgmcmc.models.base import BaseModel
from symgrad._sgmcmc.pickling import Pickled
from symgrad._sgmcmc.refusals import BeyondSolver
from symgrad._sgmcmc.reports import findings, formulas, posterior_derivation
from symgrad._sgmcmc.reports.report import ChainReport
from symgrad._sgmcmc.results import MOST_CHAINS, Direction, LeadingOrder, Matrix, Moments, Run, RunAverage, RunPlan
from symgrad._sgmcmc.runs import simulate
from symgrad._sgmcmc.runs.runner import Runner
from symgrad._sgmcmc.runs.simulate import Progress
from symgrad._sgmcmc.settings import checked_start, position_of, positive
from symgrad._sgmcmc.symbols import COUNT
from symgrad._symbolic import functions


class Chain(Pickled):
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

    def __init__(
        self,
        model: BaseModel,
        *,
        step_size: object,
        batch_size: int | None = None,
        batching: str = "without-replacement",
        sampler: str | None = None,
        update: str | None = None,
        friction: object = None,
        start: object = 0,
        preconditioner: object = None,
        temperature: object = 1,
    ) -> None:
        if not isinstance(model, BaseModel):
            raise InputError(f"A chain runs on a model, such as a symgrad.Regression; got a {type(model).__name__}.")
        target, self._model, self._text = model.sampling_target, model, update
        with precision.exclusive("Reading the update"):
            self._use(
                Kernel(
                    target,
                    Batching.checked(batching, target.rows, batch_size),
                    Schedule.checked(step_size),
                    chosen := samplers.choose(sampler, update),
                    checked_start(start, target.size),
                    checked_friction(friction, chosen),
                    positive(temperature, "The temperature"),
                    Preconditioner.checked(preconditioner, target.size),
                )
            )

    def _use(self, kernel: Kernel) -> None:
        self.analysis = Analysis(kernel)  # for the package's own use, like `kernel`
        self._runner: Runner | None = None

    model = property(lambda self: self._model, doc="The model.")
    batch_size = property(lambda self: self.kernel.batching.size or None, doc="b, or None if there is no data.")
    batching = property(lambda self: self.kernel.batching.name, doc="How batches are drawn.")
    update = property(lambda self: self._text, doc="The text of your own update, or None.")
    friction = property(lambda self: self.kernel.friction, doc="γ as an exact rational, or None.")
    start = property(lambda self: self.kernel.start, doc="θ₀, as a tuple of exact rationals.")
    temperature = property(lambda self: self.kernel.temperature, doc="T, as an exact rational.")

    @property
    def kernel(self) -> Kernel:
        """For the package's own use: the checked parts that the chain is made of."""
        return self.analysis.kernel

    @property
    def step_size(self) -> sp.Expr:
        """η, as an exact rational. For a schedule, its formula in t."""
        return functions.plain(self.kernel.schedule.formula, {COUNT: sp.Symbol("t")})

    @property
    def sampler(self) -> str | None:
        """The sampler's name; None for your own update."""
        return self.kernel.update.name if self._text is None else None

    @property
    def preconditioner(self) -> str | np.ndarray | None:
        """None, "diagonal", "full", or the matrix that was given."""
        return self.kernel.preconditioner.setting if self.kernel.preconditioner else None

    def _arguments(self) -> dict[str, Any]:
        names = ("model", "batch_size", "batching", "sampler", "update", "friction", "start", "temperature")
        schedule, preconditioner = self.kernel.schedule, self.kernel.preconditioner
        return {name: getattr(self, name) for name in names} | {
            "step_size": schedule.constant or schedule.text,
            "preconditioner": preconditioner and preconditioner.argument,
        }

    def replace(self, **changes: Any) -> Self:
        """The same chain with some arguments changed. A new sampler or update drops the old one and its friction.

        >>> import symgrad as sg
        >>> sg.Chain(sg.Regression.simulate(), step_size=0.001).replace(batch_size=10)
        <Chain: SGLD with step size 0.001 and batches of 10 of 1,000 rows (without-replacement)>
        """
        if set(changes) == {"step_size"}:  # what does not depend on it is shared
            with precision.exclusive("Reading the step size"):
                return self.with_kernel(self.kernel.changed(schedule=Schedule.checked(changes["step_size"])))
        settings: dict[str, Any] = self._arguments() | {"preconditioner": self.kernel.preconditioner}
        if strangers := [name for name in changes if name not in settings]:
            raise unknown("setting", strangers[0], settings)
        if any(changes.get(name, settings[name]) != settings[name] for name in ("sampler", "update")):
            settings |= {"sampler": None, "update": None, "friction": None}
        return type(self)(**settings | changes)

    def with_kernel(self, kernel: Kernel) -> Self:
        """For the package's own use: a chain on the same model that is made of other parts."""
        other = object.__new__(type(self))
        other._model, other._text = self._model, self._text
        other._use(kernel)
        return other

    @property
    def is_exact(self) -> bool:
        """Whether there are exact results. If not, the chain can only be sampled, and each refusal says why."""
        return not self.analysis.obstacle

    @property
    def is_stable(self) -> bool | None:
        """Whether θ's mean and covariance settle to finite limits. Only outside the linear model can that be open."""
        return self.analysis.ask(questions.IsStable())

    @property
    def has_fourth_moment(self) -> bool | None:
        """Whether θ's stationary fourth moment is finite, or None if that is open. See `fourth_moment_proven`."""
        return self.analysis.ask(questions.HasFourthMoment()).finite

    @property
    def fourth_moment_proven(self) -> bool:
        """Whether `has_fourth_moment` is proven. If not, a True rests on simulated batches."""
        return self.analysis.ask(questions.HasFourthMoment()).proven

    def stationary(self, *, digits: int = 15) -> Moments | None:
        """The limits of θ's mean and covariance, or None if the chain is unstable.

        For SGLD with one coefficient the variance is (2 + η·Vg) / (2Λ − η(Λ² + Vh)).

        >>> import symgrad as sg
        >>> model = sg.Regression([1, 1, 2, 3], [2, 0, 1, 4], prior_variance=1, noise_variance=1)
        >>> print(sg.Chain(model, step_size="1/16").stationary(digits=3).variance[0])
        0.125
        """
        return self.analysis.ask(questions.Stationary(digits))

    def variance_ratio(self, *, digits: int = 15) -> tuple[Value, ...]:
        """Each stationary variance over the posterior's. An unstable chain is refused.

        >>> import symgrad as sg
        >>> model = sg.Regression([1, 1, 2, 3], [2, 0, 1, 4], prior_variance=1, noise_variance=1)
        >>> print(sg.Chain(model, step_size="1/16").variance_ratio(digits=3)[0])
        2.00
        """
        return self.analysis.ask(questions.VarianceRatios(digits))

    def worst_direction(self, *, digits: int = 15) -> Direction:
        """The combination c·θ with the largest ratio cᵀΣc / cᵀΛ⁻¹c of the chain's variance to the posterior's.

        >>> import symgrad as sg
        >>> model = sg.Regression({"u": [1, 2, 3], "v": [1, 2, 3]}, [1, 0, 2], prior_variance=1, noise_variance=1)
        >>> worst = sg.Chain(model, step_size="1/29").worst_direction(digits=3)
        >>> print(worst.ratio, round(worst.weights["u"] / worst.weights["v"], 9))
        2.00 1.0
        """
        return self.analysis.ask(questions.WorstDirection(digits))

    def worst_ratio(self, *, digits: int = 15) -> Value:
        """The largest, over all directions, of the chain's stationary variance over the posterior's.

        >>> import symgrad as sg
        >>> model = sg.Regression([1, 1, 2, 3], [2, 0, 1, 4], prior_variance=1, noise_variance=1)
        >>> print(sg.Chain(model, step_size="1/16").worst_ratio(digits=3))
        2.00
        """
        return self.worst_direction(digits=digits).ratio

    def autocovariance(self, lag: int, *, digits: int = 15) -> Matrix:
        """The stationary covariance of coefficient i after `lag` steps with coefficient j now, at [i][j].

        >>> import symgrad as sg
        >>> model = sg.Regression([1, 1, 2, 3], [2, 0, 1, 4], prior_variance=1, noise_variance=1)
        >>> print(sg.Chain(model, step_size="1/32").autocovariance(2, digits=4)[0][0])
        0.02083
        """
        return self.analysis.ask(questions.Autocovariance(digits, limits.whole_number("The lag", lag, 0, limits.STEPS)))

    def autocorrelation_time(self, *, digits: int = 15) -> tuple[Value | None, ...]:
        """1 + 2·Σ ρⱼ for each coefficient: the steps that one independent draw is worth. None without variance.

        >>> import symgrad as sg
        >>> model = sg.Regression([1, 1, 2, 3], [2, 0, 1, 4], prior_variance=1, noise_variance=1)
        >>> print(sg.Chain(model, step_size=0.01).autocorrelation_time(digits=3)[0])
        11.5
        """
        return self.analysis.ask(questions.AutocorrelationTimes(digits))

    def max_step_size(self, *, digits: int = 15) -> Value | None:
        """The step size at which the variance becomes infinite: 2Λ/(Λ² + Vh) for SGLD with one coefficient.

        Updates of SGLD's form on fresh batches have only one such step size. For others it is the first that a search
        finds, with `proven` False, and None if there is none.

        >>> import symgrad as sg
        >>> model = sg.Regression([1, 1, 2, 3], [2, 0, 1, 4], prior_variance=1, noise_variance=1)
        >>> print(sg.Chain(model, step_size=1).max_step_size(digits=3))
        0.125
        """
        return self.analysis.ask(questions.MaxStepSize(digits))

    def burn_in(self, *, tolerance: object = 0.1) -> int:
        """The steps after which the mean and the standard deviation stay within `tolerance` deviations of their limits.

        >>> import symgrad as sg
        >>> model = sg.Regression([1, 1, 2, 3], [2, 0, 1, 4], prior_variance=1, noise_variance=1)
        >>> sg.Chain(model, step_size=0.01, start=100).burn_in()
        48
        """
        return self.analysis.ask(questions.BurnIn(positive(tolerance, "The tolerance")))

    def final(self, *, steps: int, digits: int = 15) -> Moments:
        """The mean and covariance of θ after the last step, from `start`. It needs no stationary law.

        >>> import symgrad as sg
        >>> model = sg.Regression([1, 1, 2, 3], [2, 0, 1, 4], prior_variance=1, noise_variance=1)
        >>> law = sg.Chain(model, step_size="0.05/t").final(steps=1, digits=3)
        >>> print(law.mean[0], law.variance[0])
        0.800 0.100
        """
        length = limits.whole_number("The number of steps", steps, 1, limits.STEPS)
        return self.analysis.ask(questions.Final(digits, length))

    def average(
        self,
        *,
        steps: int,
        burn_in: int | None = None,
        power: int = 2,
        coefficient: int | str | None = None,
        digits: int = 15,
    ) -> RunAverage:
        """The exact expectation and mean squared error of the average of θₖ**power over burn_in < k ≤ steps.

        The power is 1 or 2, and the burn-in is half the steps by default. If there are several coefficients, choose
        one by its name or position.

        >>> import symgrad as sg
        >>> model = sg.Regression([1, 1, 2, 3], [2, 0, 1, 4], prior_variance=1, noise_variance=1)
        >>> print(sg.Chain(model, step_size=0.01).average(steps=10**9, power=1, digits=3).mse)
        1.56e-9
        """
        plan, order = RunPlan.checked(steps, burn_in), limits.whole_number("The power", power, 1, 2)
        if coefficient is None and len(self.start) > 1:
            raise InputError(
                f"The exact error of a finite run needs one coefficient, and the model has {len(self.start)}. "
                "Choose one with coefficient=."
            )
        position = position_of(coefficient or 0, self.model.names)
        return self.analysis.ask(questions.AverageError(digits, plan, order, position))

    def sample(
        self,
        *,
        steps: int = 10_000,
        burn_in: int | None = None,
        chains: int = 4,
        seed: int = 0,
        thin: int = 1,
        keep_draws: bool = True,
        progress: Progress | None = None,
    ) -> Run:
        """Runs the update in float64 on real batches. An unstable chain is refused.

        The burn-in is half the steps by default, and after it every `thin`-th draw is kept.
        `progress(done, steps)` is called as the run goes.

        >>> import symgrad as sg
        >>> sg.Chain(sg.Regression.simulate(), step_size=0.001, batch_size=100).sample(steps=1000).draws.shape
        (4, 500, 1)
        """
        plan = RunPlan.checked(steps, burn_in, limits.whole_number("chains", chains, 1, MOST_CHAINS), seed, thin)
        simulate.check(self.kernel, plan, keep_draws, progress)
        light_tails = True  # assumed where nothing can tell
        with suppress(BeyondSolver):
            self.analysis.require_stable()
            finite = self.has_fourth_moment
            light_tails = self.analysis.is_on_grid if finite is None else finite
        return simulate.run(self._compiled(plan.chains), plan, keep_draws, light_tails, progress)

    def _compiled(self, chains: int) -> Runner:
        with self.analysis.locked("Compiling the update"):
            if self._runner is None or self._runner.chains != chains:
                self._runner = Runner(self.kernel, chains)
            return self._runner

    def metastable(self, *, digits: int = 15) -> Moments | None:
        """For a transient chain, the moments of the law that it holds until it escapes. None for any other.

        >>> import symgrad as sg
        >>> print(sg.Chain(sg.Regression.simulate(), step_size=0.001).metastable())
        None
        """
        return self.analysis.ask(questions.Metastable(digits))

    def first_order(self, *, digits: int = 15) -> Moments:
        """The derivatives in η, at 0, of the chain's mean and covariance, on a posterior that is not Gaussian.

        >>> import symgrad as sg
        >>> chain = sg.Chain(sg.Model(log_prior="-theta**2/8 + theta - softplus(3*theta)"), step_size=0.2)
        >>> print(chain.first_order(digits=4).variance[0])
        0.6553
        """
        return self.analysis.ask(questions.FirstOrder(digits))

    def leading_order(self, *, digits: int = 15) -> LeadingOrder | None:
        """The power of η at which the stationary mean or covariance first differs from the posterior's, and by what.

        None if the chain does not tend to the posterior as η tends to 0, or has no bias up to η⁴.

        >>> import symgrad as sg
        >>> model = sg.Model(log_prior="-theta**2/2 - 2*softplus(theta)")
        >>> bias = sg.Chain(model, sampler="baoab", friction=1, step_size=0.1).leading_order(digits=4)
        >>> print(bias.order, bias.variance[0])
        2 -0.0001629
        """
        found = self.analysis.ask(questions.OrderOfBias(digits))
        with self.analysis.locked("The formula for the bias"):
            return with_formula(self.kernel, found)

    @cached_property
    def law(self) -> StationaryLaw:
        """The whole stationary law, with its density, for SGLD with one or two parameters."""
        return self.analysis.ask(questions.WholeLaw())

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
        plan, analysis = RunPlan.checked(steps, burn_in, chains, seed, thin), self.analysis
        precision.bits_for(digits)
        simulate.check(self.kernel, plan, keep_draws, progress)
        if analysis.obstacle:
            self._compiled(max(plan.chains, 1))  # refuses an update that cannot be run, even if no run was asked for
        sample = partial(self._attempt, plan, keep_draws, progress)
        found, run = findings.with_run(self.model, analysis, plan, digits, sample, progress)
        return ChainReport(**vars(found), chain=self, sampled=run, _exact=self.is_exact, _plan=plan)

    def _attempt(self, plan: RunPlan, keep_draws: bool, progress: Progress | None) -> tuple[Run | None, list[str]]:
        """The run, if there can be one, and why it failed if it did."""
        if not plan.chains or self.analysis.refuses_to_run:
            return None, []
        try:
            return self.sample(**vars(plan), keep_draws=keep_draws, progress=progress), []
        except simulate.Diverged as error:
            return None, [str(error)]

    @property
    def derivation(self) -> Derivation:
        """The steps to the posterior and to the chain's moments, checked on this data. It needs one coefficient."""
        is_gaussian, size = self.kernel.target.is_gaussian, len(self.start)
        if is_gaussian and size > 1:
            raise InputError(f"A derivation needs one coefficient, and the model has {size}. Choose one feature.")
        with self.analysis.locked("The derivation"):
            if is_gaussian:
                return formulas.on_data(self.analysis)
            return posterior_derivation.derivation(self.analysis.ask(questions.MarkovOperator()))

    def __repr__(self) -> str:
        return f"<Chain: {self.kernel.description()}>"
