"""A SymPy `Sum` for the formulas that users get, which adds its terms one by one.

SymPy's own `evalf` stops at the first tiny term, and so gives 0 for a binomial sum over a large group. Its `doit` looks
for a closed form past 100 terms, with no bound on the time.
"""

from typing import Any

import sympy as sp


class TermwiseSum(sp.Sum):
    """It stays as it is until its number of terms is known."""

    def doit(self, **hints: Any) -> sp.Expr:
        *inner, (index, low, high) = self.limits
        if not (more := high - low).is_Integer:
            return self
        term = self.func(self.function, *inner) if inner else self.function
        return sp.Add(*(term.xreplace({index: low + k}).doit(**hints) for k in range(more + 1)))

    def _eval_evalf(self, prec: int) -> sp.Expr | None:
        return None if self.free_symbols or (terms := self.doit()) == self else terms._evalf(prec)
