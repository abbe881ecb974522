"""A sampler's stationary moments for one coefficient, derived in symbols from its update."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations_with_replacement

import sympy as sp

from symgrad._balls import precision
from symgrad._base import limits
from symgrad._base.errors import InputError, NoAnswer
from symgrad._probability.families.normal import standard_normal_moment
from symgrad._render.derivation import Derivation, section_of
from symgrad._render.shown import Shown
from symgrad._sgmcmc.kernels.update import Update, grad
from symgrad._sgmcmc.laws.small_steps.formula_series import ChainSeries, in_step_size
from symgrad._sgmcmc.models.scalar import (
    COV,
    DECAY,
    ESTIMATE,
    GRADIENT,
    GRADIENT_VARIANCE,
    HESSIAN,
    HESSIAN_VARIANCE,
    PRECISION,
    VAR,
    E,
    tidy,
)
from symgrad._sgmcmc.symbols import ETA, FRICTION, MODE, NOISE, THETA
from symgrad._symbolic import functions
from symgrad._symbolic.steps import Calculation, Display, Prose, Section

LAG = sp.Symbol("j", integer=True, nonnegative=True)

_MOST_VARIABLES = 3
_MOST_TERMS = 6
_x = sp.Symbol("x", real=True)
_TAKEN = {"x", "m", "H", "g", "Lambda", "V_h", "V_g", "n", "b", "i", "j", "tau", "c", "v_h", "v_g", "M", "D", "P", "T"}
# A free symbol keeps its name, so it cannot have one that stands in the formulas for something else.
_RESERVED = {"x", "H", "g", "Lambda", "V_h", "V_g", "v_h", "v_g", "j"}
_BATCH_MOMENTS = {
    (0, 0): sp.S.One,
    (1, 0): PRECISION,
    (0, 1): sp.S.Zero,
    (2, 0): PRECISION**2 + HESSIAN_VARIANCE,
    (0, 2): GRADIENT_VARIANCE,
    (1, 1): COV(HESSIAN, GRADIENT),
}


@dataclass(frozen=True, eq=False, repr=False)
class ChainFormulas(Shown):
    """A sampler's stationary behaviour for one coefficient, as SymPy expressions.

    Attributes:
        autocorrelation: At lag j. None if the state has several variables.
        max_step_size: None if it has no short form; the derivation then gives the equation that it solves.
        definitions: Λ, m, V_h and V_g as sums over the data. The posterior is Normal with mean m and variance 1/Λ.
    """

    mean: sp.Expr
    variance: sp.Expr
    autocorrelation: sp.Expr | None
    autocorrelation_time: sp.Expr | None
    max_step_size: sp.Expr | None
    definitions: dict[sp.Symbol, sp.Expr]
    derivation: Derivation

    @property
    def second_moment(self) -> sp.Expr:
        """E[θ²], the squared mean plus the variance."""
        return self.mean**2 + self.variance

    def series(self, *, terms: int = 2) -> ChainSeries:
        """The first terms of the mean, the variance and the autocorrelation time as the step size η tends to 0.

        An abbreviation that holds η, such as BAOAB's c, is written out first. SymPy's own `series` would hold it fixed.

        >>> import symgrad as sg
        >>> sg.chain_formulas("baoab").series().variance
        eta*(Lambda*V_g + V_h)/(2*Lambda**2*gamma) + 1/Lambda + O(eta**2)
        """
        count = limits.whole_number("terms", terms, 1, _MOST_TERMS)
        with precision.exclusive("Expanding in a series"):
            mean, variance = (in_step_size(formula, self.definitions, count) for formula in (self.mean, self.variance))
            time = self.autocorrelation_time
            return ChainSeries(mean, variance, None if time is None else in_step_size(time, self.definitions, count))

    def _block(self) -> Section:
        results = {
            E(THETA): self.mean,
            VAR(THETA): self.variance,
            E(THETA**2): self.second_moment,
            sp.Symbol("rho_j"): self.autocorrelation,
            sp.Symbol("tau"): self.autocorrelation_time,
            sp.Symbol("eta_max"): self.max_step_size,
        }
        shown = [Display(name, value) for name, value in results.items() if value is not None]
        where = [Display(name, value) for name, value in self.definitions.items()]
        return Section(section_of(self.derivation).title, (*shown, Prose("where"), *where))


def _collected(line: sp.Expr, unknowns: list[sp.Expr]) -> sp.Expr:
    """A sum with one term for each unknown, in which the line is linear."""
    parts = sp.collect(sp.expand(line), unknowns, evaluate=False, exact=True)
    return sp.Add(*(tidy(coefficient) * unknown for unknown, coefficient in parts.items()))


def _primed(variable: sp.Symbol) -> sp.Symbol:
    return sp.Symbol(f"{variable.name}′", real=True)


def _expect(
    state: list[sp.Symbol], normals: tuple[sp.Symbol, ...], known: dict[sp.Expr, sp.Expr], unknowns: list[sp.Expr]
) -> Callable[[sp.Expr], sp.Expr]:
    """The rule for E[polynomial]. The state, the batch and the noise are independent, so each term is a product."""

    def rule(line: sp.Expr) -> sp.Expr:
        total = sp.S.Zero
        for (h, g, *rest), weight in sp.Poly(sp.expand(line.args[0]), HESSIAN, GRADIENT, *state, *normals).terms():
            powers, of_normals = rest[: len(state)], rest[len(state) :]
            if (h, g) not in _BATCH_MOMENTS:
                raise NoAnswer("The update nests gradients, so it has exact numbers here but no formulas.")
            monomial = sp.Mul(*(variable**power for variable, power in zip(state, powers, strict=True)))
            moment = known.get(E(monomial), E(monomial)) if any(powers) else 1
            noise = sp.Mul(*map(standard_normal_moment, of_normals))
            total += weight * _BATCH_MOMENTS[h, g] * noise * moment
        return _collected(total, unknowns)

    return rule


def _fixed_point(lines: list[Calculation], unknowns: list[sp.Expr]) -> tuple[dict[sp.Expr, sp.Expr], sp.Matrix]:
    """Where each unknown equals its line, by Cramer's rule, and the matrix of the recursion."""
    matrix = sp.Matrix([line.result for line in lines]).jacobian(unknowns)
    constants = sp.Matrix([line.result.xreplace(dict.fromkeys(unknowns, sp.S.Zero)) for line in lines])
    return dict(zip(unknowns, _solve(sp.eye(len(lines)) - matrix, constants), strict=True)), matrix


