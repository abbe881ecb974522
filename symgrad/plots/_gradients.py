"""Figures of gradient problems."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from symgrad._balls.compiled import BallFunction, ball
from symgrad._balls.precision import exclusive
from symgrad._base.arrays import as_array
from symgrad._base.errors import InputError
from symgrad._gradients.problem import Problem
from symgrad._gradients.quantity import Quantity
from symgrad._symbolic.numbers import exact
from symgrad.plots import _style

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_DIGITS = 8  # more than a figure can show, also of a curve that is nearly flat
_STYLES, _MOST_MARKS, _MOST_COUNTS, _COST_POINTS = 6, 12, 24, 601


def _axis(at: Mapping[Any, Any]) -> tuple[str, np.ndarray]:
    given = (
        {key: as_array(value, f"The values of {key}") for key, value in at.items()} if isinstance(at, Mapping) else {}
    )
    arrays = {key: array for key, array in given.items() if array.ndim}
    if len(arrays) != 1 or np.ndim(grid := next(iter(arrays.values()))) != 1 or not len(grid):
        raise InputError("Exactly one entry of `at` must be a list of values, as in {'mu': 1, 'k': [1, 2, 3]}.")
    name = str(next(iter(arrays)))
    return name, np.array([float(exact(value, f"Each value of {name}")) for value in grid])


def _heights(label: str, source: Quantity | ArrayLike, at: Mapping[Any, Any], size: int) -> np.ndarray:
    try:
        if isinstance(source, Quantity):
            return np.broadcast_to(source.sweep(at, digits=_DIGITS), size)
        heights = as_array(source, f"The curve {label!r}", keep_mask=True).astype(float)
        return np.broadcast_to(np.ma.filled(heights, np.nan), size)
    except (TypeError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"The curve {label!r} must be a Quantity, such as a variance(), or {size} numbers.") from None


def _is_geometric(x: np.ndarray) -> bool:
    return len(x) > 2 and bool((x > 0).all() and np.allclose(x[1:] / x[:-1], x[1] / x[0], rtol=1e-6, atol=0))


def _curve(ax: "Axes", index: int, label: str, x: np.ndarray, y: np.ndarray, log_y: bool, is_count: bool) -> None:
    """A value that the axis cannot show is a triangle on its edge."""
    off_scale = {"∞": (y == math.inf, 1, "^"), "−∞": (y == -math.inf, 0, "v"), "0": ((y == 0) & log_y, 0, "v")}
    shown, style = np.isfinite(y) & ~off_scale["0"][0], _style.line(index)
    # A count has no values between the marks. Otherwise the dashes have run out, or there is no line to draw.
    if is_count or index >= _STYLES or shown.sum() == 1:
        marks = _style.points(index + index // _STYLES * is_count) | {
            "markevery": max(int(shown.sum()) // (_MOST_COUNTS if is_count else _MOST_MARKS), 1),
            "markerfacecolor": "white",
            "clip_on": not is_count,  # the frame would cut the first mark and the last
        }
        style = marks | style
    for word, (mask, edge, marker) in off_scale.items():
        if mask.any():
            label += f" ({'▲' if edge else '▼'} {word})"
            stride = max(len(x) // _MOST_MARKS, 1)
            places = x[mask][index % min(stride, int(mask.sum())) :: stride]
            look: dict[str, Any] = {**_style.points(index), "marker": marker, "clip_on": False}
            ax.plot(places, np.full(len(places), edge), transform=ax.get_xaxis_transform(), scaley=False, **look)
    # Matplotlib leaves a label that starts with an underscore out of the legend.
    ax.plot(x, np.where(shown, y, np.nan), label=" " * label.startswith("_") + label, **style)


def curves(
    quantities: Mapping[str, Quantity | ArrayLike],
    at: Mapping[Any, Any],
    *,
    ylabel: str = "",
    title: str = "",
    log_x: bool | None = None,
    log_y: bool | None = None,
    legend: bool = True,
    ax: "Axes | None" = None,
) -> "Figure":
    """Quantities against one parameter. An infinite value, or 0 on a log axis, is a triangle on the panel's edge.

    Args:
        quantities: For each label a Quantity, or the values of an earlier sweep.
        at: A value for each parameter. The one entry that is a list gives the horizontal axis. The values over a
            count are marked, as are those of an earlier sweep over positive whole numbers.
        log_x: By default, true if that list is evenly spaced in its logarithm.
        log_y: By default, true if some value is positive and none is negative.

    >>> import numpy as np, symgrad as sg, symgrad.plots
    >>> problem = sg.Problem("Normal(mu, 1)", "cos(k*x)")
    >>> variances = {name: problem.estimator(name, wrt="mu").variance() for name in ("score", "pathwise")}
    >>> figure = sg.plots.curves(variances, {"mu": 1, "k": np.geomspace(0.5, 5, 100)}, ylabel="variance")
    >>> figure.axes[0].get_xscale(), figure.axes[0].get_yscale()
    ('log', 'log')
    """
    if not isinstance(quantities, Mapping) or not quantities:
        raise InputError("Give the curves as a mapping from labels to quantities, such as {'score': variance}.")
    name, x = _axis(at)
    heights = {str(label): _heights(label, source, at, len(x)) for label, source in quantities.items()}
    values = np.concatenate(list(heights.values()))
    values = values[np.isfinite(values)]
    if (log_y and (values < 0).any()) or (log_x and (x <= 0).any()):
        raise InputError("A log axis cannot show negative values, or a parameter of 0. Use a linear one.")
    log_y = bool((values > 0).any() and (not (values < 0).any() if log_y is None else log_y))
    own = ax is None
    figure, ax = _style.axes(ax)
    ax.set_xscale("log" if (_is_geometric(x) if log_x is None else log_x) else "linear")
    ax.set_yscale("log" if log_y else "linear")
    order = np.argsort(x)
    counts = [source.counts for source in quantities.values() if isinstance(source, Quantity)]
    is_count = any(name in each for each in counts) if counts else bool((x == x.round()).all() and (x > 0).all())
    for index, (label, y) in enumerate(heights.items()):
        _curve(ax, index, label, x[order], y[order], log_y, is_count)
    if is_count and ax.get_xscale() == "linear":
        ax.locator_params(axis="x", integer=True)
    if x.min() < x.max():
        ax.set_xlim(x.min(), x.max())
    if ax.get_xscale() == "log" and x.max() <= 100 * x.min():
        _plain_ticks(ax)
    ax.set_xlabel(name, parse_math=False)
    ax.set_ylabel(ylabel, parse_math=False)
    if title:
        ax.set_title(title, parse_math=False, fontsize="medium")
    if legend:
        beside: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1.02, 1)} if own or len(heights) > 4 else {}
        for entry in ax.legend(frameon=False, fontsize="small", handlelength=3.5, **beside).get_texts():
            entry.set_parse_math(False)
        if own:
            figure.set_figwidth(_style.PANEL[0] + 1 + 0.06 * max(map(len, heights)))
    return figure


def _plain_ticks(ax: "Axes") -> None:
    """Matplotlib labels a short log axis with crowded powers of ten."""
    from matplotlib import ticker

    low, high = ax.get_xlim()
    ax.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)) if high > 4 * low else ticker.MaxNLocator(5))
    ax.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    ax.xaxis.set_minor_formatter(ticker.NullFormatter())


def cost(
    problem: Problem,
    at: Mapping[Any, Any] | None = None,
    *,
    between: tuple[float, float] = (-3, 3),
    title: str = "",
    legend: bool = True,
    ax: "Axes | None" = None,
) -> "Figure":
    """The cost f (solid) and its derivative f′ (dashed), against a problem's one variable.

    Args:
        at: A value for each parameter of the cost.
        between: The range of the variable. Where the cost is undefined, its curve has a gap.

    >>> import symgrad as sg, symgrad.plots
    >>> figure = sg.plots.cost(sg.Problem("Normal(mu, 1)", "(x - k)**2"), {"k": 1}, between=(-2, 2))
    >>> [float(line.get_ydata()[0]) for line in figure.axes[0].lines]
    [9.0, -6.0]
    """
    question = problem.expectation().question if isinstance(problem, Problem) else None
    if question is None or len(question.objective.measures) != 1:
        raise InputError("A cost is drawn for a Problem of one variable. Fix the others, or draw it by hand.")
    pair = as_array(between, "`between`")
    if pair.shape != (2,) or not (ends := [exact(end, "Each end") for end in pair])[0] < ends[1]:
        raise InputError(f"`between` must be two rising numbers, such as (-3, 3); got {between!r}.")
    (x,), f = question.objective.measures, question.objective.cost
    places = [ends[0] + (ends[1] - ends[0]) * i / (_COST_POINTS - 1) for i in range(_COST_POINTS)]
    with exclusive("Drawing the cost"):
        used = {key: own for key, own in question.symbols.items() if key in f.free_symbols}
        point = replace(question, symbols=used, requirements=()).point(at)
        program, fixed = BallFunction([x, *point], [f, f.diff(x)]), [ball(value) for value in point.values()]
        found = [[float(y) if y.is_finite() else math.nan for y in program(ball(p), *fixed)] for p in places]
    found = [pair if math.isfinite(pair[0]) else [math.nan] * 2 for pair in found]  # 1/x outlives log x
    figure, ax = _style.axes(ax)
    for index, (label, y) in enumerate(zip(("cost", "derivative"), np.transpose(found), strict=True)):
        ax.plot(np.array(places, dtype=float), y, ("-", "--")[index], color=("0", "0.45")[index], label=label)
    ax.set_xlim(*map(float, ends))
    ax.set_xlabel(x.name, parse_math=False)
    if title:
        ax.set_title(title, parse_math=False, fontsize="medium")
    if legend:
        ax.legend(frameon=False, fontsize="small")
    return figure
