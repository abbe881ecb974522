"""The bias of several samplers against the step size, on logarithmic axes."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from symgrad._sgmcmc.chain import Chain
from symgrad._sgmcmc.reports.bias_orders import require_comparable, variance_bias
from symgrad._sgmcmc.settings import positive
from symgrad.plots import _style

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def bias_orders(chains: Mapping[str, Chain], step_sizes: Sequence[object], *, ax: "Axes | None" = None) -> "Figure":
    """The size of the true bias of each chain's variance as points, on the line of its `leading_order`.

    >>> import symgrad as sg, symgrad.plots
    >>> chain = sg.Chain(sg.Regression.simulate(), step_size=0.001)
    >>> figure = sg.plots.bias_orders({"SGLD": chain}, [1e-5, 1e-4, 1e-3])
    """
    require_comparable(chains)
    sizes = sorted(positive(size, "A step size") for size in step_sizes)
    figure, ax = _style.axes(ax)
    for index, (label, chain) in enumerate(chains.items()):
        biases = {float(size): variance_bias(chain, size) for size in sizes}
        known = {size: abs(float(bias)) for size, bias in biases.items() if bias is not None and bias.value}
        ax.plot(list(known), list(known.values()), label=str(label), **_style.points(index))
        if (leading := chain.leading_order(digits=4)) and leading.variance[0].value:
            steps = np.array(list(biases))
            heights = abs(float(leading.variance[0])) * steps**leading.order
            ax.plot(steps, heights, color=_style.line(index)["color"], linewidth=0.8)
    ax.set(xscale="log", yscale="log", xlabel="step size η", ylabel="size of the variance's bias")
    ax.set_xticks(list(map(float, sizes)), [f"{float(size):g}" for size in sizes])
    ax.set_xticks([], minor=True)
    _style.legend_above(ax, "points: true laws; lines: leading terms", columns=2)
    return figure
