"""Expectations under a discrete law: by its probability generating function, or value by value."""

import sympy as sp

from symgrad._integrate.closed_form.assumptions import Assumptions
from symgrad._integrate.closed_form.field import Field
from symgrad._integrate.closed_form.pieces import Subinterval, split
from symgrad._integrate.closed_form.rational import Complex, Fraction, NoRule
from symgrad._integrate.closed_form.terms import Feature, coefficients, expand
from symgrad._probability.elimination import summed
from symgrad._probability.null_paths import NullPaths
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.nodes import Expectation, Law
from symgrad._symbolic.steps import Calculation, Lemma, Prose

# A formula is too long to be of use past this many values before the last kink, this degree of polynomial, or this
# power of a complex number.
_CORRECTED, _DEGREE, _TURNS = 100, 40, 8
_Z = sp.Dummy("z", real=True)
_t, _x, _n = sp.symbols("t x n", real=True)

GENERATING = Lemma(
    "generating functions",
    lambda: [
        Prose(
            "Let {} be the mean of {}. Its derivative of order {} is the mean of {}. "
            "A sine or cosine makes {} complex.",
            *(sp.Function("G")(_t), sp.exp(_t * _x), _n, _x**_n * sp.exp(_t * _x), _t),
        ),
    ],
)


GeneratingFunction = tuple[sp.Expr, list[Condition]]  # E[z**x], and the conditions on z > 0 for it to converge


def close(calculation: Calculation, assumed: Assumptions) -> Calculation:
    ((x, law),) = calculation.result.draws.items()
    masses = law.masses()
    if not (masses and fn.innermost_kink(calculation.result.integrand, x)):
        try:
            return calculation.apply(Prose("use the generating function"), lambda node: _generated(node, assumed))
        except NoRule:
            assumed.conditions.clear()
            assumed.provisos.clear()
    if not masses:
        raise NoRule
    total = assumed.unguarded(summed(calculation.result.integrand, x, masses))
    return calculation.apply(Prose("sum over the values"), lambda _: total)


def _from_ratio(law: Law, x: sp.Symbol, assumed: Assumptions) -> GeneratingFunction:
    """Where the ratio of neighbouring masses is (a + b·k)/(k + 1), the series is exponential or binomial."""
    low, high = law.support
    if not (low.is_Integer and low >= 0 and high is sp.oo):
        raise NoRule
    mass = fn.as_product(law.density(x + low))
    in_gammas = mass.replace(fn.binomial, lambda n, k: fn.gamma(n + 1) / fn.gamma(k + 1) / fn.gamma(n - k + 1))
    field = assumed.field(x + 1)
    ratio = field.normal(field.read((x + 1) * fn.substitute(in_gammas, {x: x + 1}) / in_gammas))
    a, b = map(field.expr, coefficients(field, ratio, x, 1))
    first = fn.substitute(mass, {x: sp.S.Zero}, hold_logs=False) * _Z**low
    if b == 0:
        return first * sp.exp(a * _Z), []
    return first * fn.power(1 - b * _Z, -a / b), [Condition(b), Condition(1 - b * _Z)]


def _generated(node: Expectation, assumed: Assumptions) -> sp.Expr:
    """Past its last kink the integrand is smooth. The few values before that are corrected one by one."""
    ((x, law),) = node.draws.items()
    low, generating = law.support[0], law.generating_function(_Z) or _from_ratio(law, x, assumed)
    smooth, start, _ = split(Subinterval(node.integrand, low - 1, sp.oo), x, assumed)[-1]
    last = low - 1
    if smooth != node.integrand:
        if not start.is_number:
            raise NoRule
        last = next((k for k in range(low - 1, _CORRECTED) if assumed.sign_of_number(k + 1 - start) == 1), None)
        if last is None:
            raise NoRule
    total, missed = _smooth_mean(smooth, x, generating, assumed), node.integrand - smooth
    # A mass is a Taylor coefficient of the generating function, which is 0 past the end of the support too.
    derivative, corrections = generating[0], []
    for k in map(sp.Integer, range(last + 1)):
        if k >= low:
            mass = fn.substitute(derivative, {_Z: sp.S.Zero}) / sp.factorial(k)
            corrections.append(NullPaths({}).weighted(mass, fn.substitute(missed, {x: k})))
        derivative = derivative.diff(_Z)
    return total + sp.Add(*corrections)


def _smooth_mean(integrand: sp.Expr, x: sp.Symbol, generating: GeneratingFunction, assumed: Assumptions) -> sp.Expr:
    """With G(z) = E[z**x], E[x**n·z**x] is G times a rational function of z. A wave makes z complex."""
    field = assumed.field()
    zero, z = field.ring.constant(0), field.ring.index(_Z)
    generated, conditions = generating
    total, growth = zero, field.of(_Z * generated.diff(_Z) / generated)
    for term in list(expand(field, field.read(integrand), x)):
        if term.features not in Feature.EXPONENTIAL | Feature.WAVE or len(term.polynomial) > _DEGREE:
            raise NoRule
        constant, rise, _ = map(field.expr, term.exponent)
        phase, frequency = map(field.expr, term.angle)
        for condition in conditions:
            assumed.require(field, Condition(condition.expr.xreplace({_Z: sp.exp(rise)})))
        moment, weight = zero + 1, zero
        for coefficient in term.polynomial:
            weight += coefficient * moment
            moment = growth * moment + field.of(_Z) * moment.derivative(z)
        point = _polar(rise, frequency, field)
        above, below = (_at(Fraction(part), point, field) for part in (weight.top, weight.bottom))
        value = _polar(constant, phase, field) * _turned(generated, rise, frequency, field) * above * below.inverse()
        total += value.imag if term.wave is sp.sin else value.real
    assumed.use(GENERATING)
    return field.collected(total)


def _at(polynomial: Fraction, point: Complex, field: Field) -> Complex:
    zero = field.ring.constant(0)
    total = Complex(zero, zero)
    for coefficient in reversed(coefficients(field, polynomial, _Z)):
        total = total * point + Complex(coefficient, zero)
    return total


def _polar(rise: sp.Expr, angle: sp.Expr, field: Field) -> Complex:
    return Complex(*(field.of(sp.exp(rise) * wave(angle)) for wave in (sp.cos, sp.sin)))


def _turned(generated: sp.Expr, rise: sp.Expr, frequency: sp.Expr, field: Field) -> Complex:
    """G(exp(rise + i·frequency))."""
    if frequency == 0:
        return Complex(field.of(fn.substitute(generated, {_Z: sp.exp(rise)})), field.ring.constant(0))
    if any(not (p.exp.is_Integer and abs(p.exp) <= _TURNS) for p in generated.atoms(sp.Pow) if p.has(_Z)):
        raise NoRule
    point = sp.exp(rise) * (sp.cos(frequency) + sp.I * sp.sin(frequency))
    return Complex(*map(field.of, generated.xreplace({_Z: point}).as_real_imag()))
