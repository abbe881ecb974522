"""Figures of gradient problems."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import symgrad as sg
from symgrad import plots


def labelled(ax):
    return {line.get_label(): line for line in ax.lines if not line.get_label().startswith("_")}


def test_a_quantity_is_swept_on_the_users_own_axes():
    figure = Figure()
    left, right = figure.subplots(1, 2)
    variance = sg.Problem("Normal(mu, s)", "x**2").estimator("pathwise", wrt="mu").variance()
    assert plots.curves({"pathwise": variance}, {"mu": 0, "s": [4, 1, "2"]}, ax=right) is figure
    assert labelled(right)["pathwise"].get_xydata().tolist() == [[1, 4], [2, 16], [4, 64]]
    assert (right.get_xlabel(), right.get_yscale(), len(left.lines)) == ("s", "log", 0)


def test_what_a_log_axis_cannot_show_is_marked_on_its_edge():
    (ax,) = plots.curves({"a": [0, 10, 100, np.inf]}, {"k": [1, 2, 3, 4]}).axes
    ((label, line),) = labelled(ax).items()
    assert "∞" in label and "0" in label and np.isnan(line.get_ydata()).tolist() == [True, False, False, True]
    assert {mark.get_marker(): list(mark.get_xdata()) for mark in ax.lines if mark is not line} == {"^": [4], "v": [1]}
    assert ax.get_xlim() == (1, 4) and 5 < ax.get_ylim()[0] < 10


@pytest.mark.parametrize("values", [[0, 0], [-1, 1], [np.inf, np.inf]])
def test_the_axis_is_linear_where_a_log_axis_would_mislead(values):
    assert plots.curves({"a": values}, {"k": [1, 2]}).axes[0].get_yscale() == "linear"


def test_curves_differ_without_colour():
    (ax,) = plots.curves({str(i): [i + 1, i + 2] for i in range(12)}, {"k": [1, 2]}).axes
    assert len({(str(line._unscaled_dash_pattern), line.get_marker()) for line in ax.lines}) == 12


@pytest.mark.parametrize(("suffix", "start"), [("pdf", b"%PDF"), ("png", b"\x89PNG"), ("svg", b"<?xml")])
def test_users_text_stays_text(tmp_path, suffix, start):
    text = r"_a $\nonsense{$ 5%"  # Matplotlib would fail on this as mathematics, and hide it from a legend
    figure = plots.curves({text: [1, 2]}, {text: [1, 2]}, title=text, ylabel=text)
    plots.save(figure, path := tmp_path / f"figure.{suffix}")
    assert path.read_bytes().startswith(start)
    assert [entry.get_text().strip() for entry in figure.axes[0].get_legend().get_texts()] == [text]


def test_the_cost_and_its_derivative():
    (ax,) = plots.cost(sg.Problem("Gamma(a, rate=1)", "k*log(x)"), {"k": 2}, between=(-1, 2)).axes
    (x, f), (_, slope) = (line.get_data() for line in ax.lines)
    assert [line.get_linestyle() for line in ax.lines] == ["-", "--"] and np.isnan(f[x <= 0]).all()
    assert f[x > 0] == pytest.approx(2 * np.log(x[x > 0])) and slope[x > 0] == pytest.approx(2 / x[x > 0])
    assert np.isnan(slope[x < 0]).all()


@pytest.mark.parametrize(
    "draw",
    [
        lambda: plots.curves({"a": [1, 2]}, {"k": 1}),
        lambda: plots.curves({"a": [1, 2, 3]}, {"k": [1, 2]}),
        lambda: plots.curves({"a": [-1, 2]}, {"k": [1, 2]}, log_y=True),
        lambda: plots.curves({}, {"k": [1, 2]}),
        lambda: plots.cost(sg.Problem("Normal(0, 1)", "k*x")),
        lambda: plots.cost(sg.Problem("Normal(0, 1)", "x"), between=(1, 1)),
        lambda: plots.cost(sg.Problem({"a": "Normal(0, 1)", "b": "Normal(0, 1)"}, "a*b")),
    ],
)
def test_bad_input(draw):
    with pytest.raises(sg.InputError):
        draw()
