"""The burn-in on a posterior that is not Gaussian, from a start that is far from its mode."""

import math

import numpy as np
import sympy as sp

from symgrad._sgmcmc.laws import questions
from symgrad._sgmcmc.laws.analysis import Analysis
from symgrad._sgmcmc.laws.moments.matrix_free import eigenbasis_of
from symgrad._sgmcmc.models.likelihood import LikelihoodTarget

_LONGEST_FLOW = 1e4  # in relaxation times of the slowest direction


def burn_in_from_afar(analysis: Analysis, target: LikelihoodTarget, tolerance: sp.Rational) -> int:
    """The linearised chain's burn-in, or a longer one if the true gradient is weaker on the way to the mode.

    That is common: below its mode a Poisson likelihood's gradient levels off. The way is followed along the
    preconditioned gradient flow, whose time is turned into steps by the rate of the slowest direction.
    """
    from scipy.integrate import solve_ivp

    kernel, near = analysis.kernel, analysis.ask(questions.BurnIn(tolerance))
    with analysis.locked("The burn-in"):
        basis, start = eigenbasis_of(kernel), np.array(kernel.start, dtype=float)
        scale, slowest = basis.basis * np.sqrt(float(kernel.temperature) / basis.eigenvalues), basis.eigenvalues.min()
        inwards = np.linalg.inv(scale)  # to posterior standard deviations from the mode
        pull = -inwards @ basis.basis @ basis.basis.T / slowest

        def arrival(_: float, x: np.ndarray) -> float:
            return float(np.linalg.norm(x) - 1)

        arrival.terminal = True  # type: ignore[attr-defined]
        try:
            flow = solve_ivp(
                lambda _, x: pull @ target.gradient((basis.mode + scale @ x)[None], None)[0],
                (0, _LONGEST_FLOW),
                inwards @ (start - basis.mode),
                "BDF",
                jac=lambda _, x: pull @ target.derivatives((basis.mode + scale @ x)[None])[1][0] @ scale,
                events=arrival,
                rtol=0.01,
                atol=0.05,
            )
        except ValueError:  # the gradient is not finite on the way
            return near
        if flow.status != 1:  # it starts at the mode, or ends at another one
            return near
        there = kernel.changed(start=tuple(map(sp.Rational, basis.mode + scale @ flow.y[:, -1])))
        approach = math.ceil(flow.t[-1] / analysis.ask(questions.DecayRate()))
        return max(near, approach + analysis.on(there).ask(questions.BurnIn(tolerance)))
