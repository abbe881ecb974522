"""Decides whether a chain is stable, by what its mean step does far from the origin.

The noise reaches every point, so a chain is geometrically ergodic with a finite variance if E|θ′|² ≤ ρ·|θ|² + C for
some ρ < 1 (Foster and Lyapunov's drift condition). It is transient if every step from far enough out lands further
out (Roberts and Tweedie, Bernoulli 2, 1996). Lengths are those of u = R⁻¹θ, in which there is no preconditioner.
"""

from dataclasses import dataclass, field

import numpy as np
import sympy as sp

from symgrad._balls.floats import FloatFunction
from symgrad._sgmcmc.kernels.kernel import Kernel
from symgrad._sgmcmc.kernels.update import grad
from symgrad._sgmcmc.laws.markov.far_field import FarField, UnknownGrowth, far_fields
from symgrad._sgmcmc.laws.markov.step import LangevinStep
from symgrad._sgmcmc.models.likelihood import LikelihoodTarget
from symgrad._sgmcmc.symbols import ETA

_MARGIN = 1e-11  # relative; a case nearer than this to the border is left undecided
_MOST_FOR_KRONECKER = 30


@dataclass(frozen=True)
class Stability:
    """A verdict, or None where there is no argument for one, with its reason as a clause.

    Attributes:
        may_escape: Whether the chain, once settled, may leave for good. Its law is then only metastable.
        light_tails: Set where the argument also shows that every moment is finite.
        walls: Those that a stable chain can be thrown from.
    """

    stable: bool | None
    reason: str
    may_escape: bool = False
    light_tails: bool = False
    walls: np.ndarray | None = field(default=None, compare=False)


_UNDECIDED = Stability(None, "no drift condition was found for this model and update", may_escape=True)


def stability(kernel: Kernel, target: LikelihoodTarget, step: LangevinStep | None) -> Stability:
    if target.energies.support and not target.energies.is_defined_everywhere:
        return Stability(None, "a step may leave the region in which the log-density is real", may_escape=True)
    try:
        prior, rows = far_fields(target)
    except UnknownGrowth:
        return _UNDECIDED
    if step is not None and kernel.batching.is_independent:
        return _of_langevin(step, prior, rows)
    return _of_any_update(kernel, prior, rows)


def _of_langevin(step: LangevinStep, prior: FarField, rows: FarField) -> Stability:
    walls = np.concatenate([prior.walls, rows.walls]) @ step.factor
    own, each = ([step.factor.T @ corner @ step.factor for corner in part.curvatures] for part in (prior, rows))
    if forms := [part.top_form for part in (prior, rows) if part.top_form is not None]:
        is_clear = not len(walls) and len({form.total_degree() for form in forms}) == len(forms)
        return (
            transient("") if is_clear and _throws_out(max(forms, key=sp.Poly.total_degree), step.factor) else _UNDECIDED
        )
    is_simple = len(own) == 1 and not np.any(each[0] if len(each) == 1 else 1)  # H is one matrix, whatever the batch
    shrinking = step.drift * np.linalg.eigvalsh(own[0][0]) if is_simple else None
    if len(walls):
        return _with_walls(step, walls, prior, rows, shrinking)
    if shrinking is not None and np.abs(shrinking).min() <= _MARGIN * np.abs(shrinking).max():
        # Along some direction nothing pulls in proportion to θ, so a bounded pull has to do.
        is_held = step.target.always_pulls_inwards or _pulls_inwards(step, prior, rows, (-1, 1))
        if is_held and shrinking.min() >= 0 and shrinking.max() < 2 - _MARGIN:
            reason = "far out the gradient pulls inwards, and by too little to overshoot"
            return Stability(True, reason, light_tails=prior.is_bounded and rows.is_bounded)
        if _has_light_power_tails(step, prior, rows):
            return Stability(True, "far out the density falls faster than |θ|⁻³, so each step shrinks E|θ|⁴ there")
        if shrinking.max() < 2 + _MARGIN:
            return _UNDECIDED
    if len(own) == len(each) == 1 and (is_simple or step.target.size <= _MOST_FOR_KRONECKER):
        change = (shrinking * (shrinking - 2)).max() if shrinking is not None else _square_change(step, own[0], each[0])
        if change < 0:
            return _contracting(light_tails=is_simple or not step.is_noisy)
        if change > _MARGIN and (not step.is_noisy or (prior.is_bounded and rows.is_bounded)):
            return Stability(False, "far out the gradient is linear, and a step overshoots, so that E|θ|² grows")
        return _UNDECIDED
    return _contracting(light_tails=not step.is_noisy) if _hull_contracts(step, own, each) else _UNDECIDED


