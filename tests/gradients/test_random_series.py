"""Seeded random series, against the quantities' own digits at points that approach the limit.

python tests/gradients/test_random_series.py COUNT SEED
"""

import random
import sys
from collections import Counter
from typing import NamedTuple

import mpmath
import pytest
import sympy as sp

import symgrad as sg

ESTIMATORS = ["score", "pathwise", "score-antithetic", "score-mean-baseline"]
CENTRED, SPREAD = "(f - mean(f))", "std(f, ddof=1)"
ADVANTAGES = [
    f"{CENTRED}/({SPREAD} + 1/10)",
    f"{CENTRED}/sqrt(var(f, ddof=0) + 1/100)",
    f"where({SPREAD} > 0, {CENTRED}/{SPREAD}, 0)",
    f"{CENTRED}/where({SPREAD} == 0, 1, {SPREAD})",
    f"{CENTRED}/max({SPREAD}, 1e-6)",
    f"clip({CENTRED}/({SPREAD} + 1/100), -1/4, 4)",
    f"tanh({CENTRED})",
    f"relu({CENTRED})",
    "rank(f)/G",
    "f/(1 + mean(f)**2)",
]


class Case(NamedTuple):
    measure: object
    cost: str
    quantity: str
    estimator: dict
    name: str
    point: object
    distances: tuple  # of the points that are tried, from the limit's opposite


def closed_form(pick):
    measure, costs, limits = pick(
        [
            (
                "Normal(m, s)",
                ["cos(2*x)", "exp(-x**2)", "relu(x)", "abs(x)", "x**3 - x", "step(x - 1)", "x*exp(-x**2/2)"],
                [("s", 0), ("s", "inf")],
            ),
            ("Gamma(s, rate=2 + m)", ["sqrt(x)", "exp(-x)", "x**2", "x**(1/3)", "x*log(x)"], [("s", 0), ("s", "inf")]),
            ("Laplace(m, s)", ["cos(x)", "abs(x)", "x**4", "relu(x - 1)"], [("s", 0), ("s", "inf")]),
            ("Uniform(m, m + s)", ["sin(x)", "exp(-x)", "x**3", "abs(x)"], [("s", 0), ("s", "inf")]),
            ("Beta(s, 2 + m)", ["x", "sqrt(x)", "x*(1 - x)", "log(x)"], [("s", 0), ("s", "inf")]),
        ]
    )
    quantity = pick(["expectation", "gradient", "variance", "snr"])
    return Case(
        measure, pick(costs), quantity, {"name": pick(ESTIMATORS[:2])}, "s", pick(limits)[1], (2**7, 2**10, 2**16)
    )


def many_copies(pick):
    if pick([True, False]):
        measure, cost = pick(
            [
                ("Bernoulli(sigmoid(m))", "x"),
                ("Bernoulli(sigmoid(2*m))", "2 - 3*x"),
                ("Categorical(logits=[m, 0, 1])", "x == 1"),
            ]
        )
        estimator = {"name": "surrogate", "loss": f"stop({pick(ADVANTAGES)})*log_p", "samples": "G"}
        return Case(measure, cost, pick(["mean", "bias", "variance"]), estimator, "G", "inf", (128, 256, 4096))
    law, term = pick(
        [
            ("Normal(m, 1)", "exp(z/2)"),
            ("Normal(m, 1)", "1 + z**2"),
            ("Gamma(3, rate=2 + m)", "z"),
            ("Bernoulli(sigmoid(m))", "1 + 2*z"),
            ("Poisson(2 + m)", "1 + z"),
            ("Uniform(1, 3 + m)", "z"),
        ]
    )
    cost = pick(["log({})", "1/({})", "1/(1 + {})", "({})**-2", "sqrt({})"]).format(f"sum({term})/K")
    return Case({"z[K]": law}, cost, pick(["expectation", "gradient"]), {}, "K", "inf", (64, 256, 4096))