def _solve(system: sp.Matrix, right: sp.Matrix) -> list[sp.Expr]:
    if (below := _determinant(system)) == 0:
        raise NoAnswer("Part of the update's state never settles, so it has no formulas here. Try its exact numbers.")
    replaced = (system[:, :j].row_join(right).row_join(system[:, j + 1 :]) for j in range(system.rows))
    return [tidy(_determinant(matrix) / below) for matrix in replaced]


def _determinant(matrix: sp.Matrix) -> sp.Expr:
    return sp.expand(matrix.det(method="laplace"))


def _centred_step(update: Update) -> tuple[dict[sp.Symbol, Calculation], dict[sp.Symbol, sp.Expr]]:
    step, decay = update.composed(), sp.exp(-FRICTION * ETA)
    if len(step) > _MOST_VARIABLES:
        raise NoAnswer(f"Formulas need at most {_MOST_VARIABLES} state variables, and the update has {len(step)}.")
    definitions = {DECAY: decay} if any(value.has(decay) for value in step.values()) else {}
    names = {v: sp.Symbol(f"{v.name}_s", real=True) if v.name in _TAKEN else v for v in step}
    state = [_x, *list(names.values())[1:]]

    def centre(line: sp.Expr) -> sp.Expr:
        linear = line.replace(ESTIMATE, lambda at: HESSIAN * (at - MODE) + GRADIENT)
        return _collected(linear.xreplace({THETA: _x + MODE}), [*state, GRADIENT])

    lines = {}
    for variable, (old, value) in zip(state, step.items(), strict=True):
        line = value.subs(decay, DECAY).xreplace(names).replace(grad, ESTIMATE) - (MODE if old == THETA else 0)
        start = Calculation.start(_primed(variable), Prose("one step of the sampler"), line)
        lines[variable] = start.apply(Prose("insert the gradient, and collect terms"), centre)
    return lines, definitions


