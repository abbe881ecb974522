"""Figures. Each function returns a Matplotlib figure, and one with a single panel can draw on your own axes.

Matplotlib is imported only when a figure is drawn, and pyplot's global state is never touched.
"""

from symgrad.plots._bias_orders import bias_orders
from symgrad.plots._chains import error_map, histogram, overview, trace, variance_ratio
from symgrad.plots._gradients import cost, curves
from symgrad.plots._posteriors import bias, contours
from symgrad.plots._style import save

__all__ = [
    "bias",
    "bias_orders",
    "contours",
    "cost",
    "curves",
    "error_map",
    "histogram",
    "overview",
    "save",
    "trace",
    "variance_ratio",
]
