"""Awkward problems against an oracle that shares no code with the package.

The oracle evaluates the typed text in float64, with dual numbers for derivatives. It finds the break points by a scan,
integrates each piece by the tanh-sinh rule, and takes one-sided differences for gradients. Parameters are small dyadic
numbers, so that ties are frequent and exact. A case is one quantity at one point.

For a longer run, give the number of cases and a seed:  python tests/gradients/test_against_oracle.py 20000 1
"""

import ast
import random
import sys
from collections import Counter
from functools import cache, partial
from itertools import count
from typing import NamedTuple

import numpy as np
import pytest
from scipy import special

import symgrad as sg


class Family(NamedTuple):
    """A measure as the package reads it, and as text for the oracle. `velocity` is dx/dθ, where it is explicit."""

    text: str
    log_density: str
    low: str = "-inf"
    high: str = "inf"
    velocity: tuple[tuple[str, str], ...] = ()
    reach: float = 2.0**8  # how far out the tails are followed
    discrete: bool = False


T, HEAVY = "((x - m)/s)", 2.0**36
SHIFT, LOGIT = (("m", "1"), ("s", T)), "x*log(p) + ({} - x)*log(1 - p)"
FAMILIES = [
    Family("Normal(0, 1)", "-x**2/2 - log(2*pi)/2"),
    Family("Normal(m, s)", f"-{T}**2/2 - log(2*pi*s**2)/2", velocity=SHIFT),
    Family("Laplace(m, s)", f"-abs({T}) - log(2*s)", velocity=SHIFT),
    Family("Logistic(m, s)", f"-{T} - 2*softplus(-{T}) - log(s)", velocity=SHIFT),
    Family("Gumbel(m, s)", f"-{T} - exp(min(-{T}, 50)) - log(s)", velocity=SHIFT),
    Family("Cauchy(m, s)", f"-log(pi*s*(1 + {T}**2))", velocity=SHIFT, reach=HEAVY),
    Family("StudentT(4, m, s)", f"log(3/8/s) - 5/2*log(1 + {T}**2/4)", velocity=SHIFT, reach=HEAVY),
    Family("LogNormal(m, 1/2)", "-2*(log(x) - m)**2 - log(x*sqrt(pi/2))", "0", velocity=(("m", "x"),), reach=2.0**20),
    Family("TruncatedNormal(m, 1, low=0)", "-(x - m)**2/2 - log(sqrt(pi/2)*erfc(-m/sqrt(2)))", "0"),
    Family("Uniform(m, m + s)", "-log(s)", "m", "m + s", SHIFT),
    Family("Exponential(rate=s)", "log(s) - s*x", "0", velocity=(("s", "-x/s"),)),
    Family("Gamma(a, rate=s)", "a*log(s) + (a - 1)*log(x) - s*x - loggamma(a)", "0", velocity=(("s", "-x/s"),)),
    Family("Beta(a, 2)", "log(a*(a + 1)*(1 - x)) + (a - 1)*log(x)", "0", "1"),
    Family("Weibull(shape=2, scale=s)", "log(2*x/s**2) - (x/s)**2", "0", velocity=(("s", "x/s"),)),
    Family("VonMises(m, s)", "s*cos(x - m) - log(2*pi*i0(s))", "m - pi", "m + pi", (("m", "1"),)),
    Family("Density(log(a) + (a - 1)*log(x), low=0, high=1)", "log(a) + (a - 1)*log(x)", "0", "1"),
    Family("Bernoulli(p)", LOGIT.format(1), "0", "1", discrete=True),
    Family(
        "Binomial(3, p)", f"log(6) - loggamma(x + 1) - loggamma(4 - x) + {LOGIT.format(3)}", "0", "3", discrete=True
    ),
    Family("Poisson(s)", "x*log(s) - s - loggamma(x + 1)", "0", discrete=True),
    Family("Geometric(p, start=1)", "log(p) + (x - 1)*log(1 - p)", "1", discrete=True),
    Family("Categorical(logits=[m, 0, -m])", "m*(1 - x) - log(1 + exp(m) + exp(-m))", "0", "2", discrete=True),
    Family("Mass(log(1 - p) + x*log(p), low=0)", "log(1 - p) + x*log(p)", "0", discrete=True),
]
VALUES = dict.fromkeys("mkc", (0, 0, 0, 1, 1, -1, 2, 0.5, -0.5))
VALUES |= {"s": (1, 1, 2, 0.5), "a": (1, 2, 3, 1.5), "p": (0.5, 0.25, 0.75)}

