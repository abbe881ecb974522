"""The derivation for a posterior that is not Gaussian: its gradients, the first-order bias, and a numeric check."""

from itertools import count

import numpy as np
import sympy as sp

from symgrad._base.errors import NoAnswer
from symgrad._base.value import Value
from symgrad._render.derivation import Derivation
from symgrad._sgmcmc.estimates import attempt, estimate
from symgrad._sgmcmc.laws.leading_order import correction_of
from symgrad._sgmcmc.laws.markov import first_order
from symgrad._sgmcmc.laws.markov.discrete import METHOD
from symgrad._sgmcmc.laws.markov.refinement import refine
from symgrad._sgmcmc.laws.markov.step import LangevinStep
from symgrad._sgmcmc.laws.markov.transition import TransitionOperator, is_smooth
from symgrad._sgmcmc.laws.small_steps.density_formula import CORRECTION, U, V
from symgrad._sgmcmc.models import quadrature
from symgrad._sgmcmc.models.generalized_linear import PREDICTOR, RESPONSE
from symgrad._sgmcmc.models.likelihood import LikelihoodTarget, PredictorForm
from symgrad._sgmcmc.symbols import ETA, THETA
from symgrad._symbolic import functions as fn
from symgrad._symbolic.steps import Display, Grid, Prose, Section

_CHECKED_DIGITS = 6
_LONG = 6  # operations
_SMALL_BIAS = 2e-3  # of the variance, at the largest of the step sizes from which a slope is extrapolated

_ROWS, _BATCH, _i = sp.symbols("n b i", positive=True, integer=True)
_PRIOR, _ROW = sp.Function("u_0"), sp.Function("u_i")


def derivation(operator: TransitionOperator) -> Derivation:
    kernel, target, step = operator.kernel, operator.target, operator.step
    blocks: list[Section | Prose]
    if form := target.predictor_form:
        subject = Prose("{} regression", form.family.capitalize())
        blocks = [_through_predictor(form) if target.size > quadrature.MOST_PARAMETERS else _model(target)]
    else:
        subject, blocks = Prose("The posterior of {}", Prose.listing(target.energies.parameters)), [_model(target)]
    if operator.has_first_order and step is not None:
        temperature = sp.S.One if kernel.temperature == 1 else first_order.TEMPERATURE
        blocks += [*_batch_noise(step), first_order.first_order_density(temperature).section, _check(operator, step)]
    elif target.size == 1 and is_smooth(target) and (correction := correction_of(kernel)):
        blocks.append(correction.section)
    else:
        blocks.append(
            Prose(
                "The formula for the bias needs one smooth parameter, fresh batches, and an update whose only state "
                "is {} and which tends to the posterior.",
                THETA,
            )
        )
    return Derivation(Section(Prose("{} under {}", subject, kernel.update.title), tuple(blocks)))


def _model(target: LikelihoodTarget) -> Section:
    model = target.energies
    thetas, total = model.parameters, sp.Function("U")(*model.parameters)
    parts = [(_PRIOR(*thetas), model.prior), *[(_ROW(*thetas), model.row)] * bool(target.rows)]
    named = [Prose("{} for {}", symbol, repr(c.name)) for symbol, c in model.columns.items() if symbol.name != c.name]
    blocks: list[Prose | Display] = [
        Prose("The posterior density is proportional to {}, where", sp.exp(-total)),
        Display(total, _PRIOR(*thetas) + (sp.Sum(_ROW(*thetas), (_i, 1, _ROWS)) if target.rows else 0)),
        Prose(
            "Up to constants, minus the log-prior and minus the log-likelihood of one of the {} rows{} are",
            *(f"{target.rows:,}", Prose(", with {},", Prose.listing(named)) if named else ""),
        )
        if target.rows
        else Prose("There is no data. Up to a constant, minus the log-prior is"),
        *(Display(name, _printable(value)) for name, value in parts),
    ]
    gradient = {sp.Derivative(name, a): value.diff(a) for name, value in parts for a in thetas}
    hessian = {
        sp.Derivative(name, b): value.diff(b)
        for name, value in gradient.items()
        for b in thetas[thetas.index(name.variables[0]) :]
    }
    shares, names = _named_shares(list(gradient.values()))
    blocks += [Prose("For short, write"), *shares] if shares else []
    for words, lines in (("Differentiating gives the gradient,", gradient), ("and the Hessian,", hessian)):
        blocks += [Prose(words), *(Display(name, _printable(value.xreplace(names))) for name, value in lines.items())]
    if any(value.has(fn.sigmoid, fn.softplus, fn.logaddexp) for _, value in parts):
        x = sp.Symbol("x", real=True)
        known = (sp.Eq(function(x), function(x).plain(), evaluate=False) for function in (fn.softplus, fn.sigmoid))
        blocks.append(Prose("Here {} and {}.", *known))
    return Section(Prose("The model and its derivatives"), tuple(blocks))


