"""Where θ is the only state: the first correction to the chain's stationary density, as a formula in U.

The density p of a Markov chain with moves Δ is stationary when its flux vanishes. The Kramers–Moyal expansion writes
that flux as Σ (−∂)ʳ⁻¹(E[Δʳ]·p)/r!. Putting p = exp(−U/T)·(1 + ηᵏ·c) in it, the lowest terms that are left give c.
"""

from dataclasses import dataclass
from functools import lru_cache

import sympy as sp

from symgrad._sgmcmc.kernels.update import Update, grad
from symgrad._sgmcmc.laws.small_steps.jump_moments import GRADIENTS, HIGHEST_ORDER, NOISES, BatchMean, small_step
from symgrad._sgmcmc.laws.small_steps.taylor import BATCH_GRADIENTS
from symgrad._sgmcmc.models.scalar import ESTIMATE
from symgrad._sgmcmc.refusals import BeyondSolver
from symgrad._sgmcmc.symbols import ETA, MODE, NOISE, THETA
from symgrad._symbolic import functions as fn
from symgrad._symbolic.steps import Calculation, Display, Prose, Section

U, V, CORRECTION, DENSITY = (sp.Function(name, real=True)(THETA) for name in ("U", "V", "c", "p"))
STEP_SHARE, BATCH_SHARE = (sp.Function(name)(THETA) for name in ("c_s", "c_b"))

_E = sp.Function("E")
_MOVE, _NORMAL, _BATCH_NOISE = sp.symbols("Delta Z xi", real=True)
_OTHER_MEAN = sp.Function("W", real=True)(THETA)
_ORDINALS = ("first", "second", "third", "fourth")
_SLOWEST = 3  # the highest power of η at which the move's variance may start


@dataclass(frozen=True)
class DensityCorrection:
    """The density is proportional to exp(−U/T)·(1 + η**order·c + ...), with c = `step` + `batch`."""

    order: int
    step: sp.Expr
    batch: sp.Expr
    section: Section


@lru_cache(maxsize=32)
def density_correction(update: Update, temperature: sp.Expr, is_noisy: bool) -> DensityCorrection | None:
    """For any U. None if the chain does not tend to the posterior, or has no bias up to `HIGHEST_ORDER`."""
    new = update.with_noise(sp.sqrt(temperature)).composed()
    if len(new) > 1:
        raise BeyondSolver("The formula for the bias needs an update whose only state is θ.")
    move = _without_control_variate(new[THETA] - THETA)
    step = small_step({THETA: THETA + move}, update.normals, is_noisy)
    square = step.jump_moments(2 * _SLOWEST, 0, most_first=2).get((2, 0), [])
    if (first := next((m for m, c in enumerate(square) if c), 1)) % 2:
        return None
    boltzmann = sp.exp(-U / temperature)
    for order in range(1, HIGHEST_ORDER + 1):
        last = first // 2 + order
        moments, other = _moments(step.jump_moments(2 * last, 0))
        flux = sp.Add(*map(_flux_term, moments))
        named = {_E(_MOVE**r): moment for r, moment in moments.items()}
        trial = boltzmann * (1 + ETA**order * CORRECTION)
        terms = sp.expand(flux.xreplace(named).xreplace({DENSITY: trial}).doit() / boltzmann)
        lower = (term for term in sp.Add.make_args(terms) if term.as_coeff_exponent(ETA)[1] < last)
        if sp.cancel(sp.Add(*lower)) != 0:
            return None
        rest, weighted = terms.coeff(ETA, last).as_independent(CORRECTION, as_Add=True)
        if (slope := sp.expand(sp.cancel(-rest / weighted.coeff(CORRECTION.diff(THETA))))) != 0:
            break
    else:
        return None

    steps = Calculation.start(sp.Function("J")(THETA), Prose("the terms of the expansion that count"), flux)
    steps = steps.apply(Prose("insert the moments"), lambda line: line.xreplace(named))
    cancelled = Prose("insert the density, and differentiate; the terms below {} cancel", ETA**last)
    steps = steps.apply(cancelled, lambda _: boltzmann * ETA**last * terms.coeff(ETA, last))
    if has_shares := is_noisy and other is None:
        alone = sp.expand(slope.subs(V, 0).doit())
        shares = [
            _integration(STEP_SHARE, Prose("the terms without {}", V), alone),
            _integration(BATCH_SHARE, Prose("the terms with {}", V), sp.expand(slope - alone)),
        ]
    else:
        shares = [_integration(CORRECTION, Prose("up to a constant"), slope)]
    f = sp.Function("f")(THETA)
    blocks: tuple[Prose | Calculation | Display, ...] = (
        Prose(
            "On a batch the gradient is {}, where the noise {} has mean 0 and variance {}.",
            *(U.diff(THETA) + _BATCH_NOISE, _BATCH_NOISE, V),
        )
        if is_noisy
        else Prose("Each step uses the whole gradient {}.", U.diff(THETA)),
        Prose("With {} standard normal, one step moves {} by", Prose.listing(list(map(_named, update.normals))), THETA),
        Display(_MOVE, _written(move, is_noisy)),
        Prose("Up to terms in {}, which are dropped from here on, its moments are", ETA ** (last + 1)),
        *(Display(name, value) for name, value in named.items()),
        Prose(
            "and the others are 0. {}A density {} is stationary when no probability flows past any point. Try one "
            "that is proportional to {}. By the Kramers–Moyal expansion, the flow in one step is",
            *(Prose("Here {} is the mean of {} over batches. ", _OTHER_MEAN, other) if other else "", DENSITY, trial),
        ),
        steps,
        Prose("It vanishes when"),
        Display(CORRECTION.diff(THETA), slope),
        Prose(
            "So {} is the sum of the step's share {} and the batch's {}, up to a constant:",
            *(CORRECTION, STEP_SHARE, BATCH_SHARE),
        )
        if has_shares
        else Prose("So"),
        *shares,
        Prose(
            "For any function {}, the chain's mean of it is then the posterior's plus {}, with the covariance taken "
            "under the posterior.",
            *(f, ETA**order * sp.Function("Cov")(f, CORRECTION)),
        ),
    )
    title = Prose("The density to {} order in the step size", _ORDINALS[order - 1])
    section = Section(title, blocks, key=("density", move, is_noisy))
    return DensityCorrection(order, shares[0].result, shares[1].result if has_shares else sp.S.Zero, section)