LEAVES = ["x", "x", "x", "-x", "x - k", "k - x", "x - c", "c*x", "k*x + c", "x + m", "2*x - 1", "k", "c", "k - c"]
LEAVES += ["x**2 - k", "x**3 - k**3", "x*(x - c)", "exp(x) - c", "k*exp(x) - 1"]
KINKS = ["relu({})", "abs({})", "step({})", "sign({})", "min({}, {})", "max({}, {})"] * 2
KINKS += ["clip({}, k, c)", "where({} >= k, {}, {})", "({} <= {})", "({} == {})", "relu({}) - k", "c - abs({})"]
WHOLES = ["{}"] * 10 + ["{} + {}", "{} - {}", "{}*{}", "x*{}", "c*{}", "{}**2"] * 2
WHOLES += ["sqrt(relu({}))", "sqrt({})", "log({})", "1/{}", "exp(log({}))", "sqrt(k*x)*{}", "tanh({})", "cos({})"]


def kinked(draw, depth):
    form = draw.choice(KINKS if depth else LEAVES)
    parts = (kinked(draw, depth - 1 if i == 0 else 0) for i in range(form.count("{}")))
    return f"({form.format(*parts)})"


def random_cost(draw):
    form = draw.choice(WHOLES)
    depths = [draw.choice([1, 2, 2] if form.count("{}") == 1 else [0, 1, 1]) for _ in range(form.count("{}"))]
    return ast.unparse(ast.parse(form.format(*(kinked(draw, depth) for depth in depths))))


class NoVerdict(Exception):
    """The oracle cannot tell, so the case is left out."""


class NotReal(Exception):
    """The quantity is undefined."""


class Divergent(Exception):
    """The quantity is infinite or undefined."""


SMOOTH = {
    "exp": (np.exp, np.exp),
    "log": (np.log, lambda u: 1 / u),
    "sqrt": (np.sqrt, lambda u: 0.5 / np.sqrt(u)),
    "cos": (np.cos, lambda u: -np.sin(u)),
    "tanh": (np.tanh, lambda u: 1 - np.tanh(u) ** 2),
    "erfc": (special.erfc, lambda u: -2 * np.exp(-(u**2)) / np.sqrt(np.pi)),
    "softplus": (partial(np.logaddexp, 0), special.expit),
    "loggamma": (special.gammaln, special.digamma),
    "i0": (special.i0, special.i1),
}
KINKED = {
    "relu": (lambda u: np.maximum(u, 0), lambda u: 1.0 * (u > 0)),
    "abs": (np.abs, np.sign),
    "step": (lambda u: (u > 0) + 0 * u, np.zeros_like),
    "sign": (np.sign, np.zeros_like),
}
COMPARISONS = {ast.GtE: np.greater_equal, ast.LtE: np.less_equal, ast.Eq: np.equal}
tree = cache(lambda text: ast.parse(text, mode="eval").body)


def plus(a, b):
    """A sum that cancels to rounding error is a tie."""
    return np.where(abs(a + b) < 4e-15 * abs(a), 0.0, a + b)