def _named_shares(formulas: list[sp.Expr]) -> tuple[list[Display], dict[sp.Expr, sp.Expr]]:
    """Names for the long sigmoids that a mixture's derivatives repeat. Each is one component's share of a row."""
    shown: list[Display] = []
    names: dict[sp.Expr, sp.Expr] = {}
    taken = {symbol.name for formula in formulas for symbol in formula.free_symbols}
    fresh = (sp.Symbol(name, real=True) for name in (f"r_{k}" for k in count(1)) if name not in taken)
    for share in sorted(set().union(*(formula.atoms(fn.sigmoid) for formula in formulas)), key=sp.default_sort_key):
        if share not in names and sp.count_ops(share) > _LONG:
            shown.append(Display(name := next(fresh), _printable(share)))
            names |= {share: name, fn.sigmoid(-share.args[0]): 1 - name}
    return shown, names


def _printable(expr: sp.Expr) -> sp.Expr:
    return expr.replace(lambda node: isinstance(node, fn.logaddexp), fn.logaddexp.plain)


def _through_predictor(form: PredictorForm) -> Section:
    """With many coefficients, the chain rule is shorter than the derivatives one by one."""
    j, k = sp.symbols("j k", integer=True)
    theta, a, v, mu, o = (sp.IndexedBase(name) for name in ("theta", "a", "v", "mu", "o"))
    offset, mean = o[_i] if form.has_offset else 0, mu[j] if form.prior_means.any() else 0
    prior = Prose("means {} and variances {}", mean, v[j]) if mean != 0 else Prose("variances {}", v[j])
    energy, row, whole = form.cumulant - RESPONSE * PREDICTOR, _ROW(PREDICTOR), sp.Symbol("U")
    first, second = (sp.Derivative(row, (PREDICTOR, order)) for order in (1, 2))
    blocks: tuple[Prose | Display | Grid, ...] = (
        Prose(
            "A row with the features {}{} and the target {} has the predictor {}. Up to a constant, minus its "
            "log-likelihood and the derivatives of that are",
            *(a[_i, j], Prose(", the offset {}", offset) if form.has_offset else "", RESPONSE),
            sp.Eq(PREDICTOR, sp.Sum(a[_i, j] * theta[j], (j, 1, form.features.shape[1])) + offset, evaluate=False),
        ),
        *(Display(name, energy.diff(PREDICTOR, order)) for order, name in enumerate((row, first, second))),
        Prose("With the prior {}, the chain rule gives the gradient and the Hessian of {},", prior, whole),
        Display(sp.IndexedBase("g")[j], (theta[j] - mean) / v[j] + sp.Sum(first * a[_i, j], (_i, 1, _ROWS))),
        Display(
            sp.IndexedBase("H")[j, k],
            sp.IndexedBase("delta")[j, k] / v[j] + sp.Sum(second * a[_i, j] * a[_i, k], (_i, 1, _ROWS)),
        ),
    )
    return Section(Prose("The model and its derivatives"), blocks)


