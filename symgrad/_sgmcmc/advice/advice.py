"""What `advise` gives, and how it prints."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass

import sympy as sp

from symgrad._base.value import Value
from symgrad._render.shown import Shown
from symgrad._sgmcmc.advice.budget import BudgetPlan
from symgrad._sgmcmc.chain import Chain
from symgrad._sgmcmc.kernels.update import gradient_calls
from symgrad._sgmcmc.pickling import Pickled
from symgrad._sgmcmc.reports.number_formats import short
from symgrad._sgmcmc.reports.report import jsonable
from symgrad._sgmcmc.results import Direction, counted
from symgrad._sgmcmc.settings import shown
from symgrad._symbolic.steps import Grid, Prose, Section

_MOST_ROWS = 30
_PLAN_FIELDS = ("evaluations", "power", "steps", "burn_in", "mse", "exact", "sampled")
_IMPRACTICAL, _UNCHECKABLE = 10**9, 10**6  # steps: too many to run, and too many for a trial of many chains


@dataclass(frozen=True, eq=False, repr=False)
class Advice(Pickled, Shown):
    """What `advise` gives.

    Attributes:
        step_size: The largest step size that keeps the variance within `excess`, rounded down.
        burn_in: The steps that the start needs at that step size.
        variance_ratio: Each stationary variance over the posterior's, at that step size.
        chain: The chain with that step size, and with the friction if the advice chose it.
        budget: The best run for the budget, if one was given.
        steps: A length for the run: the burn-in, and then 200 autocorrelation times.
        worst: The direction with the largest ratio of the variances, with its `ratio` and `weights`.
        criterion: "direction" if the excess holds in every direction, or "coefficient" if for each coefficient.
        approximation: True if `variance_ratio` and `worst` are those of the model linearised at its mode.
        preconditioned: The same advice with each preconditioner that shortens a long run, the best first. Only the
            best has a `budget`.
        control_variate: The same advice for "sgld-cv", if that shortens a long run.
        verified: What the advice was held against: the "exact" results of a linear model, the chain's true "law", or
            a "reference" for the real posterior beside a trial of the chain. None promises nothing: the run is too
            long to check, or the advice was stored before advice was checked.
    """

    excess: sp.Rational
    step_size: Value
    burn_in: int
    variance_ratio: tuple[Value, ...]
    chain: Chain
    budget: BudgetPlan | None
    notes: tuple[str, ...]
    steps: int | None = None
    worst: Direction | None = None
    criterion: str = "coefficient"
    approximation: bool = False
    preconditioned: tuple["Advice", ...] = ()
    control_variate: "Advice | None" = None
    verified: str | None = None

    @property
    def alternatives(self) -> tuple["Advice", ...]:
        """The advice for other chains than the one that was asked for."""
        return (*self.preconditioned, *filter(None, [self.control_variate]))

    @property
    def cost(self) -> int:
        """The batch gradients that the run takes. With a control variate, each step takes two."""
        with self.chain.analysis.locked("Analysing the update"):
            return (self.steps or 0) * max(1, len(gradient_calls(self.chain.kernel.step.values())))

    @property
    def best(self) -> "Advice":
        """The advice to follow: of this one and its alternatives, the cheapest that is verified."""
        return min((self, *self.alternatives), key=lambda each: (each.verified is None, each.cost))

    @property
    def worst_ratio(self) -> Value | None:
        return self.worst.ratio if self.worst else None

    def json(self) -> str:
        """The advice as JSON. In the budget's map, null marks an unstable chain."""
        plan, names = self.budget, self.chain.model.names
        content = {
            "coefficients": names,
            "excess": shown(self.excess),
            "criterion": self.criterion,
            "approximation": self.approximation,
            "batch_size": self.chain.batch_size,
            **self._settings(),
            "variance_ratio": self.variance_ratio,
            "worst_ratio": self.worst_ratio,
            "worst_direction": self.worst and [self.worst.weights[name] for name in names],
            "preconditioned": [other._settings() for other in self.preconditioned],
            "control_variate": self.control_variate and self.control_variate._settings(),
            "best": self.best._settings(),
            "budget": plan
            and {
                **{name: getattr(plan, name) for name in _PLAN_FIELDS},
                "step_size": shown(plan.chain.step_size),
                "batch_size": plan.chain.batch_size,
                "map": {
                    "step_sizes": plan.step_sizes,
                    "batch_sizes": plan.batch_sizes,
                    "mse": [[x if math.isfinite(x) else None for x in row] for row in plan.errors.tolist()],
                },
            },
            "notes": self.notes,
        }
        return json.dumps(content, default=jsonable, indent=2)

    def _settings(self) -> dict[str, object]:
        preconditioner, friction = self.chain.kernel.preconditioner, self.chain.friction
        return {
            "sampler": self.chain.sampler,
            "preconditioner": preconditioner and preconditioner.name,
            "step_size": self.step_size,
            "friction": None if friction is None else shown(friction),
            "burn_in": self.burn_in,
            "steps": self.steps,
            "verified": self.verified,
        }

    def _block(self) -> Section:
        best = self.best
        blocks = [best._promise(), *best._ratios()]
        blocks += [Prose("{}", note) for note in best.notes]
        if self.alternatives:
            blocks += self._comparison()
        blocks += best._plan()
        return Section(Prose("Advice"), tuple(blocks))

    def _promise(self) -> Prose:
        settings = f"{self.chain.kernel.description()}, and a burn-in of {counted(self.burn_in, 'step')}."
        settings += f" Run {self.steps:,} steps in all." if self.steps else ""
        if self.approximation and not self.verified:
            words = "This was not held against the real posterior, and promises nothing. The linearised chain is {}"
            return Prose(words, settings)
        is_joint = self.criterion == "direction" and len(self.variance_ratio) > 1
        return Prose(
            "To keep {} within {} of the posterior's, use {}{}",
            "the variance in every direction" if is_joint else "every variance",
            f"{shown(100 * self.excess)}%",
            settings,
            " A run that long is impractical." * ((self.steps or 0) > _IMPRACTICAL),
        )

    def _ratios(self) -> Iterator[Prose | Grid]:
        ratios = sorted(zip(self.chain.model.names, self.variance_ratio, strict=True), key=lambda pair: -pair[1].value)
        kind = "linearised " * self.approximation
        heading = "linearised ratio, an approximation" if kind else "variance over the posterior's"
        yield Grid(("coefficient", heading), tuple(ratios[:_MOST_ROWS]))
        if ratios[_MOST_ROWS:]:
            yield Prose("{}", f"Those are the largest {_MOST_ROWS} of the {len(ratios):,} ratios.")
        if self.worst and ratios[1:]:
            yield Prose(
                "In the worst direction, {}, the {}ratio is {}.", str(self.worst), kind, short(self.worst.ratio)
            )

    def _comparison(self) -> Iterator[Prose | Grid]:
        best = self.best
        rows = [each._settings() for each in sorted((self, *self.alternatives), key=lambda a: (a is not best, a.cost))]
        columns = [name for name in rows[0] if any(row[name] is not None for row in rows)]
        cells = tuple(tuple(_cell(row[name]) for name in columns) for row in rows)
        yield Grid(tuple(name.replace("step_", "step ").replace("_", "-") for name in columns), cells)
        if best.verified and best is not self:
            if (self.steps or 0) > (_IMPRACTICAL if self.verified else _UNCHECKABLE):
                yield Prose("The chain as you asked for it is impractical, and nothing is promised for it.")
            elif not self.verified:
                yield Prose("The chain as you asked for it could not be checked, and nothing is promised for it.")

    def _plan(self) -> Iterator[Prose]:
        if plan := self.budget:
            error = "exact mean squared error is" if plan.exact else "mean squared error is approximately"
            yield Prose(
                "For {}, the least error found in the average of {} is with {}: take {} and drop the first "
                "{}. Its {} {}{}.",
                counted(plan.evaluations, "gradient evaluation"),
                "θ²" if plan.power == 2 else "θ",
                plan.chain.kernel.description(),
                counted(plan.steps, "step"),
                f"{plan.burn_in:,}",
                error,
                plan.mse,
                " times the posterior's variance, on average over the coefficients" * (len(self.chain.start) > 1),
            )
            if plan.sampled:
                yield Prose("That error is sampled, from runs of the real chain from its start.")
            elif not plan.chain.kernel.target.is_gaussian:
                yield Prose("That plan is for the linearised model, and was not held against the real posterior.")


def _cell(setting: object) -> object:
    return "none" if setting is None else f"{setting:,}" if isinstance(setting, int) else setting
