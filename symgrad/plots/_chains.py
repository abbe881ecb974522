"""Figures of samplers."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from symgrad._base.errors import InputError, NoAnswer
from symgrad._sgmcmc.advice.advice import Advice
from symgrad._sgmcmc.chain import Chain
from symgrad._sgmcmc.digits import UpTo
from symgrad._sgmcmc.reports.report import ChainReport
from symgrad._sgmcmc.settings import position_of
from symgrad.plots import _posteriors, _style

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_RATIO_SPAN = 500


def _require(given: object, kind: type, source: str) -> None:
    if not isinstance(given, kind):
        raise InputError(f"This figure draws what {source} gives; got a {type(given).__name__}.")


def _coefficient(source: Chain | ChainReport, which: int | str | None) -> tuple[int, str]:
    """The position and the axis label. By default it is the coefficient whose variance is furthest off."""
    names = (source if isinstance(source, Chain) else source.chain).model.names
    j = _worst(source) if which is None and len(names) > 1 else position_of(which or 0, names)
    return j, "θ" if len(names) == 1 else f"θ for {names[j]}"


def _worst(source: Chain | ChainReport) -> int:
    if isinstance(source, Chain):
        ratios = np.array(source.variance_ratio(digits=UpTo(3)) if source.is_stable else [1], dtype=float)
    elif source.posterior and (own := source.stationary or source.metastable or source.final or source.sampled):
        ratios = np.array(own.variance, dtype=float) / np.array(source.posterior.variance, dtype=float)
    elif source.linearized and (covariance := source.linearized.stationary_covariance):
        own_variances, truth = (
            np.diag(np.array(m, dtype=float)) for m in (covariance, source.linearized.posterior_covariance)
        )
        ratios = own_variances / truth
    else:
        return 0
    return int(np.argmax(np.abs(ratios - 1) / (ratios + 1)))


def histogram(report: ChainReport, *, coefficient: int | str | None = None, ax: "Axes | None" = None) -> "Figure":
    """The draws over the posterior's density and the chain's. A normal curve, named so, stands in for an unknown one.

    With several coefficients, each figure shows by default the one whose variance is furthest from the posterior's.

    >>> import symgrad as sg, symgrad.plots
    >>> report = sg.Chain(sg.Regression.simulate(), step_size=0.001, batch_size=100).report()
    >>> figure = sg.plots.histogram(report)
    """
    _require(report, ChainReport, "chain.report()")
    (j, label), (figure, ax) = _coefficient(report, coefficient), _style.axes(ax)
    curves, run = _posteriors.density_curves(report, j), report.sampled
    spans = [curve.span for curve in curves]
    spans += [run.mean[j] + np.array([-4, 4]) * run.variance[j] ** 0.5] if run else []
    if not spans:
        raise NoAnswer("The report holds no law and no run, so there is no density to draw. Its notes say why.")
    low, high = np.min(spans), np.max(spans)
    if run:
        steps, traced = run.trace
        draws = (traced[:, steps > run.burn_in] if run.draws is None else run.draws)[..., j]
        counts, edges = np.histogram(draws, bins=70, range=(low, high))
        ax.stairs(counts / (max(draws.size, 1) * np.diff(edges)), edges, fill=True, color="0.8", label="sampled")
    for index, curve in enumerate(curves):
        inside = (low <= curve.x) & (curve.x <= high)
        ax.plot(curve.x[inside], curve.density[inside], label=curve.label, **_style.line(index))
    ax.set_xlabel(label, parse_math=False)
    ax.set(ylabel="density", ylim=(0, None))
    # A posterior that is far narrower than the chain runs off the top, or the chain's shape could not be seen.
    if len(curves) > 1 and (peak := curves[0].density.max()) > 4 * curves[1].density.max():
        ax.set(ylabel=f"density (the posterior's peak is {peak:.3g})", ylim=(0, 2 * curves[1].density.max()))
    ax.locator_params(axis="x", nbins=5)
    _style.legend_above(ax, _posteriors.settings_of(report.chain), columns=2)
    return figure


def trace(report: ChainReport, *, coefficient: int | str | None = None, ax: "Axes | None" = None) -> "Figure":
    """The first chain against the step, with the burn-in shaded and the posterior's mean ± 2 standard deviations.

    The frame fits the draws after the burn-in.

    >>> import symgrad as sg, symgrad.plots
    >>> figure = sg.plots.trace(sg.Chain(sg.Regression.simulate(), step_size=0.001).report())
    """
    _require(report, ChainReport, "chain.report()")
    if (run := report.sampled) is None:
        raise InputError("The report holds no run, so there is no trace. Sample a stable chain, with chains above 0.")
    (j, label), (figure, ax) = _coefficient(report, coefficient), _style.axes(ax)
    steps, traced = run.trace
    stride = len(steps) // 2500 + 1
    ax.axvspan(0, run.burn_in, color="0.9", linewidth=0, label="burn-in")
    ax.plot(steps[::stride], traced[0, ::stride, j], color="#56A0D3", linewidth=0.5, label="first chain")
    if report.posterior:
        mean, spread = float(report.posterior.mean[j]), math.sqrt(float(report.posterior.variance[j]))
        for side, name in ((-2, "posterior ± 2 sd"), (2, None)):
            ax.axhline(mean + side * spread, color="black", linestyle="--", linewidth=1, label=name)
    ax.set_ylabel(label, parse_math=False)
    ax.set(xlabel="step", xlim=(0, run.steps))
    _frame_the_bulk(ax, traced[0, steps > run.burn_in, j], float(traced[0, 0, j]))
    ax.locator_params(axis="x", nbins=5)
    _style.legend_above(ax, _posteriors.settings_of(report.chain))
    return figure


def _frame_the_bulk(ax: "Axes", kept: np.ndarray, start: float) -> None:
    """A far start would flatten the draws that count, so it is left outside the frame and named."""
    heights = np.concatenate([kept, *(line.get_ydata() for line in ax.lines[1:])])
    if len(kept) < 2 or not (span := np.ptp(heights)) > 0:
        return
    low, high = heights.min() - span / 4, heights.max() + span / 4
    if not low <= start <= high:
        ax.set_ylim(low, high)
        height, side = (0.02, "bottom") if start < low else (0.98, "top")
        ax.text(0.03, height, f"starts at {start:g}", transform=ax.transAxes, va=side, fontsize="small")


def variance_ratio(
    chain: Chain,
    *,
    batch_sizes: Sequence[int] | None = None,
    coefficient: int | str | None = None,
    steps: int = 10_000,
    chains: int = 4,
    seed: int = 0,
    ax: "Axes | None" = None,
) -> "Figure":
    """The chain's variance over the posterior's, against the step size: exact curves, with sampled points.

    Bars are two standard errors. A point is left out where the run would be too short, or has no standard error.

    >>> import symgrad as sg, symgrad.plots
    >>> chain = sg.Chain(sg.Regression.simulate(), step_size=0.001)
    >>> figure = sg.plots.variance_ratio(chain, batch_sizes=[10, 1000], chains=0)
    """
    _require(chain, Chain, "symgrad.Chain(...)")
    if not chain.kernel.target.is_gaussian:
        raise InputError("This figure needs a linear model. For another posterior, draw plots.bias or plots.contours.")
    if chain.analysis.is_on_grid:
        raise NoAnswer("This figure needs an affine update, since each of its points would otherwise need a grid.")
    if not chain.analysis.is_homogeneous:
        raise NoAnswer("The step changes with t, so there is no stationary variance to draw. Use a constant step size.")
    (j, label), rows = _coefficient(chain, coefficient), chain.model.rows
    usual = {rows, chain.batch_size, *(size for size in (10, 100) if size < rows), *[1] * (rows <= 10)}
    variants = [
        chain.replace(batch_size=size) for size in (sorted(usual)[::-1] if batch_sizes is None else batch_sizes)
    ]
    if batch_sizes is None:  # a smaller batch may put a chain out of the solvers' reach
        variants = [variant for variant in variants if variant.is_exact or variant.batch_size == chain.batch_size]
    edges = [float(variant.max_step_size(digits=4) or chain.step_size * 2) for variant in variants]
    if not variants:
        raise InputError("The list of batch sizes is empty. Give at least one.")
    (figure, ax), truth = (
        _style.axes(ax),
        float(chain.model.posterior(digits=4, temperature=chain.temperature).variance[j]),
    )
    is_small, ratios = len(chain.start) < 8, [1.0]
    lowest = max(min(min(edges) / 100, float(chain.step_size)), min(edges) / 10**6)
    for index, (variant, edge) in enumerate(zip(variants, edges, strict=True)):
        odds = np.geomspace(lowest / edge, 200, 40 if is_small else 16)  # crowds the points where the curve turns up
        settings = (variant.replace(step_size=f"{eta:.5e}") for eta in edge * odds / (1 + odds))
        curve = [(float(s.step_size), float(s.variance_ratio(digits=UpTo(6))[j])) for s in settings if s.is_stable]
        ax.plot(*np.reshape(curve, (-1, 2)).T, label=f"b = {variant.batch_size:,}", **_style.line(index))
        ratios += [ratio for _, ratio in curve if ratio]
        shares = [0.02, 0.06, 0.2, 0.6] if is_small else [0.2]
        for k, share in enumerate(shares if chains else ()):
            point = variant.replace(step_size=f"{edge * share:.2e}")
            if point.has_fourth_moment and point.burn_in() < steps // 20:
                run = point.sample(steps=steps, chains=chains, seed=seed + 4 * index + k, keep_draws=False)
                if run.variance_stderr is not None:
                    ratio, error = run.variance[j] / truth, 2 * run.variance_stderr[j] / truth
                    ax.errorbar(float(point.step_size), ratio, error, **_style.points(index))
    ax.axhline(1, color="0.6", linewidth=0.7, zorder=0)
    top = min(2 * max(ratios), _RATIO_SPAN * min(ratios[1:], default=1))
    ax.set(xlim=(0.7 * lowest, 1.3 * max(edges)), ylim=(0.8 * min(ratios), max(top, 2)))
    ax.set(xscale="log", yscale="log", xlabel="step size η")
    ax.set_ylabel(
        f"variance over the posterior's\n{label}" if len(chain.start) > 1 else "variance over the posterior's",
        parse_math=False,
    )
    ax.axvline(float(chain.step_size), color="0.6", linewidth=0.7, linestyle=":", zorder=0)
    points = ", points sampled" * bool(ax.containers)
    _style.legend_above(
        ax, f"lines exact{points}; dotted at η = {chain.kernel.schedule.text}", columns=min(len(variants), 4)
    )
    return figure


def overview(report: ChainReport, *, coefficient: int | str | None = None) -> "Figure":
    """The histogram, the trace if there was a run, and the variance ratio if there are exact results, in a row.

    On a posterior that is not Gaussian, the last is the bias for one parameter, and the contours for two.

    >>> import symgrad as sg, symgrad.plots
    >>> len(sg.plots.overview(sg.Chain(sg.Regression.simulate(), step_size=0.001).report(chains=0)).axes)
    2
    """
    _require(report, ChainReport, "chain.report()")
    run, coefficient = report.sampled, _coefficient(report, coefficient)[0]
    has_ratio, last = (
        report.stable is not None and not report.chain.analysis.is_on_grid,
        _posteriors.last_panel(report),
    )
    count = 1 + bool(run) + bool(has_ratio or last)
    figure = _style.new_figure(count * _style.PANEL[0], _style.PANEL[1])
    panels = figure.subplots(1, count, squeeze=False)[0]
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    histogram(report, coefficient=coefficient, ax=panels[0])
    if run:
        trace(report, coefficient=coefficient, ax=panels[1])
    if has_ratio:
        chains, seed = (4, run.seed) if run else (0, 0)
        variance_ratio(report.chain, coefficient=coefficient, chains=chains, seed=seed, ax=panels[-1])
    elif last:
        last(report, ax=panels[-1])
    return figure


def error_map(advice: Advice, *, ax: "Axes | None" = None) -> "Figure":
    """The error for the advice's budget over step size and batch size, with the best run ringed.

    >>> import symgrad as sg, symgrad.plots
    >>> model = sg.Regression([1, 1, 2, 3], [2, 0, 1, 4], prior_variance=1, noise_variance=1)
    >>> figure = sg.plots.error_map(sg.advise(model, budget=1000))
    """
    from matplotlib.colors import LogNorm

    _require(advice, Advice, "symgrad.advise(...)")
    if (plan := advice.budget) is None:
        raise InputError("The advice was made without a budget, so there is no map. Give a budget.")
    if not (least := float(plan.mse)):
        raise NoAnswer("The best run has no error at all, so there is no map on a logarithmic scale.")
    figure, ax = _style.axes(ax)
    errors = np.ma.masked_invalid(plan.errors)
    norm = LogNorm(least, max(2 * least, min(errors.max(), 1000 * least)))
    mesh = ax.pcolormesh(_edges(plan.step_sizes), _edges(plan.batch_sizes), errors, norm=norm, cmap="cividis_r")
    ax.patch.set(hatch="////", edgecolor="0.75")
    best = f"best: η = {float(plan.chain.step_size):g}, b = {plan.chain.batch_size:,} (hatched: unstable)"
    ring: dict[str, Any] = {"marker": "o", "markersize": 14, "fillstyle": "none", "markeredgewidth": 1.5}
    ax.plot(
        float(plan.chain.step_size), plan.chain.batch_size, "k", linestyle="none", clip_on=False, label=best, **ring
    )
    ax.set(xscale="log", yscale="log", xlabel="step size η", ylabel="batch size b")
    ticks = np.unique(np.rint(np.geomspace(1, plan.batch_sizes[-1], 7)).astype(int))
    ax.set_yticks(ticks, [f"{size:,}" for size in ticks])
    ax.set_yticks([], minor=True)
    _style.legend_above(ax, None)
    kind = "exact" if plan.exact else "approximate" + " relative" * (len(plan.chain.start) > 1)
    label = f"{kind} mse of the average of {'θ²' if plan.power == 2 else 'θ'}"
    figure.colorbar(mesh, ax=ax, label=label, extend="max")
    return figure


def _edges(centres: np.ndarray) -> np.ndarray:
    """Of cells around the centres, on a logarithmic axis."""
    logs = np.log(centres)
    padded = np.pad(logs, 1, mode="reflect", reflect_type="odd") if len(logs) > 1 else logs + np.array([-1, 0, 1])
    return np.exp((padded[1:] + padded[:-1]) / 2)
