"""Stochastic gradient Hamiltonian Monte Carlo, with unit mass and a momentum that is never redrawn."""

import sympy as sp

from symgrad._sgmcmc.kernels.update import Update, grad
from symgrad._sgmcmc.symbols import ETA, FRICTION, NOISE, THETA

_p = sp.Symbol("p", real=True)

SGHMC = Update.from_assignments(
    "sghmc",
    "SGHMC",
    (_p, (1 - ETA * FRICTION) * _p - ETA * grad(THETA) + sp.sqrt(2 * FRICTION * ETA) * NOISE),
    (THETA, THETA + ETA * _p),
)
