"""The posterior, the exact chain and a run, side by side, with what they mean."""

import json
from dataclasses import dataclass, fields, is_dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from symgrad._balls import compiled, precision
from symgrad._base.value import Value
from symgrad._render import csv_text
from symgrad._render.shown import Shown
from symgrad._sgmcmc import remarks, simulate
from symgrad._sgmcmc.moments import stationary
from symgrad._sgmcmc.results import Moments, Run, RunAverage, counted, decimal
from symgrad._sgmcmc.simulate import Progress, Schedule
from symgrad._sgmcmc.targets.linear import symbolic
from symgrad._symbolic.steps import Grid, Prose, Section

if TYPE_CHECKING:
    from symgrad._sgmcmc.chain import Chain

_ESTIMATES = ("mean", "variance", "second_moment")
_LABELS = ("mean", "variance", "E[θ²]")


@dataclass(frozen=True, eq=False, repr=False)
class ChainReport(Shown):
    """What `Chain.report` gives. It prints as a table, in a terminal and in a notebook.

    Attributes:
        stationary: None if the chain is unstable or has no exact results, like `autocorrelation_time`.
        mean: The exact error of one chain's average of θ over the run. None for several coefficients.
        second_moment: The same for its average of θ².
        sampled: None if nothing was sampled.
        summary: What the numbers mean, in a sentence.
        notes: What to beware of.
    """

    chain: "Chain"
    posterior: Moments
    stationary: Moments | None
    max_step_size: Value | None
    autocorrelation_time: tuple[Value | None, ...] | None
    mean: RunAverage | None
    second_moment: RunAverage | None
    sampled: Run | None
    summary: str
    notes: tuple[str, ...]
    _schedule: Schedule
    _squares: tuple[list[Value], list[Value] | None]

    def json(self) -> str:
        """The report as JSON. Exact numbers are decimal strings, and vectors are lists even for one coefficient."""
        chain, run = self.chain, self.sampled
        names = [f"{name}{suffix}" for name in _ESTIMATES for suffix in ("", "_stderr")]
        averages = {
            name: average and {part.name: [getattr(average, part.name)] for part in fields(average)}
            for name, average in (("mean", self.mean), ("second_moment", self.second_moment))
        }
        content = {
            "coefficients": chain.model.names,
            "rows": chain.model.rows,
            "steps": self._schedule.steps,
            "burn_in": self._schedule.burn_in,
            "exact": chain.is_exact,
            "stable": chain.is_stable if chain.is_exact else None,
            "fourth_moment_finite": chain.has_fourth_moment if chain.is_exact else None,
            "posterior": self.posterior,
            "stationary": self.stationary,
            "max_step_size": self.max_step_size,
            "max_step_size_proven": self.max_step_size and self.max_step_size.proven,
            "autocorrelation_time": self.autocorrelation_time,
            **averages,
            "sampled": run and {name: getattr(run, name) for name in (*names, "chains", "seed")},
            "summary": self.summary,
            "notes": self.notes,
        }
        return json.dumps(content, default=jsonable, indent=2, allow_nan=False)

    def csv(self) -> str:
        """The main table as CSV. No cell can act as a spreadsheet formula."""
        header = ("coefficient", "quantity", "posterior", "exact chain", "sampled", "standard error")
        rows = [tuple("" if x is None else decimal(x) if _is_zero(x) else x for x in row) for row in self._rows()]
        return csv_text(Grid(header, tuple(rows)))

    def _rows(self) -> list[tuple[Any, ...]]:
        limit, squares = self.stationary, self._squares
        exact: list[tuple[Any, Any]] = [
            (self.posterior.mean, limit and limit.mean),
            (self.posterior.variance, limit and limit.variance),
            squares,
        ]
        rows = []
        for j, name in enumerate(self.chain.model.names):
            for label, field, (truth, settled) in zip(_LABELS, _ESTIMATES, exact, strict=True):
                drawn = [getattr(self.sampled, field + suffix, None) for suffix in ("", "_stderr")]
                cells = [None if x is None else float(x[j]) for x in drawn]
                rows.append((name, label, truth[j], settled[j] if settled else None, *cells))
        return rows

    def _block(self) -> Section:
        absent = "unstable" if self.chain.is_exact else "unknown"
        several, plan = len(self.posterior.mean) > 1, self._schedule
        rows = tuple(
            (*[name] * several, label, truth, settled or absent, _estimate(value, error))
            for name, label, truth, settled, value, error in self._rows()
        )
        blocks: list[Any] = [
            Prose("The chain is {}.", self.chain._description()),
            Grid((*["coefficient"] * several, "quantity", "posterior", "exact chain", "sampled"), rows),
            Prose("{}", self.summary),
        ]
        if edge := self.max_step_size:
            blocks.append(Prose("Largest stable step size: {}{}.", edge, "" if edge.proven else f" ({edge.note})"))
        if times := self.autocorrelation_time:
            named = zip(self.chain.model.names, times, strict=True)
            parts: list[object] = [Prose("{}{}", time or "none", f" ({name})" * several) for name, time in named]
            blocks.append(Prose("Autocorrelation time, in steps: {}.", Prose.join(", ", parts)))
        if self.mean and self.second_moment:
            header = (
                f"average over steps {plan.burn_in + 1:,} to {plan.steps:,}",
                "posterior",
                "expected",
                "exact mse",
            )
            averages = (("θ", self.mean), ("θ²", self.second_moment))
            blocks.append(Grid(header, tuple((name, a.posterior, a.expected, a.mse) for name, a in averages)))
        if self.sampled:
            chains = f"{counted(plan.chains, 'chain')} of {counted(plan.steps, 'step')}"
            blocks.append(
                Prose("{}", f"Sampled: {chains}, less a burn-in of {plan.burn_in:,}; ± is one standard error.")
            )
        return Section(Prose("Posterior, exact chain and run"), (*blocks, *(Prose("{}", note) for note in self.notes)))


