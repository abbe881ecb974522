"""Stochastic gradient Hamiltonian Monte Carlo, with unit mass and a momentum that is never redrawn."""

import sympy as sp

from symgrad._sgmcmc.kernels.update import ETA, FRICTION, NOISE, THETA, Update, grad

_p = sp.Symbol("p", real=True)

SGHMC = Update.of(
    "sghmc",
    "SGHMC",
    (_p, (1 - ETA * FRICTION) * _p - ETA * grad(THETA) + sp.sqrt(2 * FRICTION * ETA) * NOISE),
    (THETA, THETA + ETA * _p),
)
