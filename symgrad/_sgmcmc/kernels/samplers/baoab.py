"""BAOAB splitting, with the two half kicks of neighbouring steps joined so that a step needs one gradient."""

import sympy as sp

from symgrad._sgmcmc.kernels.update import Update, grad
from symgrad._sgmcmc.symbols import ETA, FRICTION, NOISE, THETA

_p = sp.Symbol("p", real=True)
_decay = sp.exp(-FRICTION * ETA)

BAOAB = Update.from_assignments(
    "baoab",
    "BAOAB",
    (_p, _p - ETA * grad(THETA)),
    (THETA, THETA + ETA * _p / 2),
    (_p, _decay * _p + sp.sqrt(1 - _decay**2) * NOISE),
    (THETA, THETA + ETA * _p / 2),
)