def jsonable(item: object) -> object:
    """For `json.dumps`: what to write for an object that it does not know."""
    if isinstance(item, Value):
        return decimal(item)
    if isinstance(item, np.ndarray):
        return item.tolist()
    if is_dataclass(item):
        return {part.name: getattr(item, part.name) for part in fields(item)}
    raise TypeError(f"{type(item).__name__} has no JSON form")


def _is_zero(cell: object) -> bool:
    return isinstance(cell, Value) and not cell.value


def _estimate(value: float | None, error: float | None) -> str:
    if value is None:
        return "not run"
    if not error or not value:
        return f"{value:.6g}" + " (no standard error)" * (error is None)
    digits = int(np.clip(np.floor(np.log10(abs(value))) - np.floor(np.log10(error)) + 2, 1, 15))
    return f"{value:#.{digits}g} ± {error:#.2g}".replace(". ", " ").replace(".e", "e").rstrip(".")


def make_report(
    chain: "Chain", plan: Schedule, digits: int, keep_draws: bool, progress: Progress | None
) -> ChainReport:
    model, d = chain.model._model, len(chain.start)
    posterior = chain.model.posterior(digits=digits)
    plan.check_memory(d, keep_draws, model.rows * (chain.batching == "reshuffle"))
    with precision.exclusive("The posterior"):
        exact_squares = [model.mean[j] ** 2 + model.covariance[j, j] for j in range(d)]
        targets = [compiled.value_of(symbolic(x), digits) for x in exact_squares]
    limit = edge = times = squares = run = None
    averages: list[RunAverage | None] = [None, None]
    notes = []
    if chain.is_exact:
        if limit := chain.stationary(digits=digits):
            times, squares = chain.autocorrelation_time(digits=digits), chain._limits(stationary.second_moments, digits)
            notes += remarks.on_exact_chain(chain, plan, limit, times)
        edge = chain.max_step_size(digits=digits)
        summary = remarks.meaning(chain) if limit else chain._instability(edge)
        if d == 1:
            averages = [chain.average(steps=plan.steps, burn_in=plan.burn_in, power=p, digits=digits) for p in (1, 2)]
    else:
        chain._compiled()  # refuses an update that cannot be run, even if no run was asked for
        summary = f"{chain._obstacle}, so there are no exact results and the chain is sampled only."
    if plan.chains and (limit or not chain.is_exact):
        options = {"steps": plan.steps, "burn_in": plan.burn_in, "chains": plan.chains, "seed": plan.seed}
        try:
            run = chain.sample(**options, keep_draws=keep_draws, progress=progress)
        except simulate.Diverged as error:
            notes = [str(error)]
        if not chain.is_exact:
            notes += remarks.on_sampled_chain(chain, run)
    mean, square = averages
    return ChainReport(
        chain, posterior, limit, edge, times, mean, square, run, summary, tuple(notes), plan, (targets, squares)
    )
