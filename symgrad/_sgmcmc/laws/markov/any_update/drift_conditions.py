"""Foster and Lyapunov's drift condition for one parameter and any update with one gradient. `drift` has the idea."""

import numpy as np
import sympy as sp

from symgrad._balls.float_intervals import FloatInterval, IntervalFunction
from symgrad._integrate.convergence.envelopes import Envelope, EnvelopeArithmetic, EnvelopeFunction, PowerTerm
from symgrad._sgmcmc.laws.markov import drift
from symgrad._sgmcmc.laws.markov.any_update.float_update import FloatUpdate
from symgrad._sgmcmc.laws.markov.far_field import UnknownGrowth, far_fields
from symgrad._sgmcmc.models.energies import rays
from symgrad._sgmcmc.symbols import MODE, THETA
from symgrad._symbolic.rough_places import singular_places

_MARGIN = 1e-11
_LOG_RADIUS, _INSIDE = 60.0, 1e30  # envelopes take over beyond the first, and intervals reach past it to the second
_SIDES = np.array([-1.0, 1.0])
_WEAKEST_PULL = -0.9  # a pull of |θ| to this power still outweighs bounded noise in E|θ|⁴


def stability(update: FloatUpdate) -> drift.Stability | None:
    """None where neither argument decides."""
    if len(update.gradients) != 1 or not update.target.energies.is_defined_everywhere:
        return None
    with np.errstate(all="ignore"):
        return _of_affine(update) or _of_inward_move(update)


def _of_affine(update: FloatUpdate) -> drift.Stability | None:
    """Far out the state is multiplied by A + H·b·cᵀ, where H is the batch's curvature. One quadratic form must shrink
    in the mean at both ends of the range of E H, and then it does in between."""
    count, inputs = len(update.variables), [*update.variables, *update.gradients, *update.normals]
    slopes = sp.Matrix([*update.outputs, *update.gradients.values()]).jacobian(inputs)
    calls = sp.Tuple(*update.outputs, *update.gradients.values()).atoms(sp.Function)
    if slopes.free_symbols or not all(call.is_number for call in calls):  # a sign has the slope 0
        return None
    try:
        prior, rows = far_fields(update.target)
    except UnknownGrowth:
        return None
    table = np.array(slopes, dtype=float)
    own, push, place = table[:count, :count], table[:count, count], table[count, :count]
    if len(walls := np.concatenate([prior.walls, rows.walls])):
        is_thrown = push[0] and table[0, count + 1 :].any() and list(update.gradients.values()) == [THETA]
        return drift.transient("") if is_thrown and walls.min() < 0 < walls.max() else None
    each = np.array(np.broadcast_arrays(*rows.curvatures))[..., 0, 0] * update.factor**2
    of_prior, n = np.array(prior.curvatures).ravel() * update.factor**2, update.target.rows
    low, high = of_prior.min() + n * each.min(axis=0).mean(), of_prior.max() + n * each.max(axis=0).mean()
    variance = float(update.batching.variance_factor) * ((each - each.mean()) ** 2).max(axis=0).mean()

    def loss(curvature: float) -> np.ndarray:
        """The map from a quadratic form to what it loses in a step."""
        mean, noise = own + curvature * np.outer(push, place), np.outer(push, place)
        return np.eye(count**2) - np.kron(mean.T, mean.T) - variance * np.kron(noise.T, noise.T)

    for trial in np.linspace(low, high, 5):
        form = np.linalg.lstsq(loss(trial), np.eye(count).ravel())[0]
        least = [np.linalg.eigvalsh(x.reshape(count, count))[0] for x in (form, loss(low) @ form, loss(high) @ form)]
        if min(least) > 1e-14 * np.abs(form).max():
            reason = "far out the gradient is at most linear, and each step shrinks a quadratic form of the state"
            return drift.Stability(True, reason, light_tails=not variance)
    return None


