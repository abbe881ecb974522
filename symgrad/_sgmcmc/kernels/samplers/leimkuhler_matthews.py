"""The Leimkuhler-Matthews scheme, which adds the previous step's noise to this step's."""

import sympy as sp

from symgrad._sgmcmc.kernels.update import Update, grad
from symgrad._sgmcmc.symbols import ETA, NOISE, THETA

_w = sp.Symbol("w", real=True)

LEIMKUHLER_MATTHEWS = Update.from_assignments(
    "leimkuhler-matthews",
    "the Leimkuhler–Matthews scheme",
    (THETA, THETA - ETA * grad(THETA) + sp.sqrt(ETA / 2) * (NOISE + _w)),
    (_w, NOISE),
)
