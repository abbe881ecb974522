"""Names the cause of a bias, but only one that accounts for all of it.

The true gradient of E[f] has three parts: the mean of f's derivative with the draws held fixed, the score term
E[f·∂log P] of the discrete choices, and what the jumps of f add. The first two are replayed, and the third is the rest.
"""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np

from symgrad.testing._replay.adapter import Replay
from symgrad.testing._replay.differences import Slopes
from symgrad.testing._replay.expectation import Expected, integrated
from symgrad.testing._replay.pilot import PilotRuns, TooLarge, is_out_of_domain
from symgrad.testing._replay.tape import PathTape, Tape

_LARGEST_DENOMINATOR = 64


def constant_factor(mean: np.ndarray, gradient: np.ndarray, tolerance: np.ndarray) -> str | None:
    """With one entry any factor fits, so then only a simple one is named, and only if the errors single it out."""
    precision = np.abs(gradient) / (tolerance + 1e-300)
    best = int(precision.argmax())
    if not precision[best] > 100:
        return None

    def fits(factor: float) -> bool:
        return bool((np.abs(mean - factor * gradient) <= max(1, abs(factor)) * tolerance).all())

    ratio = mean[best] / gradient[best]
    factor = Fraction(ratio).limit_denominator(_LARGEST_DENOMINATOR)
    top, bottom = abs(factor.numerator), factor.denominator
    is_simple = top > 0 and (1 in (top, bottom) or abs(top - bottom) == 1)
    if not (is_simple and precision[best] > 100 * top * bottom and fits(float(factor))):
        is_shared = np.count_nonzero(precision > 100) > 1 and abs(ratio) * precision[best] > 100 and fits(ratio)
        return f"The bias is {ratio - 1:+.2g} times the gradient, in every entry." if is_shared else None
    text = f"The mean is {factor} times the gradient"
    if factor == -1:
        return f"{text}: the sign is reversed, as where a loss is minimised and the objective maximised."
    if factor > 0 and bottom == top + 1:
        return f"{text}. That is (N − 1)/N for N = {bottom}, as where a baseline includes the draw's own reward."
    return f"{text}."


def missing_part(
    objective: Replay,
    point: np.ndarray,
    directions: np.ndarray,
    truth: Slopes,
    mean: np.ndarray,
    tolerance: np.ndarray,
    is_own_gradient: bool,
) -> str | None:
    """`is_own_gradient` says that the mean is that of the library's derivative of the objective itself."""
    if (parts := _smooth_parts(objective, point, directions, truth.pilot)) is None:
        return None
    fixed, score = parts.mean.reshape(2, -1)
    tolerance = tolerance + parts.error.reshape(2, -1).sum(axis=0)
    jumps, bias = truth.value - fixed - score, mean - truth.value
    if not (np.abs(bias) > 10 * tolerance).any():
        return None
    no_score = "a discrete choice has no score term, the objective times the gradient of the choice's log-probability"
    jump = "the objective jumps as a continuous draw varies, and a pathwise gradient misses how the jump moves"
    for missing, cause in ((score, no_score), (jumps, jump), (score + jumps, f"{no_score}; and {jump}")):
        if (np.abs(bias + missing) <= tolerance).all():
            return f"This accounts for the bias: {cause}."
    if is_own_gradient and (np.abs(mean - fixed - bias) <= tolerance).all():
        return (
            "This accounts for the bias: with the noise held fixed, the computed derivative is not the objective's. "
            "Look for a sample() where rsample() was meant, a detached value, or an approximate derivative."
        )
    return None


def _smooth_parts(objective: Replay, point: np.ndarray, directions: np.ndarray, found: PilotRuns) -> Expected | None:
    step = found.rounding ** (1 / 3)

    def value_and_log_mass(answers: list[object], at: np.ndarray) -> np.ndarray:
        value = objective(tape := PathTape(answers), at)[0]
        return np.array([value, sum(math.log(fork.masses[fork.answer]) for fork in tape.forks if fork.masses)])

    def parts(tape: Tape, at: np.ndarray) -> np.ndarray:
        assert isinstance(tape, PathTape)
        objective(tape, at)
        answers = [fork.answer for fork in tape.forks]
        middle, slopes = value_and_log_mass(answers, at), []
        for direction in directions:
            down, up = (side * (value_and_log_mass(answers, at + side * step * direction) - middle) for side in (-1, 1))
            smaller = np.where(np.abs(down) < np.abs(up), down, up)
            crosses_jump = np.abs(up - down) > 100 * step**2 * (1 + np.abs(middle)) + np.abs(smaller)
            slopes.append(np.where(crosses_jump, smaller, (down + up) / 2) / step * [1, middle[0]])
        return np.ravel(slopes, order="F")

    zeros = np.zeros(2 * len(directions))
    noise = zeros + 4 * (found.noise[0] + found.rounding * (found.size[0] + found.spread[0])) / step
    scales = replace(found, center=zeros, size=zeros + found.size[0], spread=zeros, noise=noise)
    try:
        return integrated(parts, point, scales)  # the objective's scan serves, since the parts have its narrow features
    except Exception as error:
        if isinstance(error, TooLarge) or is_out_of_domain(error):
            return None
        raise
