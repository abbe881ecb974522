"""Holds a posterior's moments against the dense grid, and against the gradient side's normalised `Density`."""

import math

import symgrad as sg

from .cases import dense_moments

DIGITS = 9
GRID_ERROR = 2e-12  # of a standard deviation, or of the variance


def judge(case, *, with_gradient_side=False, seconds=3):
    """The outcome is "right", "refused", "wrong", or "right twice" with the gradient side. A remark follows."""
    try:
        data = {"y": case.rows} if case.rows else None
        model = sg.Model(log_prior=case.text, log_likelihood=case.likelihood, data=data)
        found = model.posterior(digits=DIGITS, temperature=case.temperature)
    except (sg.InputError, sg.Undefined) as refusal:
        return "right" if case.verdict in str(refusal) else "wrong", f"{refusal} Expected: {case.verdict}."
    except sg.NoAnswer as refusal:
        return "refused", str(refusal)
    if case.verdict != "finite":
        return "wrong", f"It has a variance of {found.variance[0]}. Expected: {case.verdict}."
    mean, variance = dense_moments(case)
    values, scales = (found.mean[0], found.variance[0]), (math.sqrt(variance) + abs(mean) / 1000, variance)
    for value, truth, scale in zip(values, (mean, variance), scales, strict=True):
        if not abs(float(value) - truth) <= float(value.error) + GRID_ERROR * scale:
            return "wrong", f"{float(value)!r} ± {float(value.error):.1e}, but the grid gives {truth!r}."
    others = gradient_side_moments(case, mean, seconds) if with_gradient_side else None
    for value, other, scale in zip(values, others or (), scales, strict=False):
        if not abs(float(value) - float(other)) <= float(value.error + other.error) + GRID_ERROR * scale:
            return "wrong", f"{value}, as on the grid, but the gradient side gives {other}."
    return "right twice" if others else "right", ""


def gradient_side_moments(case, mean, seconds):
    """None where it refuses, or is slow."""
    rows = [case.likelihood.replace("y", f"({y})") for y in case.rows]
    text = f"({' + '.join([case.text, *rows])})/{case.temperature}".replace("theta", "x")
    ends = {name: end for name, end in (("low", case.low), ("high", case.high)) if math.isfinite(end)}
    try:
        with sg.time_limit(seconds):
            measure = sg.Density(text, normalize=True, **ends)
            return [
                sg.Problem(measure, cost).expectation().evaluate({}, digits=7) for cost in ("x", f"(x - ({mean!r}))**2")
            ]
    except sg.NoAnswer:
        return None
