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
from symgrad._sgmcmc.pickling import Pickled
from symgrad._sgmcmc.reports.number_formats import short
from symgrad._sgmcmc.reports.report import jsonable
from symgrad._sgmcmc.results import Direction, counted
from symgrad._sgmcmc.settings import shown
from symgrad._symbolic.steps import Grid, Prose, Section

_MOST_ROWS = 30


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
        approximation: True if the advice is for the model linearised at its mode.
        preconditioned: The same advice with each preconditioner that shortens a long run, the best first. Only the
            best has a `budget`.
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
            "budget": plan
            and {
                **{name: getattr(plan, name) for name in ("evaluations", "power", "steps", "burn_in", "mse", "exact")},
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
            "preconditioner": preconditioner and preconditioner.name,
            "step_size": self.step_size,
            "friction": None if friction is None else shown(friction),
            "burn_in": self.burn_in,
            "steps": self.steps,
        }

    def _block(self) -> Section:
        ratios = sorted(zip(self.chain.model.names, self.variance_ratio, strict=True), key=lambda pair: -pair[1].value)
        subject = (
            "the variance in every direction" if self.criterion == "direction" and ratios[1:] else "every variance"
        )
        blocks: list[Prose | Grid] = [
            Prose(
                "To keep {} within {} of the posterior's{}, use {}, and a burn-in of {}.{}",
                subject,
                f"{shown(100 * self.excess)}%",
                " (approximately)" * self.approximation,
                self.chain.kernel.description(),
                counted(self.burn_in, "step"),
                f" Run {self.steps:,} steps in all." if self.steps else "",
            ),
        ]
        if not self.preconditioned:  # otherwise this is not the chain to run
            blocks.append(Grid(("coefficient", "variance over the posterior's"), tuple(ratios[:_MOST_ROWS])))
            if ratios[_MOST_ROWS:]:
                blocks.append(Prose("{}", f"Those are the largest {_MOST_ROWS} of the {len(ratios):,} ratios."))
            if self.worst and ratios[1:]:
                words = "In the worst direction, {}, the ratio is {}."
                blocks.append(Prose(words, str(self.worst), short(self.worst.ratio)))
        blocks += [*(Prose("{}", note) for note in self.notes), *self._alternatives()]
        blocks += [line for advice in (*self.preconditioned, self) for line in advice._plan()]
        return Section(Prose("Advice"), tuple(blocks))

    def _alternatives(self) -> Iterator[Grid]:
        if self.preconditioned:
            rows = [advice._settings() for advice in (*self.preconditioned, self)]
            columns = [name for name in rows[0] if rows[0][name] is not None]
            cells = tuple(tuple(_cell(row[name]) for name in columns) for row in rows)
            yield Grid(tuple(name.replace("step_", "step ").replace("_", "-") for name in columns), cells)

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


def _cell(setting: object) -> object:
    return "none" if setting is None else f"{setting:,}" if isinstance(setting, int) else setting