def dual(node, values, rates, switches):
    """The value of a parsed text, which is NaN where it is undefined, and its derivative. Fills in `switches`."""

    def extreme(side, first, second):
        switches.append(gap := plus(first[0], -second[0]))
        share = (1 + side * np.sign(gap)) / 2
        return np.where(share > 0, first[0], second[0]) + 0 * gap, share * first[1] + (1 - share) * second[1]

    def of(part):
        return dual(part, values, rates, switches)

    match node:
        case ast.Constant(value=number):
            return np.float64(number), 0.0
        case ast.Name(id=name):
            return np.float64({"pi": np.pi, "inf": np.inf, **values}[name]), rates.get(name, 0.0)
        case ast.UnaryOp(operand=operand):
            return tuple(-part for part in of(operand))
        case ast.Compare(left=left, ops=[relation], comparators=[right]):
            gap = plus(of(left)[0], -of(right)[0])
            switches.append(gap := np.where(abs(gap) < 4e-15, 0.0, gap))  # as for c − abs(x − c) against a tiny x
            return COMPARISONS[type(relation)](gap, 0) + 0 * gap, 0.0
        case ast.BinOp(left=left, op=operator, right=right):
            (a, da), (b, db) = of(left), of(right)
            if isinstance(operator, ast.Add | ast.Sub):
                sign = 1 if isinstance(operator, ast.Add) else -1
                return plus(a, sign * b), da + sign * db
            if isinstance(operator, ast.Div):
                switches.append(b)
                return np.where(b == 0, np.nan, a / b), (da - a * db / b) / b
            return (a * b, da * b + a * db) if isinstance(operator, ast.Mult) else (a**b, b * a ** (b - 1) * da)
    name, (first, *others) = node.func.id, map(of, node.args)
    if name == "where":
        return tuple(np.where(first[0] != 0, *pair) + 0 * first[0] for pair in zip(*others, strict=True))
    if name == "clip":
        return extreme(-1, extreme(1, first, others[0]), others[1])
    if name in ("min", "max"):
        return extreme(1 if name == "max" else -1, first, others[0])
    (u, du), (function, slope) = first, (SMOOTH | KINKED)[name]
    switches += [u] * (name in (*KINKED, "log", "sqrt"))
    value = np.where((u == 0) & (name == "log"), np.nan, function(u))
    return value, np.where(du == 0, 0.0, slope(u) * du)  # a flat piece stays flat under a root


def plain(text, values):
    return dual(tree(text), values, {}, [])[0]


def break_points(texts, at, low, high):
    """Where some switch changes its sign or vanishes, to rounding error."""

    def signs(x):
        switches = []
        for text in texts:
            dual(tree(text), {**at, "x": x}, {}, switches)
        return sum((3.0**i * np.sign(np.nan_to_num(u)) for i, u in enumerate(switches[:33])), 0 * x)

    near = np.arange(-128, 129) / 16
    x = np.unique(np.clip([*near, *np.geomspace(8, 2**12, 60), *-np.geomspace(8, 2**12, 60), low, high], low, high))
    left, right = x[:-1], x[1:]
    changes = np.diff(signs(x)) != 0
    for _ in range(8):
        x = np.linspace(left[changes], right[changes], 65, axis=1)
        left, right, changes = x[:, :-1], x[:, 1:], np.diff(signs(x), axis=1) != 0
        if changes.sum() > 200:
            raise NoVerdict
    found = (left[changes] + right[changes]) / 2
    return np.where(abs(found - np.round(found * 2**20) / 2**20) < 1e-13, np.round(found * 2**20) / 2**20, found)


STEPS = np.arange(-34, 35) / 12  # the outermost nodes are about 10⁻¹² of a piece from its ends
NODES = special.expit(np.pi * np.sinh(STEPS))
WEIGHTS = NODES * NODES[::-1] * np.pi * np.cosh(STEPS) / 12


class Estimate(NamedTuple):
    value: float
    error: float


class Rule:
    """Nodes and weights for one problem at one point."""

    def __init__(self, family, cost, at):
        self.family, self.cost, self.at = family, cost, at
        low, high = np.clip([plain(family.low, at), plain(family.high, at)], -family.reach, family.reach)
        if family.discrete:
            self.x = np.arange(low, high + 1)[:, None]
            lengths = 1.0
        else:
            powers = 2.0 ** np.arange(-1, np.log2(family.reach))
            found = break_points((cost, family.log_density), at, low, high)
            ends = np.unique(np.clip([*found, *powers, *-powers, 0, low, high], low, high))
            ends = ends[np.append(True, np.diff(ends) > 1e-10)]
            self.x = ends[:-1, None] + np.diff(ends)[:, None] * NODES
            lengths = np.diff(ends)[:, None] * WEIGHTS
        self.values = {**at, "x": self.x}
        self.weights = lengths * np.exp(plain(family.log_density, self.values))
        if "exp(x)" in cost and family.reach > 2**8:
            raise NoVerdict  # it overflows
        self.f = plain(cost, self.values) + 0 * self.x
        if np.isnan(self.f).any():
            raise NotReal if np.isnan(self.f).mean(axis=1).max() > 0.5 else NoVerdict

    def mean(self, g):
        terms = np.where(self.weights == 0, 0, g * self.weights)
        if not np.isfinite(terms).all():
            raise NoVerdict
        size, far = abs(terms), abs(self.x) / self.family.reach
        tail, before = size[far > 1 / 2].sum(), size[(far > 1 / 4) & (far <= 1 / 2)].sum()
        if tail > 0.95 * before and tail > 1e-9:
            raise Divergent
        error = 4 * tail + 1e-12 * size.sum()
        if "exp(x)" in self.cost:  # further out, float64 loses exp(x) beside 1, or 1 beside exp(x)
            error += size[abs(self.x) > 25].sum()
        if not self.family.discrete:
            edge, inner = size[:, [0, -1]], size[:, [8, -9]]
            height = abs(g + 0 * self.x)
            pole = height[:, [0, -1]] > 1e5 * (1 + height[:, [8, -9]])
            if ((edge > 0.9 * inner) & (pole | (edge > 1e-4))).any():
                raise Divergent
            if (pole & (edge == 0)).any():  # the density underflows there
                raise NoVerdict
            error += 4 * edge.sum() + abs(terms.sum() - 2 * terms[:, ::2].sum())
            error += size[np.ptp(self.x, axis=1) < 4e-5].sum()  # rounding blurs a triple root this widely
        return Estimate(terms.sum(), error)

    def draw(self, name, wrt):
        """One draw of an estimator, at each node."""
        rates = {wrt: 1.0}
        if name == "pathwise":
            rates["x"] = plain(dict(self.family.velocity).get(wrt, "0"), self.values)
        slope = dual(tree(self.cost), self.values, rates, [])[1]
        score = dual(tree(self.family.log_density), self.values, rates, [])[1] if name == "score" else 0
        return self.f * score + slope


