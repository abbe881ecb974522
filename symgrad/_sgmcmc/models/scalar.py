"""The model with one coefficient, in symbols: its posterior by completing the square, and its gradient on a batch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import sympy as sp
from sympy.core.function import AppliedUndef

from symgrad._integrate.closed_form.tidy import factored
from symgrad._sgmcmc.models.linear import (
    NOISE_VARIANCE,
    PRIOR_MEAN,
    PRIOR_VARIANCE,
    LinearTarget,
    datum_energy,
    prior_energy,
    symbolic,
)
from symgrad._sgmcmc.symbols import BATCH, ETA, MODE, ROWS, THETA
from symgrad._symbolic import functions
from symgrad._symbolic.steps import Calculation, Display, Prose, Section

PRECISION = sp.Symbol("Lambda", positive=True)
HESSIAN, GRADIENT = sp.symbols("H g", real=True)
HESSIAN_VARIANCE, GRADIENT_VARIANCE = sp.symbols("V_h V_g", nonnegative=True)
E, VAR, COV, ESTIMATE = (sp.Function(name) for name in ("E", "Var", "Cov", "∇Û"))
DECAY = sp.Symbol("c", positive=True)

# A chain with a short step. It only decides which way round a factor is written.
_TYPICAL = {ETA: sp.Rational(1, 1000), DECAY: sp.Rational(999, 1000), ROWS: sp.Integer(10)}
_i, _j = sp.symbols("i j", integer=True)
_a, _y = sp.IndexedBase("a")[_i], sp.IndexedBase("y")[_i]
_A, _Y = sp.IndexedBase("A")[_j], sp.IndexedBase("Y")[_j]


@dataclass(frozen=True)
class DerivedFormulas:
    """A section, and the definitions of the symbols that it brings in."""

    section: Section
    definitions: dict[sp.Symbol, sp.Expr]


def tidy(expr: sp.Expr) -> sp.Expr:
    """One factored fraction, whose factors are positive for a short step, and for free symbols of ½."""
    parameters = {symbol: sp.S.Half for symbol in expr.free_symbols if symbol.is_nonnegative is None}
    moments = {sp.Dummy(real=True): moment for moment in sorted(expr.atoms(AppliedUndef), key=str)}
    plain = expr.xreplace({moment: name for name, moment in moments.items()})
    return factored(plain, parameters | _TYPICAL, (ETA, GRADIENT_VARIANCE, HESSIAN_VARIANCE)).xreplace(moments)


def _rows(term: sp.Expr) -> sp.Expr:
    return sp.Sum(term, (_i, 1, ROWS))


def _in_sums(line: sp.Expr, rule: Callable[[sp.Sum], sp.Expr]) -> sp.Expr:
    return line.xreplace({total: rule(total) for total in line.atoms(sp.Sum)})


def _term_by_term(total: sp.Sum) -> sp.Expr:
    parts = (term.as_independent(total.variables[0]) for term in sp.Add.make_args(sp.expand(total.function)))
    return sp.Add(*(factor * sp.Sum(rest, *total.limits) for factor, rest in parts))


def _coefficients(line: sp.Expr) -> list[sp.Expr]:
    """Of θ⁰, θ¹ and θ²."""
    expanded = sp.expand(line, deep=False)
    return [expanded.coeff(THETA, power) for power in range(3)]


def energy(prior_mean: sp.Expr) -> sp.Expr:
    """−log(prior × likelihood), less a constant."""
    return prior_energy(THETA, prior_mean) + _rows(datum_energy(_a * THETA, _y))


@cache
def posterior(prior_mean: sp.Expr) -> DerivedFormulas:
    steps = Calculation.start(sp.Function("U")(THETA), Prose("the prior, then the likelihood"), energy(prior_mean))
    steps = steps.apply(Prose("expand the squares"), lambda line: sp.expand(_in_sums(line, _term_by_term)))
    _, linear, quadratic = _coefficients(steps.result)
    definitions = {PRECISION: 2 * quadratic, MODE: -linear / PRECISION}
    named = PRECISION * THETA**2 / 2 - PRECISION * MODE * THETA
    steps = steps.apply(
        Prose("by the definitions of {} and {}", PRECISION, MODE), lambda u: _coefficients(u)[0] + named
    )

    def complete(line: sp.Expr) -> sp.Expr:
        constant, linear, quadratic = _coefficients(line)
        centre = -linear / (2 * quadratic)
        return (THETA - centre) ** 2 * quadratic - quadratic * centre**2 + constant

    blocks: tuple[Prose | Calculation | Display, ...] = (
        Prose(
            "The coefficient {} has a normal prior with mean {} and variance {}. Given {}, each of {} independent "
            "observations {} is normal with mean {} and variance {}. Define",
            *(
                THETA,
                prior_mean if prior_mean != 0 else "0",
                PRIOR_VARIANCE,
                THETA,
                ROWS,
                _y,
                _a * THETA,
                NOISE_VARIANCE,
            ),
        ),
        *(Display(name, value) for name, value in definitions.items()),
        Prose("The posterior density is proportional to {}, where", sp.exp(-steps.name)),
        steps.apply(Prose("complete the square"), complete),
        Prose(
            "Only the square holds {}, so the posterior is normal with mean {} and variance {}. "
            "For a flat prior, put 0 for {}.",
            *(THETA, MODE, 1 / PRECISION, 1 / PRIOR_VARIANCE),
        ),
    )
    return DerivedFormulas(Section(Prose("The posterior"), blocks, key=("posterior", prior_mean)), definitions)


@cache
def _batch_gradient(prior_mean: sp.Expr) -> Section:
    def on_batch(term: sp.Expr) -> sp.Expr:
        return ROWS / BATCH * sp.Sum(term, (_j, 1, BATCH))

    prior, datum = prior_energy(THETA, prior_mean).diff(THETA), datum_energy(_A * THETA, _Y).diff(THETA)
    steps = Calculation.start(
        ESTIMATE(THETA), Prose("differentiate the prior and the likelihood"), prior + on_batch(datum)
    )
    about_mode = HESSIAN * (THETA - MODE) + GRADIENT
    blocks = (
        Prose(
            "Each step draws a fresh batch of {} rows; the row in place {} has the values {} and {}. "
            "The sampler replaces "
            "the sum over all rows by {} times the sum over the batch. Define the batch's curvature, and its "
            "gradient at the posterior mean:",
            *(BATCH, _j, _A, _Y, ROWS / BATCH),
        ),
        Display(HESSIAN, prior.diff(THETA) + on_batch(datum.diff(THETA))),
        Display(GRADIENT, prior.xreplace({THETA: MODE}) + on_batch(datum.xreplace({THETA: MODE}))),
        Prose("Then the gradient on the batch is"),
        steps.apply(Prose("it is linear in {}", THETA), lambda _: about_mode),
        Prose(
            "Every row is as likely in each place, so {} and {}, the values for the full data.",
            sp.Eq(E(HESSIAN), PRECISION, evaluate=False),
            sp.Eq(E(GRADIENT), 0, evaluate=False),
        ),
    )
    return Section(Prose("The gradient on a batch"), blocks, key=("batch gradient", prior_mean))


@cache
def batches(replace: bool, prior_mean: sp.Expr) -> DerivedFormulas:
    t, v = sp.IndexedBase("t"), sp.Symbol("v", nonnegative=True)
    single, pair = VAR(t[1]), COV(t[1], t[2])
    covariance = sp.S.Zero if replace else tidy(sp.solve(ROWS * v + ROWS * (ROWS - 1) * pair, pair)[0])
    steps = Calculation.start(
        VAR(ROWS / BATCH * sp.Sum(t[_j], (_j, 1, BATCH))),
        Prose("all places are alike, and so are all pairs"),
        (ROWS / BATCH) ** 2 * (BATCH * single + BATCH * (BATCH - 1) * pair),
    ).apply(Prose("insert the variance and the covariance"), lambda u: tidy(u.xreplace({single: v, pair: covariance})))
    slope = datum_energy(_a * THETA, _y).diff(THETA)
    definitions = {}
    for name, term in ((HESSIAN_VARIANCE, slope.diff(THETA)), (GRADIENT_VARIANCE, slope.xreplace({THETA: MODE}))):
        over_rows = sp.Symbol(name.name.lower(), nonnegative=True)
        weight, term = term.as_independent(_i, as_Add=False)
        definitions[over_rows] = weight**2 * (_rows(term**2) / ROWS - (_rows(term) / ROWS) ** 2)
        definitions[name] = steps.result.xreplace({v: over_rows})
    why = (
        Prose("Draws with replacement are independent, so {}.", sp.Eq(pair, covariance, evaluate=False))
        if replace
        else Prose(
            "Without replacement, the sum of all {} draws is a constant. Its variance {} is therefore 0, and {}.",
            *(ROWS, ROWS * v + ROWS * (ROWS - 1) * pair, sp.Eq(pair, covariance, evaluate=False)),
        )
    )
    blocks: tuple[Prose | Calculation | Display, ...] = (
        Prose(
            "Let {} be any number that belongs to the row in place {}, with variance {} over the rows. {} Then",
            t[_j],
            _j,
            v,
            why,
        ),
        steps,
        Prose(
            "Apply this to the terms of {} and {}. With {} for their variances over the rows, the variances of {} "
            "and {} over batches are {}:",
            *(HESSIAN, GRADIENT, Prose.join(" and ", list(definitions)[::2])),
            *(HESSIAN, GRADIENT, Prose.join(" and ", list(definitions)[1::2])),
        ),
        *(Display(name, value) for name, value in definitions.items()),
    )
    title = Prose("Batches drawn {} replacement", "with" if replace else "without")
    noise = Section(title, blocks, key=("batches", replace))
    return DerivedFormulas(Section(Prose(""), (_batch_gradient(prior_mean), noise)), definitions)


def on_data(expr: sp.Expr, model: LinearTarget, batch_size: int | None = None) -> sp.Expr:
    """Puts in the model's variances, and the exact value of each sum over its rows."""

    def summed(total: sp.Sum) -> sp.Expr:
        sums = ((c, model.sums.of([0] * p + [1] * q)) for (p, q), c in sp.Poly(total.function, _a, _y).terms())
        return sp.Add(*(c * symbolic(x) for c, x in sums))

    given = {PRIOR_VARIANCE: model.prior_variances[0], NOISE_VARIANCE: model.noise_variance}
    variances = {variance.base: functions.power(value, sp.S.Half) for variance, value in given.items()}
    sizes = {ROWS: model.rows, BATCH: batch_size or model.rows}
    return _in_sums(expr, summed).xreplace({**variances, **sizes, PRIOR_MEAN: model.prior_means[0]})