def _batch_noise(step: LangevinStep) -> list[Section]:
    if not step.is_noisy:
        return []
    slope = _ROW(THETA).diff(THETA) - (0 if step.anchor is None else sp.Function("u_i′")(sp.Symbol("m")))
    mean, square = (sp.Sum(slope**power, (_i, 1, _ROWS)) / _ROWS for power in (1, 2))
    finite_population = 1 if step.batching.replace else (_ROWS - _BATCH) / (_ROWS - 1)
    blocks: tuple[Prose | Display | Grid, ...] = (
        Prose(
            "A step draws {} rows {} replacement, and takes {} times their sum for the sum over all rows{}. So the "
            "gradient's variance over batches is a multiple of its terms' variance over the rows:",
            *(_BATCH, "with" if step.batching.replace else "without", _ROWS / _BATCH),
            "" if step.anchor is None else Prose(", less the same at the mode {}", sp.Symbol("m")),
        ),
        Display(V, _ROWS**2 / _BATCH * finite_population * (square - mean**2)),
    )
    return [Section(Prose("The batch's noise"), blocks)]


def _check(operator: TransitionOperator, step: LangevinStep) -> Section:
    """The formula's slopes beside the operator's, for the step alone and with the batch."""
    cases = [("the step alone", step.on_all_rows()), *[("the step and the batch", step)] * step.is_noisy]
    rows, reason = attempt(lambda: [row for label, case in cases for row in _compared(label, case)])
    if rows is None:
        return Section(Prose("A numeric check"), (Prose("There is none for this model. {}", reason),))
    setting = [] if operator.kernel.factor is None else [Prose("A preconditioner multiplies {} by its value.", ETA)]
    blocks: tuple[Prose | Display | Grid, ...] = (
        Prose(
            "For {}, these are the derivatives of the chain's moments in {} at 0. The formula's come from integrating "
            "{} against the posterior, in which {} is the model's own. The check uses none of the steps above: it "
            "solves for the transition operator's law at three small step sizes, and extrapolates.",
            *(operator.kernel.description(), ETA, CORRECTION, U),
        ),
        *setting,
        Grid(("bias from", "of the", "formula", "operator"), tuple(rows)),
    )
    return Section(Prose("A numeric check"), blocks)


def _compared(label: str, step: LangevinStep) -> list[tuple[object, ...]]:
    formula = first_order.first_order_moments(step, _CHECKED_DIGITS)
    mean, variance = _measured_slopes(step, float(formula.variance[0]))
    return [(label, "mean", formula.mean[0], mean), (label, "variance", formula.variance[0], variance)]


def _measured_slopes(step: LangevinStep, variance_slope: float) -> list[Value]:
    """Richardson's extrapolation of (chain's moment − posterior's)/η, from η, η/2 and η/4."""
    truth = quadrature.posterior_moments(step.target, sp.Rational(step.temperature), 12)
    exact = np.array([truth.mean[0], truth.variance[0]], dtype=float)
    curvature = max(1 / mode.spread[0, 0] for mode in step.target.modes) + step.temperature / exact[1]
    eta = _SMALL_BIAS / (abs(variance_slope) / exact[1] + curvature * step.preconditioner[0, 0])
    laws = {size: refine(step.at(size), 11) for size in eta / np.array([1, 2, 4])}
    if max(law.accuracy for law in laws.values()) > 1e-3 * _SMALL_BIAS:
        raise NoAnswer("The operator's law is out of reach at small step sizes.")
    large, middle, small = ((law.fine.moments - exact) / size for size, law in laws.items())
    rough, better = 2 * middle - large, 2 * small - middle
    errors = np.abs(better - rough) / 3 + 5 * sum(law.errors / size for size, law in laws.items())
    best = better + (better - rough) / 3
    return [estimate(value, error, _CHECKED_DIGITS, METHOD) for value, error in zip(best, errors, strict=True)]
