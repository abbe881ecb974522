"""SGLD with a control variate: the batch's gradient at the posterior mode is taken off."""

import sympy as sp

from symgrad._sgmcmc.kernels.update import Update, grad
from symgrad._sgmcmc.symbols import ETA, MODE, NOISE, THETA

SGLD_CV = Update.from_assignments(
    "sgld-cv",
    "SGLD with a control variate",
    (THETA, THETA - ETA * (grad(THETA) - grad(MODE)) + sp.sqrt(2 * ETA) * NOISE),
)