@cache
def rule(family, cost, point):
    return Rule(family, cost, dict(point))


def expectation(family, cost, at):
    found = rule(family, cost, tuple(at.items()))
    return found.mean(found.f)


@cache
def gradient(family, cost, point, wrt):
    at, slopes = dict(point), []
    centre = expectation(family, cost, at)
    for steps in (2.0 ** np.array([-11, -12, -13]) * side for side in (1, -1)):
        try:
            beside = [expectation(family, cost, at | {wrt: at[wrt] + h}) for h in steps]
        except (NotReal, Divergent):
            raise NoVerdict from None  # the point is on the edge of the domain
        if max(found.error for found in (centre, *beside)) > 1e-7 * (1 + abs(centre.value)):
            raise NoVerdict
        q = np.array([found.value - centre.value for found in beside]) / steps
        if abs(q[2]) > 1.2 * abs(q[1]) > 1.44 * abs(q[0]) > 1:
            raise Divergent
        slopes.append(Estimate(2 * q[2] - q[1], 10 * abs(2 * q[2] - 3 * q[1] + q[0]) + 1e-5 * (1 + abs(q[2]))))
    (right, left), error = (slope.value for slope in slopes), sum(slope.error for slope in slopes)
    if abs(right - left) > 100 * error:
        raise NotReal
    if abs(right - left) > error or (0 in (right, left) and 0 < abs(right - left) < 1e-14):  # a corner may be tiny
        raise NoVerdict
    return Estimate((right + left) / 2, error)


def oracle(family, cost, quantity, at):
    (kind, name, wrt), point = quantity, tuple(at.items())
    if kind == "expectation":
        return expectation(family, cost, at)
    if kind == "gradient":
        return gradient(family, cost, point, wrt)
    found = rule(family, cost, point)
    g = found.draw(name, wrt)
    mean = found.mean(g)
    if kind == "variance":
        spread = found.mean((g - mean.value) ** 2)
        return Estimate(spread.value, spread.error + mean.error**2)
    truth = gradient(family, cost, point, wrt) if kind == "bias" else Estimate(0, 0)
    return Estimate(mean.value - truth.value, mean.error + truth.error)


def expected(*case):
    """An Estimate, NotReal or Divergent; or None where the oracle cannot tell."""
    try:
        with np.errstate(all="ignore"):
            found = oracle(*case)
    except (NotReal, Divergent, NoVerdict) as outcome:
        return None if isinstance(outcome, NoVerdict) else type(outcome)
    return found if found.error < 1e-3 * (1 + abs(found.value)) else None


def judge(ask, truth):
    """The outcome of one case, and what the package said."""
    try:
        with sg.time_limit(120):
            value = ask()
    except sg.OutOfTime as error:
        return "timed out", error
    except sg.SymgradError as error:
        if isinstance(truth, Estimate):
            return "wrong" if isinstance(error, sg.Undefined) else "refused", error
        return "right" if isinstance(error, sg.Undefined | sg.InputError) else "refused", error
    except Exception as error:
        return "crashed", repr(error)
    if isinstance(truth, Estimate):
        close = abs(float(value) - truth.value) <= 10 * truth.error + 2e-6 * abs(truth.value) + 1e-9
        return "right" if close else "wrong", value
    return "right" if truth is Divergent and np.isinf(float(value)) else "wrong", value