def small_scale(pick):
    measure = pick(
        ["Normal(m, s)", "Normal(m, s)", "Laplace(m, s)", "Logistic(m, s)", "Normal(m, sqrt(s))", "Gumbel(m, s)"]
    )
    cost = pick(
        ["softplus(x)", "tanh(2*x)", "atan(x)**2", "1/(1 + x**2)", "sqrt(1 + x**2)", "relu(x)*sigmoid(x)", "sin(x**2)"]
    )
    quantity = pick(["expectation", "gradient", "variance", "variance"])
    return Case(measure, cost, quantity, {"name": pick(ESTIMATORS)}, "s", 0, (2**7, 2**8, 2**12))


KINDS = [closed_form, many_copies, small_scale]


def quantity_of(case):
    problem = sg.Problem(case.measure, case.cost)
    if case.quantity in ("expectation", "gradient"):
        return problem.expectation() if case.quantity == "expectation" else problem.gradient("m")
    return getattr(problem.estimator(wrt="m", **case.estimator), case.quantity)()


def verdict(case, terms, m, error=0):
    """The quantity less the terms, over the remainder's order, must not grow. `error` spoils the last coefficient."""
    quantity, x = quantity_of(case), sp.Symbol(case.name)
    try:
        series = quantity.series(case.name, case.point, terms=terms, at={"m": m})
        coefficients = [series.coefficient(e).evaluate({"m": m}, digits=20).value for e in series.exponents]
    except sg.NoAnswer as refusal:
        return "refused", str(refusal)
    if series.formula is not None:
        near = {x: sp.Integer(3), sp.Symbol("m"): sp.Rational(m)}
        total = sum(c * mpmath.mpf(3) ** float(e) for c, e in zip(coefficients, series.exponents, strict=True))
        if float(series.formula.subs(near)) != pytest.approx(float(total), rel=1e-9):
            return "wrong", "the formula differs from the coefficients' digits"
    rests = []
    for distance in case.distances:
        at = sp.Integer(distance) if case.point else sp.Rational(1, distance)
        try:
            value = quantity.evaluate({"m": m, case.name: at}, digits=18)
        except sg.NoAnswer as refusal:
            return "not judged", str(refusal)
        with mpmath.workdps(40):
            parts = [c * mpmath.mpf((at**e).evalf(40)) for c, e in zip(coefficients, series.exponents, strict=True)]
            parts[-1:] = [part * (1 + error) for part in parts[-1:]]
            noise = value.error + 1e-17 * sum(map(abs, parts))
            scale = float(series.remainder.subs(x, at)) or float(distance) ** -12
            rests.append((abs(value.value - sum(parts)) / scale, noise / scale))
    *earlier, (last, noise) = rests
    return ("right", "") if last - noise <= 2 * max(map(sum, earlier)) else ("wrong", f"the rest grows: {rests}")


def drawn(seed, index):
    pick = random.Random(f"{seed}/{index}").choice
    return KINDS[index % len(KINDS)](pick), pick([1, 2, 2, 3]), pick(["0.7", "-0.4", "0", "1", "0.25"])


@pytest.mark.parametrize(
    "index", [*(3, 17, 46), *(pytest.param(i, marks=pytest.mark.slow) for i in (1, 2, 4, 5, 7, 8, 12, 13))]
)
def test_a_random_series_agrees_with_the_digits(index):
    assert verdict(*drawn(1, index)) == ("right", "")


def test_a_wrong_coefficient_is_seen():
    case = Case("Normal(m, s)", "cos(2*x)", "expectation", {}, "s", 0, (2**7, 2**8, 2**12))
    assert [verdict(case, 2, "0.7", error)[0] for error in (0, 1e-3)] == ["right", "wrong"]


if __name__ == "__main__":
    counts = Counter()
    for index in range(int(sys.argv[1])):
        asked = drawn(int(sys.argv[2]), index)
        outcome, why = verdict(*asked)
        counts[KINDS[index % len(KINDS)].__name__, outcome] += 1
        if outcome != "right":
            sys.stdout.write(f"{index} {outcome} {asked}: {why}\n")
    sys.stdout.writelines(f"{kind}, {outcome}: {n}\n" for (kind, outcome), n in sorted(counts.items()))