def _contracting(*, light_tails: bool) -> Stability:
    reason = "far out the gradient is at most linear, and each step shrinks E|θ|² by a constant factor"
    return Stability(True, reason, light_tails=light_tails)


def transient(caveat: str) -> Stability:
    reason = (
        "the gradient outgrows every linear function, so a step from far enough out overshoots to further out still. "
        f"{caveat or 'The chain is transient'} at every step size, although runs may look fine"
    )
    return Stability(False, reason, may_escape=True)


def _with_walls(
    step: LangevinStep, walls: np.ndarray, prior: FarField, rows: FarField, shrinking: np.ndarray | None
) -> Stability:
    """A wall w throws the chain along −w. That is into another wall v if v·w < 0, which throws it back, ever further.

    If no two walls face each other, each w·θ has Gaussian tails, so a throw has every moment, and the prior undoes it.
    """
    is_round = shrinking is not None and np.ptp(shrinking) <= _MARGIN * shrinking.max()
    units = walls / np.linalg.norm(walls, axis=1, keepdims=True)
    if any((part @ units.T < -_MARGIN).any() for part in np.array_split(units, len(units) ** 2 // 2**22 + 1)):
        # Between throws, batches that miss the walls could turn the chain away from them all.
        is_sure = is_round or not step.is_noisy or step.target.size == 1 or not len(rows.walls)
        return transient("" if is_sure else "Its mean and variance never settle,")
    if shrinking is None or not (is_round and all(f.is_bounded and f.is_exponential for f in (prior, rows))):
        return _UNDECIDED
    is_pulled = not step.is_noisy and _pulls_inwards(step, prior, rows, (-int(np.sign(walls[0, 0])),))
    if shrinking[0] <= 1 and (shrinking[0] > 0 or (shrinking[0] == 0 and is_pulled)):
        reason = "the gradient is steep on one side only, and what it throws the other way is pulled back"
        return Stability(True, reason, light_tails=True, walls=np.concatenate([prior.walls, rows.walls]))
    return _UNDECIDED


def _pulls_inwards(step: LangevinStep, prior: FarField, rows: FarField, sides: tuple[int, ...]) -> bool:
    """For one parameter: whether the gradient's limit at those ends has the sign of θ."""
    with np.errstate(invalid="ignore"):
        pulls = prior.pulls + (step.target.rows * rows.pulls if step.target.rows else 0)
    return step.target.size == 1 and all(side * pulls[int(side > 0)] > _MARGIN for side in sides)


def _has_light_power_tails(step: LangevinStep, prior: FarField, rows: FarField) -> bool:
    """For one parameter with U′ → 0 and θ·U′ → α, a step from far out changes E θ⁴ by a multiple of (3T − α)·θ².

    If that is negative, the chain converges with its variance, though at a polynomial rate. The batch's noise fades
    with the gradient, unless a control variate adds its own.
    """
    powers = prior.powers + (step.target.rows * rows.powers if step.target.rows else 0)
    is_quiet = step.anchor is None or not step.is_noisy
    return step.target.size == 1 and is_quiet and bool((powers > 3 * step.temperature * (1 + _MARGIN)).all())


def _square_change(step: LangevinStep, own: np.ndarray, each: np.ndarray) -> float:
    """The spectral radius of E[M ⊗ M] less 1, for M = I − h·Ĥ. It is the largest eigenvalue, since M is symmetric."""
    size, h = step.target.size, step.drift
    mean, gaps = own[0] + step.target.rows * each.mean(axis=0), each - each.mean(axis=0)
    spread = np.einsum("nij,nkl->ikjl", gaps, gaps, optimize=True).reshape(size**2, -1) / len(gaps)
    linear = np.kron(mean, np.eye(size)) + np.kron(np.eye(size), mean)
    change = h * h * (np.kron(mean, mean) + step.variance_factor * spread) - h * linear
    top = float(np.linalg.eigvalsh(change)[-1])
    return 0.0 if abs(top) < _MARGIN * h * np.abs(linear).max() else top


def _hull_contracts(step: LangevinStep, own: list[np.ndarray], each: list[np.ndarray]) -> bool:
    """Bounds E|θ − h·Ĥθ|² whichever corners of the hulls are taken, from the eigenvalues alone."""

    def extremes(corners: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        eigenvalues = np.array(np.broadcast_arrays(*map(np.linalg.eigvalsh, corners)))
        return eigenvalues.min(axis=(0, 2)), eigenvalues.max(axis=(0, 2))

    ((least,), (most,)), (lows, highs), n, h = extremes(own), extremes(each), step.target.rows, step.drift
    low, high = least + n * lows.mean(), most + n * highs.mean()
    if not low > _MARGIN * high:
        return False
    if least >= 0 and (lows >= -_MARGIN * highs).all():  # then |Hᵢθ|² ≤ highᵢ·θᵀHᵢθ
        return bool(h * (high + step.variance_factor * highs.max() / max(n, 1)) < 2 - _MARGIN)
    noise = step.variance_factor * np.maximum(lows**2, highs**2).mean()
    return all(h * (value**2 + noise) < (2 - _MARGIN) * value for value in (low, high))


def _throws_out(form: sp.Poly, factor: np.ndarray) -> bool:
    """Whether the top form's gradient keeps some cone of directions, within which it is nowhere 0."""
    size = len(form.gens)
    if size == 2 and form(1, 0) != 0 and not sp.Poly(form.eval(form.gens[1], 1)).count_roots():
        return True
    expr = form.as_expr()
    compiled = FloatFunction(form.gens, [*map(expr.diff, form.gens), *sp.hessian(expr, form.gens)])
    for direction in np.random.default_rng(0).standard_normal((8, size)):
        for _ in range(200):
            values, before = np.array(compiled(*factor @ direction), dtype=float), direction
            image = factor.T @ values[:size]
            direction = image / max(np.linalg.norm(image), 1e-300)
        across = np.eye(size) - np.outer(direction, direction)
        turning = np.linalg.norm(across @ factor.T @ values[size:].reshape(size, size) @ factor @ across, 2)
        if abs(direction @ before) > 1 - _MARGIN and turning < 0.99 * np.linalg.norm(image):
            return True  # the direction is fixed, and draws its neighbours in
    return False


def _of_any_update(kernel: Kernel, prior: FarField, rows: FarField) -> Stability:
    """Where the gradient is the prior's H·θ plus a bounded part, as in logistic regression, an affine update is a
    linear recursion with bounded input, whatever the order of the batches. It is stable if that recursion is."""
    is_linear = all(
        len(f.curvatures) == 1 and f.is_bounded and not len(f.walls) and not f.top_form for f in (prior, rows)
    )
    if not (is_linear and kernel.is_homogeneous) or rows.curvatures[0].any():
        return _UNDECIDED
    state, curvature, remainder = list(kernel.step), sp.Dummy(), sp.Function("remainder")
    step = sp.Matrix([value.replace(grad, lambda u: curvature * u + remainder(u)) for value in kernel.step.values()])
    inputs = {call: sp.Dummy() for call in step.atoms(remainder)}
    slopes = step.xreplace(inputs).jacobian([*state, *inputs.values(), *kernel.update.normals])
    if slopes.free_symbols - {ETA, curvature}:
        return _UNDECIDED
    factor = np.eye(kernel.target.size) if kernel.factor is None else kernel.factor
    curvatures = np.linalg.eigvalsh(factor.T @ prior.curvatures[0][0] @ factor)
    entries = FloatFunction([ETA, curvature], list(slopes[:, : len(state)]))(
        float(kernel.schedule.constant or 1), curvatures
    )
    matrices = np.stack(np.broadcast_arrays(curvatures, *entries)[1:], axis=-1).reshape(-1, len(state), len(state))
    if np.isfinite(matrices).all() and np.abs(np.linalg.eigvals(matrices)).max() < 1 - 1e-14:
        reason = "the gradient is the prior's plus a bounded part, and on the prior alone the update contracts"
        return Stability(True, reason, light_tails=True)
    return _UNDECIDED
