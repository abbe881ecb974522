"""Stochastic gradient Langevin dynamics. Its η is BlackJAX's step size, and half of Welling and Teh's ε."""

import sympy as sp

from symgrad._sgmcmc.kernels.update import Update, grad
from symgrad._sgmcmc.symbols import ETA, NOISE, THETA

SGLD = Update.from_assignments("sgld", "SGLD", (THETA, THETA - ETA * grad(THETA) + sp.sqrt(2 * ETA) * NOISE))
