"""The public chain: a sampler with its settings, on a model."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import numpy as np
import sympy as sp
from flint import arb

from symgrad._balls import precision
from symgrad._balls.matrices import InsufficientPrecision
from symgrad._base import limits
from symgrad._base.errors import InputError, NoAnswer, Undefined, unknown
from symgrad._base.value import Value
from symgrad._render.derivation import Derivation
from symgrad._sgmcmc import formulas, samplers, simulate
from symgrad._sgmcmc.batching import BATCHINGS
from symgrad._sgmcmc.moments import fourth_moment, monomials, stationary
from symgrad._sgmcmc.moments.batches import Batches
from symgrad._sgmcmc.moments.recursion import MomentOperator, NotReal, Recursion
from symgrad._sgmcmc.regression import Regression
from symgrad._sgmcmc.report import ChainReport, make_report
from symgrad._sgmcmc.results import Moments, Run, RunAverage, counted, in_rows, moments_of
from symgrad._sgmcmc.runner import Runner
from symgrad._sgmcmc.samplers.affine import Form, NotAffine, affine_forms
from symgrad._sgmcmc.samplers.update import ETA, FRICTION
from symgrad._sgmcmc.settings import checked_friction, checked_start, positive, shown
from symgrad._sgmcmc.simulate import Progress, Schedule
from symgrad._sgmcmc.targets.linear import rational
from symgrad._symbolic import functions
from symgrad._symbolic.numbers import exact

_SEARCHED_STATE = 21
_NESTED_WIDTH = 130
_EXACT_VARIABLES = 6


class Chain:
    """A stochastic-gradient sampler on a model, with exact results and a real run.

    Args:
        sampler: "sgld" (the default), "sgld-cv", "sghmc", "leimkuhler-matthews" or "baoab".
        update: Your own step instead, such as "theta = theta - eta*grad(theta) + sqrt(2*eta)*z".
        step_size: η. SGLD's step is θ ← θ − η∇Û(θ) + √(2η)·Z.
        batch_size: All rows by default.
        batching: "without-replacement", "with-replacement" or "reshuffle", which is sampled only.
        friction: γ, for "sghmc" and "baoab".
        start: θ₀, as one number or one for each coefficient. Other state starts at 0.

    >>> import symgrad as sg
    >>> model = sg.Regression([1, 1, 2, 3], [2, 0, 1, 4], prior_variance=1, noise_variance=1)
    >>> print(sg.Chain(model, step_size=0.01, batch_size=2).stationary(digits=5).variance[0])
    0.076088
    """

    def __init__(
        self,
        model: Regression,
        *,
        step_size: object,
        batch_size: int | None = None,
        batching: str = "without-replacement",
        sampler: str | None = None,
        update: str | None = None,
        friction: object = None,
        start: object = 0,
    ) -> None:
        if not isinstance(model, Regression):
            raise InputError(f"A chain runs on a symgrad.Regression; got a {type(model).__name__}.")
        if not isinstance(batching, str) or batching not in BATCHINGS:
            raise unknown("batching", batching, BATCHINGS)
        size = model.rows if batch_size is None else limits.whole_number("The batch size", batch_size, 1, limits.ROWS)
        if size > model.rows and batching != "with-replacement":
            raise InputError(
                f"A batch of {size:,} cannot be drawn without replacement from {counted(model.rows, 'row')}. "
                "Use a smaller batch, or the batching 'with-replacement'."
            )
        self._model, self._eta = model, rational(positive(step_size, "The step size"))
        with precision.exclusive("Reading the update"):
            self._update = samplers.choose(sampler, update)
            self._settings: dict[str, Any] = {
                "step_size": exact(step_size),
                "batch_size": size,
                "batching": batching,
                "sampler": None if update is not None else self._update.name,
                "update": update,
                "friction": checked_friction(friction, self._update),
                "start": checked_start(start, len(model.names)),
            }
            self._step = _settled(self._update.composed(), {FRICTION: self.friction})

    model = property(lambda self: self._model, doc="The `Regression`.")
    step_size = property(lambda self: self._settings["step_size"], doc="η, as an exact rational.")
    batch_size = property(lambda self: self._settings["batch_size"], doc="b.")
    batching = property(lambda self: self._settings["batching"], doc="How batches are drawn.")
    sampler = property(lambda self: self._settings["sampler"], doc="The sampler's name; None for your own update.")
    update = property(lambda self: self._settings["update"], doc="The text of your own update, or None.")
    friction = property(lambda self: self._settings["friction"], doc="γ as an exact rational, or None.")
    start = property(lambda self: self._settings["start"], doc="θ₀, as a tuple of exact rationals.")

    def replace(self, **changes: Any) -> "Chain":
        """The same chain with some arguments changed. A new sampler or update drops the old one and its friction.

        >>> import symgrad as sg
        >>> sg.Chain(sg.Regression.simulate(), step_size=0.001).replace(batch_size=10)
        <Chain: SGLD with step size 0.001 and batches of 10 of 1,000 rows (without-replacement)>
        """
        settings = {"model": self.model, **self._settings}
        if strangers := [name for name in changes if name not in settings]:
            raise unknown("setting", strangers[0], settings)
        if any(changes.get(name, settings[name]) != settings[name] for name in ("sampler", "update")):
            settings |= {"sampler": None, "update": None, "friction": None}
        other = Chain(**settings | changes)
        if set(changes) <= {"step_size"} and "_recursion" in vars(self):
            other._recursion = self._recursion
        return other

    @property
    def is_exact(self) -> bool:
        """Whether there are exact results. If not, the chain can only be sampled, and each refusal says why."""
        with precision.exclusive("Analysing the update"):
            return not self._obstacle

    @property
    def is_stable(self) -> bool:
        """Whether θ's mean and covariance settle to finite limits."""
        with self._exactly("Testing stability"):
            return self._is_stable

    @property
    def has_fourth_moment(self) -> bool | None:
        """Whether θ's stationary fourth moment is finite. None where many coefficients leave that open."""
        with self._exactly("Testing the fourth moment"):
            return self._has_fourth_moment

    def stationary(self, *, digits: int = 15) -> Moments | None:
        """The limits of θ's mean and covariance, or None if the chain is unstable.

        For SGLD with one coefficient the variance is (2 + η·Vg) / (2Λ − η(Λ² + Vh)).

        >>> import symgrad as sg
        >>> model = sg.Regression([1, 1, 2, 3], [2, 0, 1, 4], prior_variance=1, noise_variance=1)
        >>> print(sg.Chain(model, step_size="1/16").stationary(digits=3).variance[0])
        0.125
        """
        precision.bits_for(digits)
        if not self.is_stable:
            return None
        return moments_of(self._limits(stationary.moments, digits), len(self.start))

    def variance_ratio(self, *, digits: int = 15) -> tuple[Value, ...]:
        """Each stationary variance over the posterior's. An unstable chain is refused.

        >>> import symgrad as sg
        >>> model = sg.Regression([1, 1, 2, 3], [2, 0, 1, 4], prior_variance=1, noise_variance=1)
        >>> print(sg.Chain(model, step_size="1/16").variance_ratio(digits=3)[0])
        2.00
        """
        return tuple(self._limits(stationary.variance_ratios, digits))

    def autocovariance(self, lag: int, *, digits: int = 15) -> tuple[tuple[Value, ...], ...]:
        """The stationary covariance of coefficient i after `lag` steps with coefficient j now, at [i][j].

        >>> import symgrad as sg
        >>> model = sg.Regression([1, 1, 2, 3], [2, 0, 1, 4], prior_variance=1, noise_variance=1)
        >>> print(sg.Chain(model, step_size="1/32").autocovariance(2, digits=4)[0][0])
        0.02083
        """
        steps = limits.whole_number("The lag", lag, 0, limits.STEPS)
        return in_rows(self._limits(partial(stationary.autocovariance, lag=steps), digits), len(self.start))

    def autocorrelation_time(self, *, digits: int = 15) -> tuple[Value | None, ...]:
        """1 + 2·Σ ρⱼ for each coefficient: the steps that one independent draw is worth. None without variance.

        >>> import symgrad as sg
        >>> model = sg.Regression([1, 1, 2, 3], [2, 0, 1, 4], prior_variance=1, noise_variance=1)
        >>> print(sg.Chain(model, step_size=0.01).autocorrelation_time(digits=3)[0])
        11.5
        """
        varying = [j for j, ratio in enumerate(self.variance_ratio(digits=1)) if ratio.value]
        times = self._limits(lambda step: np.array(stationary.autocorrelation_times(step))[varying].tolist(), digits)
        return tuple(times[varying.index(j)] if j in varying else None for j in range(len(self.start)))

    def max_step_size(self, *, digits: int = 15) -> Value | None:
        """The step size at which the variance becomes infinite: 2Λ/(Λ² + Vh) for SGLD with one coefficient.

        It is proven for updates of SGLD's form. For others it is the first such step size that a search finds,
        and None if there is none or the state has more than 21 numbers.

        >>> import symgrad as sg
        >>> model = sg.Regression([1, 1, 2, 3], [2, 0, 1, 4], prior_variance=1, noise_variance=1)
        >>> print(sg.Chain(model, step_size=1).max_step_size(digits=3))
        0.125
        """
        with self._exactly("The largest stable step") as recursion:
            too_large = not recursion.is_descent and len(self._step) * len(self.start) > _SEARCHED_STATE
            if too_large or not self._update.uses(ETA):
                return None
            return stationary.max_step_size(recursion, digits)

    def burn_in(self, *, tolerance: object = 0.1) -> int:
        """The steps after which the mean and the standard deviation stay within `tolerance` deviations of their limits.

        >>> import symgrad as sg
        >>> model = sg.Regression([1, 1, 2, 3], [2, 0, 1, 4], prior_variance=1, noise_variance=1)
        >>> sg.Chain(model, step_size=0.01, start=100).burn_in()
        48
        """
        allowed = rational(positive(tolerance, "The tolerance"))
        self._require_stable()
        with self._exactly("The burn-in") as recursion:
            return recursion.decide(self._eta, partial(stationary.burn_in, tolerance=allowed))

    def average(self, *, steps: int, burn_in: int | None = None, power: int = 2, digits: int = 15) -> RunAverage:
        """The exact expectation and mean squared error of the average of θₖ**power over burn_in < k ≤ steps.

        It needs one coefficient, and a power of 1 or 2. The burn-in is half the steps by default.

        >>> import symgrad as sg
        >>> model = sg.Regression([1, 1, 2, 3], [2, 0, 1, 4], prior_variance=1, noise_variance=1)
        >>> print(sg.Chain(model, step_size=0.01).average(steps=10**9, power=1, digits=3).mse)
        1.56e-9
        """
        plan, order = Schedule.checked(steps, burn_in), limits.whole_number("The power", power, 1, 2)
        self._require_scalar("The exact error of a finite run")
        with self._exactly("The error of the run's average") as recursion:
            over = lambda step: monomials.Average(step, order).over(plan.steps, plan.burn_in)  # noqa: E731
            return RunAverage(*recursion.values(self._eta, over, digits))

    def sample(
        self,
        *,
        steps: int = 10_000,
        burn_in: int | None = None,
        chains: int = 4,
        seed: int = 0,
        keep_draws: bool = True,
        progress: Progress | None = None,
    ) -> Run:
        """Runs the update in float64 on real batches. An unstable chain is refused.

        The burn-in is half the steps by default. `progress(done, steps)` is called as the run goes.

        >>> import symgrad as sg
        >>> sg.Chain(sg.Regression.simulate(), step_size=0.001, batch_size=100).sample(steps=1000).draws.shape
        (4, 500, 1)
        """
        plan = Schedule.checked(steps, burn_in, limits.whole_number("chains", chains, 1, limits.CHAINS), seed)
        plan.check_memory(len(self.start), keep_draws, self.model.rows * (self.batching == "reshuffle"))
        if progress is not None and not callable(progress):
            raise InputError(f"progress must be a function of (done, steps), such as print; got {progress!r}.")
        if self.is_exact:
            self._require_stable()
        light_tails = not self.is_exact or bool(self.has_fourth_moment)
        return simulate.run(self._compiled(), plan, keep_draws, light_tails, progress)

    def report(
        self,
        *,
        steps: int = 10_000,
        burn_in: int | None = None,
        chains: int = 4,
        seed: int = 0,
        digits: int = 6,
        keep_draws: bool = False,
        progress: Progress | None = None,
    ) -> ChainReport:
        """The posterior, the exact chain and a run, side by side. `chains=0` gives the exact results alone.

        >>> import symgrad as sg
        >>> model = sg.Regression([1, 1, 2, 3], [2, 0, 1, 4], prior_variance=1, noise_variance=1)
        >>> sg.Chain(model, step_size=0.05, batch_size=2).report(chains=0).summary
        "The chain's variance is 2.92 times the posterior's: the step size adds 0.667 and the batch adds 1.25."
        """
        return make_report(self, Schedule.checked(steps, burn_in, chains, seed), digits, keep_draws, progress)

    @property
    def derivation(self) -> Derivation:
        """The steps to the posterior and to the chain's moments, checked on this data. It needs one coefficient."""
        self._require_scalar("A derivation")
        with self._exactly("The derivation"):
            return formulas.on_data(self)

    def __repr__(self) -> str:
        return f"<Chain: {self._description()}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Chain, **self._settings), (self.model,)  # what it has worked out cannot be pickled

    def _description(self) -> str:
        friction = "" if self.friction is None else f", friction {shown(self.friction)}"
        return (
            f"{self._update.title} with step size {shown(self.step_size)}{friction} and batches of "
            f"{self.batch_size:,} of {counted(self.model.rows, 'row')} ({self.batching})"
        )

    # Python 3.11 locks a cached property, so one that waited for the precision lock could deadlock two threads.
    # These are only read once that lock is held.

    @cached_property
    def _is_stable(self) -> bool:
        return self._recursion.is_stable(self._eta)

    @cached_property
    def _has_fourth_moment(self) -> bool | None:
        return self._is_stable and fourth_moment.has_fourth_moment(self._recursion, self._eta)

    @cached_property
    def _forms(self) -> dict[sp.Symbol, Form] | NotAffine:
        try:
            return affine_forms(self._step)
        except NotAffine as reason:
            return reason

    @cached_property
    def _batches(self) -> Batches:
        return Batches(self.model._model, self.batch_size, self.batching == "with-replacement")

    @cached_property
    def _obstacle(self) -> str:
        """Why there are no exact results, if there are none."""
        if isinstance(self._forms, NotAffine):
            return f"The update {self._forms}"
        if self.batching == "reshuffle":
            return "Reshuffled batches depend on each other"
        if len(self._forms) > _EXACT_VARIABLES:
            return f"The update carries {len(self._forms)} variables, past the limit of {_EXACT_VARIABLES}"
        if (size := len(self._forms) * len(self.start)) > limits.EXACT_STATE:
            return f"The state has {size} numbers, past the limit of {limits.EXACT_STATE}"
        depth = max((len(word.replace("Z", "")) for form in self._forms.values() for word, _ in form), default=0)
        if depth > 1 and not self._batches.is_full and self.model._model.sums.width(2 * depth) > _NESTED_WIDTH:
            return f"The update nests {depth} gradients, which is too deep for {len(self.start)} coefficients"
        return ""

    @cached_property
    def _recursion(self) -> Recursion:
        if self._obstacle or isinstance(self._forms, NotAffine):
            raise NoAnswer(f"{self._obstacle}, so there are no exact results. Sample the chain instead.")
        return Recursion(self._forms, self._batches, [rational(x) for x in self.start])

    @cached_property
    def _runner(self) -> Runner:
        step = _settled(self._step, {ETA: self.step_size})
        is_affine, start = not isinstance(self._forms, NotAffine), [rational(x) for x in self.start]
        return simulate.prepare(step, is_affine, self.model._model, self.batch_size, self.batching, start)

    def _compiled(self) -> Runner:
        with self._locked("Compiling the update"):
            return self._runner

    @contextmanager
    def _exactly(self, work: str) -> Iterator[Recursion]:
        with self._locked(work):
            yield self._recursion

    @contextmanager
    def _locked(self, work: str) -> Iterator[None]:
        with precision.exclusive(work):
            try:
                yield
            except NotReal:
                raise InputError(
                    f"At the step size {shown(self.step_size)}, a coefficient of the update is not a real number, "
                    "like sqrt(-1) or 1/0. Change the step size or the update."
                ) from None
            except InsufficientPrecision:
                raise NoAnswer(f"{work} stayed open at every precision tried. Change the settings a little.") from None

    def _limits(self, compute: Callable[[MomentOperator], Sequence[arb]], digits: int) -> list[Value]:
        self._require_stable()
        with self._exactly("The stationary moments") as recursion:
            return recursion.values(self._eta, compute, digits)

    def _require_stable(self) -> None:
        if not self.is_stable:
            raise Undefined(self._instability(self.max_step_size(digits=6)))

    def _instability(self, edge: Value | None) -> str:
        suspect = "the update" if self.friction is None else "the friction"
        limit = f"Try a smaller step size, or check {suspect}" if edge is None else f"Use a step size below {edge}"
        return (
            f"The chain is unstable at the step size {shown(self.step_size)}: its mean and variance do not settle "
            f"to finite limits. {limit}."
        )

    def _require_scalar(self, what: str) -> None:
        if len(self.start) > 1:
            raise InputError(f"{what} needs one coefficient, and the model has {len(self.start)}. Choose one feature.")


def _settled(step: dict[sp.Symbol, sp.Expr], settings: dict[sp.Symbol, sp.Expr | None]) -> dict[sp.Symbol, sp.Expr]:
    given = {name: value for name, value in settings.items() if value is not None}
    return {variable: functions.substitute(value, given) for variable, value in step.items()}