def _of_inward_move(update: FloatUpdate) -> drift.Stability | None:
    """Far out every batch moves θ inwards without overshooting, and the normals add bounded noise.

    A second variable must be a running mean y ← β·y + q(θ, gradient) ≥ 0, whatever value of which θ's move is bounded.
    θ then changes slowly, so that y falls from any start to below twice q's bound over 1 − β.
    """
    (gradient, place), *_ = update.gradients.items()
    if place != THETA or update.anchor is not None or (update.variables[1:] and not update.is_positive):
        return None
    move = update.outputs[0].xreplace(dict.fromkeys(update.normals, sp.S.Zero)) - THETA
    noises = [update.outputs[0].diff(z) for z in update.normals]
    inputs, parts = [THETA, gradient, *update.variables[1:]], [move, *noises]
    is_curved = any(call.has(*update.normals) for call in update.outputs[0].atoms(sp.Function))
    if (
        is_curved
        or sp.Tuple(*parts, *update.outputs[1:]).has(MODE, *update.normals)
        or not _is_tame(inputs, parts, update)
    ):
        return None
    beyond, bounds = EnvelopeArithmetic(_LOG_RADIUS), EnvelopeFunction(inputs, parts)
    far = [rays([-1, 1]), _far_gradient(update, beyond)]

    def is_bounded(found: list[Envelope]) -> bool:
        return all(np.isfinite(beyond.interval(part).size).all() for part in found)

    if update.variables[1:]:
        decay = update.outputs[1].diff(y) if update.outputs[1].is_polynomial(y := update.variables[1]) else y
        if not (
            decay.is_number and 0 <= decay < 1 and is_bounded(bounds(beyond, *far, Envelope.constant(0.0, np.inf)))
        ):
            return None
        (ceiling,) = EnvelopeFunction(inputs[:2], [2 * update.outputs[1].xreplace({y: sp.S.Zero}) / (1 - decay)])(
            beyond, *far
        )
        far.append(Envelope(PowerTerm(0.0), ceiling.high))
    found = bounds(beyond, *far)
    # A gradient that outgrows every power has no envelope. A tamed move needs to know only that it grows.
    is_growing = (beyond.interval(beyond.multiply(Envelope.constant(_SIDES, _SIDES), far[1]), 0.5).low > 1e10).all()
    if (
        len(far) == 2
        and is_growing
        and not sp.Tuple(*parts).has(THETA)
        and is_bounded(tamed := bounds(beyond, far[0], far[0]))
    ):
        found = tamed if (_SIDES * np.array(beyond.interval(tamed[0])) < 0).all() else found
    outward = beyond.multiply(Envelope.constant(_SIDES, _SIDES), found[0])
    is_inward = (beyond.interval(outward, _WEAKEST_PULL).high < 0).all()
    if not (is_inward and (beyond.interval(outward, 1).low > _MARGIN - 2).all() and is_bounded(found[1:])):
        return None
    reason = "far out every batch moves θ inwards, and by too little to overshoot"
    return drift.Stability(True, reason, light_tails=len(far) == 2 and bool((beyond.interval(outward).high < 0).all()))


def _is_tame(inputs: list[sp.Symbol], parts: list[sp.Expr], update: FloatUpdate) -> bool:
    """Whether the update is real at every state, and θ's move and noise are bounded while θ and the gradient are."""

    def ranges(exprs: list[sp.Expr], reach: float) -> list[FloatInterval]:
        given = [FloatInterval(-reach, reach)] * 2 + [FloatInterval(0.0, np.inf)]
        return IntervalFunction(inputs, exprs)(*given[: len(inputs)])

    places = singular_places(sp.Tuple(*parts, *update.outputs[1:]), inputs)
    for place, switch in zip(places, ranges([place.switch for place in places], np.inf), strict=True):
        if not (switch.low > 0 or (switch.low == 0 and place.part.is_Pow and place.part.exp.is_positive)):
            return False
    return all(np.isfinite(part.size) for part in ranges(parts, _INSIDE))


def _far_gradient(update: FloatUpdate, beyond: EnvelopeArithmetic) -> Envelope:
    """On each side, an envelope of every batch's gradient, in the update's own coordinates."""
    model, factor, shape = update.target.energies, update.factor, (max(update.target.rows, 1), 2)
    slopes = EnvelopeFunction(
        [*model.parameters, *model.columns], [x.diff(*model.parameters) for x in (model.prior, model.row)]
    )
    prior, row = slopes(beyond, rays([-factor, factor]), *(column[:, None] for column in model.data))
    if update.has_batch_noise:  # a batch's gradient is a mean of those that single rows would give
        single = beyond.add(prior, beyond.multiply(Envelope.constant(shape[0], shape[0]), row))
        distinct = np.unique(np.stack([np.broadcast_to(x, shape) for end in single for x in end], axis=1), axis=0)
        total = beyond.hull(*(Envelope(PowerTerm(*ends[:3]), PowerTerm(*ends[3:])) for ends in distinct))
    else:
        total = beyond.add(prior, beyond.total(row, shape))
    return beyond.multiply(Envelope.constant(factor, factor), total)
