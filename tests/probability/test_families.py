"""What every family inherits, at points drawn from the typical ranges that its parameters declare."""

import random

import numpy as np
import pytest
import sympy as sp
from scipy import integrate, special, stats

import symgrad as sg
from symgrad._probability.families import FAMILIES
from symgrad._symbolic.functions import plain
from symgrad._symbolic.nodes import Joint

SCIPY = {
    "Normal": stats.norm,
    "LogNormal": lambda mu, sigma: stats.lognorm(sigma, scale=np.exp(mu)),
    "TruncatedNormal": lambda m, s, low, high: stats.truncnorm((low - m) / s, (high - m) / s, m, s),
    "Uniform": lambda low, high: stats.uniform(low, high - low),
    "Exponential": lambda rate: stats.expon(scale=1 / rate),
    "Gamma": lambda shape, rate: stats.gamma(shape, scale=1 / rate),
    "Beta": stats.beta,
    "Weibull": lambda shape, scale: stats.weibull_min(shape, scale=scale),
    "VonMises": lambda loc, concentration: stats.vonmises_line(concentration, loc),
    "Laplace": stats.laplace,
    "Logistic": stats.logistic,
    "Gumbel": stats.gumbel_r,
    "Cauchy": stats.cauchy,
    "StudentT": stats.t,
    "Bernoulli": stats.bernoulli,
    "Binomial": stats.binom,
    "Poisson": stats.poisson,
    "Geometric": lambda p: stats.geom(p),
    "Categorical": lambda a, b: stats.rv_discrete(values=(range(3), special.softmax([a, b, 0]))),
    "Density": lambda a, low: stats.pareto(a, scale=low),
    "Mass": lambda r, p: stats.nbinom(r, p),
}
WRITTEN_OUT = {
    "Mass": ("Mass(log(binomial(x + r - 1, x)) + r*log(p) + x*log(1 - p), low=0)", {"r": 2.5, "p": 0.6}),
    "Geometric": ("Geometric(p, start=1)", {"p": 0.3}),
    "Categorical": ("Categorical(logits=[a, b, 0])", {"a": 0.4, "b": -1.0}),
    "Density": ("Density(log(a) + a*log(low) - (a + 1)*log(x), low=low)", {"a": 2.5, "low": 0.5}),
}
COST = "1/(1 + (x - 1)**2)"


class Family:
    def __init__(self, name):
        self.name = name
        if name in WRITTEN_OUT:
            self.text, self.at = WRITTEN_OUT[name]
        else:
            draw, declared = random.Random(name), FAMILIES[name].parameters
            self.text = f"{name}({', '.join(f'{p.name}={p.name}' for p in declared)})"
            self.at = {p.name: round(draw.uniform(*p.typical), None if p.domain == "count" else 2) for p in declared}
        self.problem = sg.Problem(self.text, COST)
        ((self.x, self.measure),) = self.problem._objective.measures.items()
        self.wrts = [key for key in self.at if key != "n"]

    def peer(self, **moved):
        return SCIPY[self.name](*(self.at | moved).values())

    def slope(self, wrt, function):
        """A central difference through SciPy's distribution."""
        up, down = (function(self.peer(**{wrt: self.at[wrt] + h})) for h in (1e-5, -1e-5))
        return (up - down) / 2e-5

    def numeric(self, expr, *variables):
        return sp.lambdify(variables, plain(expr).subs({sp.Symbol(k, real=True): v for k, v in self.at.items()}))


@pytest.fixture(params=[name for name, family in FAMILIES.items() if not issubclass(family, Joint)])
def family(request):
    return Family(request.param)  # a family with no SciPy counterpart above fails every test


def test_the_density_matches_scipy(family):
    peer = family.peer()
    for x in peer.ppf([0.1, 0.5, 0.9]):
        ours = family.numeric(family.measure.log_density(sp.Rational(x)))()
        assert ours == pytest.approx((peer.logpmf if family.measure.discrete else peer.logpdf)(x), rel=1e-10)


def test_the_mass_is_one(family, agree):
    agree(sg.Problem(family.text, "sigmoid(x) + sigmoid(-x)").expectation().evaluate(family.at, method="quadrature"), 1)


def test_the_score_has_mean_zero_where_the_support_is_fixed(family):
    for wrt in family.wrts:
        mean = sg.Problem(family.text, 1).estimator("score", wrt=wrt).mean()
        assert (mean.evaluate(family.at, 10).value == 0) == (wrt not in ("low", "high"))


def test_the_path_gives_the_law(family):
    if family.measure.discrete:
        with pytest.raises(sg.InputError, match="discrete"):
            family.problem.estimator("pathwise", wrt=family.wrts[0])
        return
    t = sp.Symbol("t", real=True)
    standard, peer = family.measure.standard(t), family.peer()
    path, density, ends = (
        family.numeric(standard.path, t),
        family.numeric(standard.density, t),
        (standard.low, standard.high),
    )
    with np.errstate(over="ignore"):
        mean = integrate.quad(lambda t: np.arctan(path(t)) * density(t), *(float(family.numeric(e)()) for e in ends))[0]
    assert mean == pytest.approx(peer.expect(np.arctan), rel=1e-6)
    for wrt in family.wrts:
        for u in (0.2, 0.9):
            rate = family.problem.sample_derivative(wrt).evaluate(family.at | {"x": peer.ppf(u)})
            assert float(rate) == pytest.approx(family.slope(wrt, lambda law, u=u: law.ppf(u)), rel=1e-5, abs=1e-8)


@pytest.mark.slow
def test_the_gradient_and_the_measure_valued_triple_equal_the_densitys_derivative(family):
    def objective(law):
        options = {} if family.measure.discrete else {"epsabs": 1e-13, "epsrel": 1e-13}
        return law.expect(lambda x: 1 / (1 + (x - 1.0) ** 2), **options)

    for wrt in family.wrts:
        names = [name for name in family.problem.estimators(wrt) if name.startswith("measure-valued")]
        for quantity in (family.problem.gradient(wrt), *(family.problem.estimator(n, wrt=wrt).mean() for n in names)):
            assert float(quantity.evaluate(family.at, 10)) == pytest.approx(family.slope(wrt, objective), rel=1e-5)


@pytest.mark.parametrize("log_density", ["-x**2/2", "-a*x**2 - log(pi)/2", "-x**4 - a"])
def test_a_density_that_is_not_normalised_is_refused(log_density):
    with pytest.raises(sg.InputError, match="not normalised"):
        sg.Problem(sg.Density(log_density), "a*x**2").gradient("a").evaluate({"a": 1})
