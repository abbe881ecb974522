"""The symbols in which updates, and the derivations about them, are written."""

import sympy as sp

THETA = sp.Symbol("theta", real=True)
ETA = sp.Symbol("eta", positive=True)
FRICTION = sp.Symbol("gamma", positive=True)
NOISE = sp.Symbol("z", real=True)
# None of these is merely `real`, which would make it one with a user's variable of the same name.
MODE = sp.Symbol("m", extended_real=True)
COUNT = sp.Symbol("t", positive=True)  # 1 in the first step
ROWS, BATCH = sp.symbols("n b", positive=True, integer=True)