def names_in(*texts):
    return sorted(
        {node.id for text in texts for node in ast.walk(tree(text)) if isinstance(node, ast.Name)} & {*VALUES}
    )


def problem_cases(draw, points):
    """The outcome of each case of one random problem, with a line that describes it."""
    family, cost = draw.choice(FAMILIES), random_cost(draw)
    names, method = names_in(family.text, cost), draw.choice(["auto"] * 9 + ["quadrature"])
    quantities = [("expectation", "", "")]
    if names:
        wrt = draw.choice(names)
        moves = wrt in dict(family.velocity) or wrt not in names_in(family.text)
        name = draw.choice(["score", "pathwise"]) if moves else "score"
        quantities += [("gradient", "", wrt), *((kind, name, wrt) for kind in ("mean", "variance", "bias"))]
    problem = cache(lambda: sg.Problem(family.text, cost))
    estimator = cache(lambda: problem().estimator(name, wrt=wrt))

    def ask(kind, at):
        if kind in ("expectation", "gradient"):
            return getattr(problem(), kind)(*[wrt] if kind == "gradient" else []).evaluate(at, 7, method)
        return getattr(estimator(), kind)().evaluate(at, 7, method)

    for point in dict.fromkeys(tuple((n, draw.choice(VALUES[n])) for n in names) for _ in range(points)):
        for quantity in quantities:
            truth = expected(family, cost, quantity, dict(point))
            outcome, said = judge(partial(ask, quantity[0], dict(point)), truth) if truth else ("left out", "")
            shown = f"{truth.value:.7g}" if isinstance(truth, Estimate) else getattr(truth, "__name__", "")
            yield outcome, f"{family.text} | {cost} | {' '.join(quantity)} {dict(point)} {method} | {shown} | {said}"
    rule.cache_clear()
    gradient.cache_clear()


def run(cases, seed, points=8):
    """Yields outcomes until that many cases have been judged."""
    judged = 0
    for number in count():
        for outcome, line in problem_cases(random.Random(f"{seed}.{number}"), points):
            yield outcome, line
            judged += outcome != "left out"
            if judged == cases:
                return


@pytest.mark.parametrize(("cases", "seed"), [(120, 0), pytest.param(300, 1, marks=pytest.mark.slow)])
def test_no_answer_is_wrong(cases, seed):
    outcomes = list(run(cases, seed, points=2))
    assert [line for outcome, line in outcomes if outcome in ("wrong", "crashed")] == []
    assert sum(outcome == "right" for outcome, _ in outcomes) > 0.8 * cases


@pytest.mark.parametrize(
    ("cost", "kind", "k", "truth"),
    [
        ("relu(x - k)", "expectation", 0, (2 * np.pi) ** -0.5),
        ("step(x**3 - k**3)", "gradient", 0, -((2 * np.pi) ** -0.5)),
        ("relu(relu(x) - k)", "gradient", 0, NotReal),
        ("sqrt(k*x)", "expectation", 1, NotReal),
        ("1/abs(x - k)", "expectation", 1, Divergent),
    ],
)
def test_the_oracle_knows_these_from_paper_and_sees_a_wrong_answer(cost, kind, k, truth):
    found = expected(FAMILIES[0], cost, (kind, "", "k"), {"k": k})
    assert found is truth or found.value == pytest.approx(truth, rel=1e-5)
    assert judge(lambda: 0.4, found)[0] == "wrong"


if __name__ == "__main__":
    counts = Counter(dict.fromkeys(("right", "refused", "timed out", "wrong", "crashed", "left out"), 0))
    for outcome, line in run(*map(int, sys.argv[1:])):
        counts[outcome] += 1
        if counts.total() % 1000 == 0:
            sys.stderr.write(f"{counts.total()} so far, {counts['right']} right\n")
        if outcome not in ("right", "left out"):
            sys.stdout.write(f"{outcome}: {line}\n")
    sys.stdout.write(", ".join(f"{n} {outcome}" for outcome, n in counts.items()) + "\n")