def derive(update: Update) -> ChainFormulas:
    """Its `definitions` and `derivation` are the update's own. They take the model's lemmas for granted."""
    if taken := [symbol.name for symbol in update.parameters if symbol.name in _RESERVED]:
        raise InputError(f"The formulas use the name {taken[0]} themselves. Give that symbol of the update another.")
    step, definitions = _centred_step(update)
    state, normals = list(step), update.normals or (NOISE,)

    def moments(products: list[tuple[sp.Symbol, ...]], known: dict[sp.Expr, sp.Expr]) -> list[Calculation]:
        rule = _expect(state, normals, known, [E(sp.Mul(*factors)) for factors in products])
        lines = []
        for factors in products:
            name, written = E(sp.Mul(*map(_primed, factors))), E(sp.Mul(*(step[v].result for v in factors)))
            if len(state) == 1:
                line = Calculation.start(name, Prose("insert the step"), written)
                lines.append(line.apply(Prose("expand; use independence"), rule))
            else:  # writing out each product of steps would bury the reader
                lines.append(Calculation.start(name, Prose("insert the step, expand; use independence"), rule(written)))
        return lines

    first = moments([(v,) for v in state], {})
    means, drift = _fixed_point(first, [E(v) for v in state])
    pairs = list(combinations_with_replacement(state, 2))
    second = moments(list(pairs), means)
    squares, growth = _fixed_point(second, [E(a * b) for a, b in pairs])
    mean, variance = MODE + means[E(_x)], tidy(squares[E(_x**2)] - means[E(_x)] ** 2)
    solved = [sp.Eq(name, value, evaluate=False) for name, value in means.items()]
    blocks: list[Prose | Calculation | Display] = [
        Prose(
            "Write {} for the error, and a prime for the value one step later. The step size is {}{}, and {}. "
            "{}The batch, the noise and the present state are independent.",
            sp.Eq(_x, THETA - MODE, evaluate=False),
            ETA,
            Prose(", the friction is {}", FRICTION) if update.uses(FRICTION) else "",
            Prose(
                "{} are fresh, independent standard normal draws"
                if normals[1:]
                else "{} is a fresh standard normal draw",
                Prose.listing(normals),
            ),
            Prose.join("", [Prose("Let {}. ", sp.Eq(*pair, evaluate=False)) for pair in definitions.items()]),
        ),
        *step.values(),
        Prose(
            "Take expectations, with {} and {}:", *(sp.Eq(E(normals[0] ** k), k - 1, evaluate=False) for k in (1, 2))
        ),
        *first,
        Prose(
            "At stationarity a step changes no moment, so {}. The second moments use that, with {} and {}:",
            Prose.join(" and ", solved),
            sp.Eq(E(HESSIAN**2), _BATCH_MOMENTS[2, 0], evaluate=False),
            sp.Eq(E(GRADIENT**2), _BATCH_MOMENTS[0, 2], evaluate=False),
        ),
        *second,
        Prose("Again drop the primes, and solve. The stationary mean is {}, and the variance is", mean),
        Display(VAR(THETA), variance),
        Prose("A long run's average of {} therefore tends to the squared mean plus that variance,", THETA**2),
        Display(E(THETA**2), mean**2 + variance),
    ]
    edge, words = _stability(growth)
    covariances = sp.Matrix([squares[E(_x * v)] - means[E(_x)] * means[E(v)] for v in state])
    lagged, time, memory = _memory(drift, covariances, state)
    section = Section(Prose("The stationary moments"), (*blocks, *words, *memory), key=update)
    results = (mean, variance, lagged, time, edge)
    mean, variance, lagged, time, edge = (None if x is None else functions.plain(x) for x in results)
    return ChainFormulas(mean, variance, lagged, time, edge, definitions, Derivation(section))


def _stability(growth: sp.Matrix) -> tuple[sp.Expr | None, list[Prose | Display]]:
    """The recursion keeps second moments positive, so its spectral radius is an eigenvalue, and passes 1 at a root."""
    determinant = tidy(_determinant(sp.eye(growth.rows) - growth))
    words: list[Prose | Display] = [
        Prose(
            "This holds while the recursion for the second moments contracts. As {} grows, that ends at the first "
            "positive root of the determinant of the equations just solved,",
            ETA,
        ),
        Display(sp.Symbol("D"), determinant),
    ]
    varying = [factor for factor in sp.Mul.make_args(determinant) if factor.has(ETA, DECAY) and not factor.is_positive]
    usual = {symbol: sp.S.Half for symbol in determinant.free_symbols if symbol.is_nonnegative is None}
    line = sp.expand(varying[0]).as_poly(ETA) if len(varying) == 1 and not varying[0].has(DECAY) else None
    if line is None or line.degree() != 1 or not (edge := tidy(-line.nth(0) / line.nth(1))).xreplace(usual).is_positive:
        return None, words
    return edge, [
        *words,
        Prose("So{} the variance is finite only below the step size", ", where this is positive," * bool(usual)),
        Display(sp.Symbol("eta_max"), edge),
    ]


def _memory(
    drift: sp.Matrix, covariances: sp.Matrix, state: list[sp.Symbol]
) -> tuple[sp.Expr | None, sp.Expr | None, list[Prose | Display]]:
    if sp.expand(sp.numer(sp.together(covariances[0]))) == 0:
        return None, None, []
    tau, rho = sp.Symbol("tau"), sp.IndexedBase("rho")[LAG]
    weights = _solve((sp.eye(len(state)) - drift).T, sp.eye(len(state))[:, 0])
    ratios = (sp.factor(covariance / covariances[0]) for covariance in covariances)
    time = tidy(2 * sum(w * r for w, r in zip(weights, ratios, strict=True)) - 1)
    summed = 1 + 2 * sp.Sum(rho, (LAG, 1, sp.oo))
    if len(state) == 1:
        lagged = sp.expand(drift[0]) ** LAG
        words: list[Prose | Display] = [
            Prose(
                "Each step multiplies the covariance with an earlier {} by the factor in the mean, so the "
                "autocorrelation at lag {} is",
                _x,
                LAG,
            ),
            Display(rho, lagged),
            Prose("The autocorrelation time {} is then a geometric series:", summed),
        ]
        return lagged, time, [*words, Display(tau, time)]
    matrix = sp.Symbol("M")
    words = [
        Prose(
            "Each step multiplies the covariances of {} with an earlier {} by the matrix in the means,",
            sp.Tuple(*state),
            _x,
        ),
        Display(matrix, sp.ImmutableMatrix(drift.applyfunc(tidy))),
        Prose(
            "With {} for the autocorrelation at lag {}, the geometric series in {} gives the autocorrelation time {}:",
            *(rho, LAG, matrix, summed),
        ),
    ]
    return None, time, [*words, Display(tau, time)]
