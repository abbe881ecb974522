"""Float intervals and envelopes of random expressions must hold the values that mpmath finds at points."""

import mpmath
import numpy as np
import pytest

from symgrad._balls.float_intervals import FloatInterval, IntervalFunction
from symgrad._base.errors import InputError
from symgrad._integrate.convergence.envelopes import Envelope, EnvelopeArithmetic, EnvelopeFunction, PowerTerm
from symgrad._symbolic.log_space import in_log_space
from symgrad._symbolic.reading import read

mp = mpmath.mp.clone()
mp.dps = 120


def tame(u):
    if abs(u) > 1e30:
        raise OverflowError
    return u


def positive(u):
    if not u > 0:
        raise OverflowError
    return u


FORMS = {
    "({} + {})": lambda a, b: a + b,
    "({} - {})": lambda a, b: a - b,
    "({} * {})": lambda a, b: a * b,
    "({} / {})": lambda a, b: a / b,
    "max({}, {})": max,
    "min({}, {})": min,
    "log(exp({}) + exp({}))": lambda a, b: mp.log(mp.exp(tame(a)) + mp.exp(tame(b))),
    "({})**2": lambda a: a**2,
    "({})**3": lambda a: a**3,
    "sqrt({})": lambda a: mp.sqrt(positive(a)),
    "log({})": lambda a: mp.log(positive(a)),
    "exp({})": lambda a: mp.exp(tame(a)),
    "abs({})": abs,
    "step({})": lambda a: mp.mpf(a > 0),
    "sin({})": lambda a: mp.sin(tame(a)),
    "cos({})": lambda a: mp.cos(tame(a)),
    "atan({})": mp.atan,
    "cosh({})": lambda a: mp.cosh(tame(a)),
    "sigmoid({})": lambda a: 1 / (1 + mp.exp(-tame(a))),
    "softplus({})": lambda a: mp.log1p(mp.exp(tame(a))),
    "loggamma({})": lambda a: mp.loggamma(positive(tame(a))),
    "(loggamma({0} + 2.5) - loggamma({0}))": lambda a: mp.loggamma(positive(tame(a)) + 2.5) - mp.loggamma(a),
}


def random_function(rng, depth):
    if not depth:
        a, b = rng.choice([-2, -0.5, 0.25, 1, 3], size=2).tolist()
        return f"({a}*x + {b}*y)", lambda x, y: a * x + b * y
    form = list(FORMS)[rng.integers(len(FORMS)) if rng.random() < 0.6 else rng.integers(4)]
    texts, parts = zip(
        *(random_function(rng, rng.integers(depth)) for _ in range(max(form.count("{}"), 1))), strict=True
    )
    return form.format(*texts), lambda x, y: FORMS[form](*(part(x, y) for part in parts))


def values(function, points, y):
    for point in points:
        try:
            yield point, function(point, mp.mpf(y))
        except (OverflowError, ZeroDivisionError):
            continue


@pytest.mark.parametrize("seed", [0, *(pytest.param(k, marks=pytest.mark.slow) for k in range(1, 8))])
def test_bounds_hold_the_values(seed):
    rng, rows, informative = np.random.default_rng(seed), np.array([-1.5, 0.0, 2.0]), 0
    for _ in range(60):
        text, function = random_function(rng, 4)
        try:
            expr, inputs = in_log_space(read(text)), [read("x"), read("y")]
        except InputError:  # two parts cancelled under a logarithm or a quotient
            continue
        low, high = sorted(rng.normal(size=2) * 10.0 ** rng.integers(-1, 2))
        (interval,) = IntervalFunction(inputs, [expr])(FloatInterval(low, high), rows)
        ray, log_radius = PowerTerm(rng.choice([-1.0, 0.5]), rng.choice([1.0, 1.0, -1.0])), int(rng.choice([1, 3, 10]))
        (envelope,) = EnvelopeFunction(inputs, [expr])(EnvelopeArithmetic(log_radius), Envelope(ray, ray), rows)
        for k, y in enumerate(rows):
            least, most = (np.broadcast_to(end, 3)[k] for end in interval)
            for x, value in values(function, map(mp.mpf, np.linspace(low, high, 7)), y):
                slack = 1e-9 * (1 + abs(value))
                assert least - slack <= value <= most + slack, (text, x, y)
            terms = [[mp.mpf(float(np.broadcast_to(part, 3)[k])) for part in term] for term in envelope]
            for x, value in values(function, (ray.c * mp.exp(ray.p * log_radius * t) for t in (1, 1.5, 3, 6)), y):
                r = (x / ray.c) ** ray.p
                least, most = (c * r**p * mp.log(r) ** q for c, p, q in terms)
                slack = 1e-9 * abs(value) + 1e-14
                assert least - slack <= value <= most + slack, (text, x, y)
                informative += bool(most - least < abs(value))
    assert informative > 150
