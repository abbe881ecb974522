"""Figures of a chain's true law: its density, its contours for two parameters, and its bias against the step size."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from symgrad._balls import precision
from symgrad._base.errors import InputError, NoAnswer, unknown
from symgrad._base.value import Value
from symgrad._sgmcmc.chain import Chain
from symgrad._sgmcmc.estimates import attempt
from symgrad._sgmcmc.laws import questions
from symgrad._sgmcmc.reports.report import ChainReport
from symgrad._sgmcmc.results import Moments, Run
from symgrad.plots import _style

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_POINTS = {1: 801, 2: 201}  # along each axis, by the number of parameters
_REACH = 6.0  # standard deviations
_MASSES = (0.5, 0.9, 0.99)
_MOST_DOTS = 2500
_VISIBLE = 5e-3  # of a density's peak


class DensityCurve(NamedTuple):
    label: str
    x: np.ndarray
    density: np.ndarray

    @property
    def span(self) -> np.ndarray:
        """The range that holds all but 0.1% of the mass on each side, widened by a fifth."""
        masses = np.cumsum(self.density * np.gradient(self.x))
        ends = self.x[np.searchsorted(masses / masses[-1], [0.001, 0.999])]
        return ends + np.array([-0.1, 0.1]) * np.ptp(ends)


def settings_of(chain: Chain) -> str:
    return f"η = {chain.kernel.schedule.text}" + (f", b = {chain.batch_size:,}" if chain.model.rows else "")


def last_panel(report: ChainReport) -> "Callable[..., Figure] | None":
    """The figure that ends the overview of a posterior that is not Gaussian, if one applies."""
    if report.chain.kernel.target.is_gaussian or report.posterior is None:
        return None
    return contours if len(report.posterior.mean) == 2 else bias if report.first_order else None


def density_curves(report: ChainReport, j: int) -> list[DensityCurve]:
    """The posterior's density of one coefficient and the chain's: the true ones where they are known."""
    if not report.chain.analysis.is_on_grid:
        return _of_linear_model(report, j)
    if report.posterior:
        axes, densities = _densities(report)
        if len(axes) == 2:
            densities = {label: np.trapezoid(values, axes[1 - j], axis=1 - j) for label, values in densities.items()}
        return [DensityCurve(label, axes[j], values) for label, values in densities.items()]
    if (found := report.linearized) is None:
        return []
    named = {"posterior": found.posterior_covariance, "chain": found.stationary_covariance}
    return [
        _normal(f"{name}, approximation", found.mode[j], covariance[j][j])
        for name, covariance in named.items()
        if covariance is not None
    ]


def _of_linear_model(report: ChainReport, j: int) -> list[DensityCurve]:
    laws = {"posterior": report.posterior, "normal with the chain's moments": report.stationary}
    if report.stable is None:
        laws["normal with the last step's moments"] = report.final
    curves = [
        _normal(name, law.mean[j], law.variance[j]) for name, law in laws.items() if law and law.variance[j].value
    ]
    if report.stationary and len(curves) == 2:
        true = attempt(partial(report.chain.analysis.ask, questions.WholeLaw(tolerance=_VISIBLE)))[0]
        if true and true.has_density:
            curves[1] = DensityCurve("exact chain", curves[1].x, true.density(curves[1].x))
    return curves


def _normal(label: str, mean: Value, variance: Value) -> DensityCurve:
    z, deviation = np.linspace(-_REACH, _REACH, _POINTS[1]), float(variance) ** 0.5
    return DensityCurve(label, float(mean) + deviation * z, np.exp(-z * z / 2) / (deviation * np.sqrt(2 * np.pi)))


def _densities(report: ChainReport) -> tuple[list[np.ndarray], dict[str, np.ndarray]]:
    """Even axes that cover both laws, and each density on their mesh, by its label."""
    kernel, own = report.chain.kernel, report.stationary or report.metastable
    target = report.chain.analysis.ask(questions.MarkovOperator()).target
    laws = [
        (np.array(m.mean, dtype=float), np.array(m.variance, dtype=float) ** 0.5) for m in (report.posterior, own) if m
    ]
    low, high = (side * np.max([side * mean + _REACH * sd for mean, sd in laws], axis=0) for side in (-1, 1))
    axes = [np.linspace(a, b, _POINTS[len(low)]) for a, b in zip(low, high, strict=True)]
    mesh = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    with precision.exclusive("The posterior's density"):
        energies = target.energy(mesh.reshape(-1, len(axes))).reshape(mesh.shape[:-1])
    heights = np.exp((energies.min() - energies) / float(kernel.temperature))
    densities = {"posterior": heights / (heights.sum() * np.prod([axis[1] - axis[0] for axis in axes]))}
    if own and (law := report.chain.law).has_density:
        label = "chain, until it escapes" if law.is_metastable else "exact chain"
        densities[label] = law.density(mesh if len(axes) > 1 else axes[0])
    return axes, densities


def contours(report: ChainReport, *, ax: "Axes | None" = None) -> "Figure":
    """For two parameters: the contours that hold 50%, 90% and 99% of the posterior and of the chain, over the draws.

    >>> import symgrad as sg, symgrad.plots
    >>> model = sg.Model(log_prior="-(x**2 + x*y + y**2)/2", parameters="x,y")
    >>> figure = sg.plots.contours(sg.Chain(model, step_size=0.5).report(steps=1000))
    """
    if not isinstance(report, ChainReport):
        raise InputError(f"This figure draws what chain.report() gives; got a {type(report).__name__}.")
    names = report.chain.model.names
    if len(names) != 2 or report.chain.kernel.target.is_gaussian:
        raise InputError("Contours need two parameters, in a symgrad.Model or a logistic or Poisson regression.")
    if report.posterior is None:
        raise NoAnswer("The posterior's true law is not known, so it has no contours. The report's notes say why.")
    (figure, ax), (axes, densities) = _style.axes(ax), _densities(report)
    if run := report.sampled:
        steps, trace = run.trace
        draws = (trace[:, steps > run.burn_in] if run.draws is None else run.draws).reshape(-1, 2)
        dots = draws[:: len(draws) // _MOST_DOTS + 1].T
        ax.plot(*dots, ".", color="0.72", markersize=2, markeredgewidth=0, zorder=0, label="sampled", rasterized=True)
    shown = np.zeros([len(axis) for axis in axes], dtype=bool)
    for index, (label, values) in enumerate(densities.items()):
        falling, style = np.sort(values.ravel())[::-1], _style.line(index)
        *levels, faintest = falling[np.searchsorted(falling.cumsum() / falling.sum(), [*_MASSES, 0.9995])]
        ax.contour(
            *axes, values.T, np.unique(levels), colors=style["color"], linestyles=style["linestyle"], linewidths=1.1
        )
        ax.plot([], [], label=label, **style)
        shown |= values >= faintest
    xlim, ylim = (axis[np.flatnonzero(shown.any(axis=1 - j))[[0, -1]]] for j, axis in enumerate(axes))
    ax.set(xlim=xlim, ylim=ylim)
    ax.set_xlabel(names[0], parse_math=False)
    ax.set_ylabel(names[1], parse_math=False)
    _style.legend_above(ax, f"{settings_of(report.chain)}; 50%, 90% and 99% of each", markerscale=4)
    return figure


def bias(source: Chain | ChainReport, *, moment: str = "variance", ax: "Axes | None" = None) -> "Figure":
    """For one parameter: the true bias of the chain's "variance" or "mean" against η, beside its leading term.

    Both are drawn for the chain's batch size and for all rows. Given a report, its run is a point with two standard
    errors. The bias is relative to the posterior's variance, or to its standard deviation for the mean.

    >>> import symgrad as sg, symgrad.plots
    >>> figure = sg.plots.bias(sg.Chain(sg.Model(log_prior="-theta**2/8 - softplus(3*theta)"), step_size=0.2))
    """
    chain, run = (source.chain, source.sampled) if isinstance(source, ChainReport) else (source, None)
    if not isinstance(chain, Chain):
        raise InputError(f"This figure draws a symgrad.Chain or its report; got a {type(source).__name__}.")
    if moment not in ("mean", "variance"):
        raise unknown("moment", moment, ("mean", "variance"))
    if chain.kernel.target.is_gaussian:
        raise InputError("A linear model's bias is exact at every step size. Draw it with plots.variance_ratio.")
    if chain.leading_order(digits=4) is None:  # refused before anything is drawn
        raise NoAnswer("The chain's bias has no leading order in η. Its report has the bias at this step size.")
    kernel, eta = chain.kernel, float(chain.step_size)
    truth = chain.model.posterior(digits=12, temperature=kernel.temperature)
    unit = float(truth.variance[0]) ** (1 if moment == "variance" else 0.5)

    def entry(moments: Moments | Run) -> float:
        return float(getattr(moments, moment)[0]) / unit

    variants = [
        chain,
        *[chain.replace(batch_size=None, batching="without-replacement")] * (not kernel.batching.is_full),
    ]
    (figure, ax), sizes = _style.axes(ax), eta * np.array([0.25, 0.5, 0.75, 1, 1.25, 1.5])
    for index, variant in enumerate(variants, 1):
        batch = f", b = {variant.batch_size:,}" if chain.model.rows else ""
        laws = {size: _true_moments(variant.replace(step_size=f"{size:.12g}")) for size in sizes}
        curve = [(0, 0), *((size, entry(law) - entry(truth)) for size, law in laws.items() if law)]
        colour = _style.line(index)["color"]
        ax.plot(*np.transpose(curve), "o-", color=colour, markersize=3, label=f"true{batch}")
        if leading := variant.leading_order(digits=6):
            steps = np.linspace(0, sizes[-1], 2 if leading.order == 1 else 50)
            label = "first order" if leading.order == 1 else f"order {leading.order}"
            ax.plot(steps, entry(leading) * steps**leading.order, "--", color=colour, linewidth=1, label=label + batch)
    if run and (error := getattr(run, f"{moment}_stderr")) is not None:
        ax.errorbar(eta, entry(run) - entry(truth), 2 * error[0] / unit, label="sampled", **_style.points(0))
    ax.axhline(0, color="0.6", linewidth=0.7, zorder=0)
    ylabel = "relative bias of the variance" if moment == "variance" else "shift of the mean, in posterior sd"
    ax.set(xlabel="step size η", ylabel=ylabel, xlim=(0, None))
    ax.locator_params(axis="x", nbins=4)
    _style.legend_above(ax, None)
    return figure


def _true_moments(chain: Chain) -> Moments | None:
    return attempt(lambda: chain.metastable(digits=6) or chain.stationary(digits=6))[0]
