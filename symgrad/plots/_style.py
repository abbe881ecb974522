"""The look that all figures share, and saving them."""

import io
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from symgrad._base.errors import InputError
from symgrad._base.files import write_file

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

PANEL = (4.8, 3.6)

# Okabe and Ito's colours. The dashes and markers alone tell the curves apart in greyscale.
_COLOURS = ("#000000", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00")
_DASHES = ("-", "--", "-.", ":", (0, (6, 1.5, 1, 1.5, 1, 1.5)), (0, (9, 2)))
_MARKERS = "os^DvP"
_UNDATED: dict[str, dict[str, Any]] = {"pdf": {"CreationDate": None}, "png": {}, "svg": {"Date": None}}


def line(index: int) -> dict[str, Any]:
    return {"color": _COLOURS[index % 6], "linestyle": _DASHES[index % 6], "linewidth": 1.5}


def points(index: int) -> dict[str, Any]:
    return {"color": _COLOURS[index % 6], "marker": _MARKERS[index % 6], "markersize": 4.5, "linestyle": "none"}


def new_figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure

    figure = Figure(figsize=(width, height), layout="constrained")
    # Without pyplot, no backend has told the notebook how to show a figure.
    figure._repr_png_ = lambda: _rendered(figure, "png", 110)  # type: ignore[attr-defined]
    return figure


def axes(ax: "Axes | None") -> tuple["Figure", "Axes"]:
    """The user's axes as they are, or else a new figure with one panel."""
    if ax is None:
        ax = new_figure(*PANEL).add_subplot()
        ax.spines[["top", "right"]].set_visible(False)
    elif not hasattr(ax, "plot"):
        raise InputError(f"ax must be one Matplotlib Axes; got a {type(ax).__name__}.")
    return ax.figure.figure, ax


def legend_above(ax: "Axes", title: str | None, columns: int = 3, markerscale: float = 1) -> None:
    """Above the panel, where it cannot cover the data."""
    place: dict[str, Any] = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "ncols": columns, "columnspacing": 1}
    legend = ax.legend(
        frameon=False, fontsize="small", title=title, title_fontsize="small", markerscale=markerscale, **place
    )
    legend.get_title().set_parse_math(False)


def save(figure: "Figure", path: str | os.PathLike[str]) -> None:
    """Writes a .pdf, .png or .svg file, by its suffix. An existing file is replaced whole or not at all.

    >>> import pathlib, tempfile, symgrad as sg, symgrad.plots
    >>> report = sg.Chain(sg.Regression.simulate(), step_size=0.001).report(steps=200)
    >>> sg.plots.save(sg.plots.trace(report), pathlib.Path(tempfile.mkdtemp()) / "trace.svg")
    """
    kind = Path(path).suffix.lower().removeprefix(".")
    if kind not in _UNDATED:
        raise InputError(f"Cannot tell a format from the name {str(path)!r}. End it in .pdf, .png or .svg.")
    write_file(path, _rendered(figure, kind, 200))


def _rendered(figure: "Figure", kind: str, dpi: int) -> bytes:
    from matplotlib import rc_context

    buffer = io.BytesIO()
    with rc_context({"pdf.fonttype": 42}):  # TrueType, since publishers reject the default Type 3 fonts
        figure.savefig(buffer, format=kind, dpi=dpi, metadata=_UNDATED[kind])
    return buffer.getvalue()
