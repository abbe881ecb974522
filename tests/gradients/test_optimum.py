"""Minima and maxima, against calculus by hand and against trying every count."""

import mpmath
import pytest

import symgrad as sg


def curve(cost):
    """A quantity whose value is the cost, as a function of m."""
    return sg.Problem("Normal(0, 1)", f"x + {cost}").expectation()


@pytest.mark.parametrize(
    ("cost", "span", "location", "value", "end"),
    [
        ("(m - 1/3)**2", (0, 1), 1 / 3, 0, None),
        ("(m - 1/3)**4 + 1", (0, 1), 1 / 3, 1, None),
        ("abs(m - 1/3) + 2", (0, 1), 1 / 3, 2, None),
        ("m**2 + 1", (-1, 2), 0, 1, None),
        ("m**2 + 1", (0, 2), 0, 1, "low"),
        ("abs(m - 1) + 1", (0, 1), 1, 1, "high"),
        ("-m", (0, "pi"), mpmath.pi, -mpmath.pi, "high"),
        ("1 - 2*exp(-10**4*(m - 0.7123)**2)", (0.7, 0.8), 0.7123, -1, None),
    ],
)
def test_a_formula_proves_the_minimum(cost, span, location, value, end):
    best = curve(cost).minimize(over={"m": span}, digits=8)
    assert (float(best.location), float(best.value)) == pytest.approx((location, value), abs=1e-8)
    assert (best.proven_global, best.end, best.ties) == (True, end, ())
    assert "proven to be global" in " ".join(str(best).split())


def test_the_deepest_of_many_dips():
    best = sg.Problem("Normal(m, 1)", "cos(2*x) + (x - 3)**2/5000").expectation().minimize(over={"m": [-20, 20]})
    assert str(best.location) == "1.57185"
    assert best.proven_global


def test_a_value_that_stands_apart_from_its_neighbours():
    mode = sg.Problem("Binomial(4, 1/2)", "x == m").expectation().maximize(over={"m": (0.3, 3.4)})
    assert (float(mode.location), float(mode.value), mode.ties) == (2, 6 / 16, ())
    best = curve("where(m**2 == 2, -1, m)").minimize(over={"m": (0, 2)})
    assert (str(best.location), float(best.value)) == ("1.41421", -1)
    with pytest.raises(sg.NoAnswer, match="stand apart"):
        curve("where(exp(m) == 2, -1, m)").minimize(over={"m": (0, 1)})


def test_a_scan_does_not_pass_over_an_equality():
    with pytest.raises(sg.NoAnswer, match="stand apart"):
        sg.Problem("Poisson(5/2)", "(x == m) + m/100").expectation().maximize(over={"m": (0.3, 3.4)})


def test_ties_are_named():
    best = curve("cos(m)").maximize(over={"m": (1, 13)})
    assert [str(place) for place in (best.location, *best.ties)] == ["6.28319", "12.5664"]
    assert str(best.value) == "1.00000"


def test_without_a_formula_nothing_is_called_proven():
    variance = sg.Problem("Normal(m, 1)", "softplus(x)").estimator("score", wrt="m", baseline="b").variance()
    best = variance.minimize(over={"b": (-5, 5)}, at={"m": 0.3}, digits=8)
    assert str(best.location) == "1.1691709"  # E[f·s²]/E[s²]
    assert not best.proven_global
    assert best.resolution > 0
    assert variance.maximize(over={"b": (-5, 5)}, at={"m": 0.3}).end == "low"


@pytest.mark.parametrize("cost", ["1/(m - 1/3)", "m - step(m - 1/3)", "log(abs(m - 1/3))"])
def test_a_pole_or_a_jump_gives_no_minimum(cost):
    with pytest.raises(sg.NoAnswer):
        curve(cost).minimize(over={"m": (0, 1)})


@pytest.mark.parametrize("method", ["auto", "quadrature"])
def test_a_count_stays_whole(method):
    quantity = sg.Problem({"z[K]": "Normal(0, 1)"}, "(sum(z)/K)**2 + K/1000").expectation()
    best = quantity.minimize(over={"K": (0.5, 500)}, method=method, points=5)
    assert str(best.location) == str(min(range(1, 501), key=lambda k: 1 / k + k / 1000))
    assert best.proven_global == (method == "auto")
    with pytest.raises(sg.InputError, match="no whole number"):
        quantity.minimize(over={"K": (1.2, 1.8)})


def test_a_crossover_over_samples_is_whole():
    problem = sg.Problem("Normal(m, 1)", "x**2")
    many = ("score", {"samples": "G"})
    found = problem.crossover(many, "pathwise", wrt="m", over={"G": (1, 100)}, at={"m": 1})  # 30/G against 4
    assert ([str(count) for count in found.crossings], found.resolution) == (["8"], 0)
    tied = problem.crossover(many, "pathwise", wrt="m", over={"G": (1, 100)}, at={"m": 3})  # 222/G
    assert [int(count) for count in tied.crossings] == [56]
    halves = problem.crossover(many, ("score", {"samples": 6}), wrt="m", over={"G": (1, 100)}, at={"m": 1})
    assert ([int(count) for count in halves.crossings], halves.winners[1]) == ([6, 7], None)


def test_the_keys_of_a_mapping_label_a_comparison():
    problem = sg.Problem("Normal(m, 1)", "x**2")
    table = problem.compare("m", {"m": 1}, estimators={"A": "score", "B": problem.estimator("pathwise", wrt="m")})
    assert (table["A"].variance, table["B"].variance, table.best) == (30, 4, ("B",))
    with pytest.raises(sg.InputError, match="label"):
        problem.compare("m", {"m": 1}, estimators={1: "score"})