def _without_control_variate(move: sp.Expr) -> sp.Expr:
    """If each gradient stands less the one at the mode, that only changes what the batch's noise is."""
    shift = sp.Dummy()
    if move.has(grad(MODE)) and sp.expand(move.replace(grad, lambda at: grad(at) + shift) - move) != 0:
        raise BeyondSolver("The formula for the bias needs the gradient at the mode to be a control variate.")
    return move.xreplace({grad(MODE): sp.S.Zero})


def _moments(jumps: dict[tuple[int, int], list[sp.Expr]]) -> tuple[dict[int, sp.Expr], sp.Expr | None]:
    """E[Δʳ] in U and V. They may hold one further mean over batches; what it is the mean of comes second."""
    noise, its_slope = (NOISES[gradient] for gradient in BATCH_GRADIENTS[:2])
    known = {BatchMean(noise**2): V, BatchMean(noise * its_slope): V.diff(THETA) / 2}
    others = sp.Tuple(*(c for series in jumps.values() for c in series)).atoms(BatchMean) - known.keys()
    if len(others) > 1 or any(mean.free_symbols - {BATCH_GRADIENTS[0], noise} for mean in others):
        raise BeyondSolver("The formula for the bias would need more of the batch's noise than its variance.")
    known |= dict.fromkeys(others, _OTHER_MEAN) | {g: U.diff(THETA, k + 1) for k, g in enumerate(GRADIENTS)}
    moments = {
        r: sp.factorial(r) * sp.Add(*(c.xreplace(known) * sp.sqrt(ETA) ** m for m, c in enumerate(series)))
        for (r, _), series in jumps.items()
    }
    spelled = {BATCH_GRADIENTS[0]: U.diff(THETA) + _BATCH_NOISE, noise: _BATCH_NOISE}
    other = next((mean.args[0].xreplace(spelled) for mean in others), None)
    return {r: sp.expand(fn.plain(moment)) for r, moment in moments.items()}, other


def _named(normal: sp.Symbol) -> sp.Symbol:
    return _NORMAL if normal == NOISE else sp.Symbol(f"Z_{normal.name[1:]}", real=True)


def _written(move: sp.Expr, is_noisy: bool) -> sp.Expr:
    here = {grad(THETA): U.diff(THETA) + (_BATCH_NOISE if is_noisy else 0)}
    normals = {z: _named(z) for z in move.free_symbols if z.name.startswith("z")}
    return move.xreplace(here | normals).replace(grad, ESTIMATE)


def _flux_term(r: int) -> sp.Expr:
    carried = _E(_MOVE**r) * DENSITY
    return carried if r == 1 else sp.Derivative(carried, (THETA, r - 1)) * (-1) ** (r - 1) / sp.factorial(r)


def _integration(name: sp.Expr, reason: Prose, slope: sp.Expr) -> Calculation:
    return Calculation.start(name, reason, sp.Integral(slope, THETA)).apply(Prose("integrate"), _by_parts)


def _by_parts(integral: sp.Expr) -> sp.Expr:
    """Integrates multiples of V′, and each term that is linear in its highest derivative of U, from the top down."""
    total, rest = sp.S.Zero, sp.expand(integral.args[0]) if isinstance(integral, sp.Integral) else integral
    highest = max((d.derivative_count for d in rest.atoms(sp.Derivative)), default=0)
    for function, order in [(V, 1), *((U, k) for k in range(highest, 0, -1))]:
        lower = [function.diff(THETA, k) if k else function for k in range(order + 1)]
        names = [sp.Dummy() for _ in lower]
        for term in sp.Add.make_args(rest):
            factor = term.xreplace(dict(zip(lower, names, strict=True))) / names[-1]
            if factor.is_polynomial(*names) and not factor.has(names[-1], THETA):
                primitive = (
                    sp.Poly(factor, names[-2]).integrate().as_expr().xreplace(dict(zip(names, lower, strict=True)))
                )
                total, rest = total + primitive, sp.expand(rest - primitive.diff(THETA))
    weight, integrand = rest.as_independent(THETA, as_Add=False)
    return total + (weight * sp.Integral(integrand, THETA) if rest != 0 else 0)
