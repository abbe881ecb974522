from itertools import accumulate, pairwise, product

import sympy as sp

from symgrad._symbolic.functions import maximum, minimum, relu, substitute
from symgrad._symbolic.nodes import Law, Pair

_LISTED = 4


class Antithetic(Pair):
    """(F⁻¹(u), F⁻¹(1 − u)) for one uniform u, where F is the CDF of the law given."""

    @property
    def marginals(self) -> tuple[Law, Law]:
        return self.args[0], self.args[0]

    def product_moment(self, first: sp.Expr, a: sp.Symbol, second: sp.Expr, b: sp.Symbol) -> sp.Expr | None:
        masses = self.args[0].masses()
        if not masses or len(masses) > _LISTED:
            return None
        spans = [(sp.Integer(k), *ends) for k, ends in enumerate(pairwise(accumulate(masses, initial=sp.S.Zero)))]
        values = first * second
        return sp.Add(
            *(
                relu(minimum(end, 1 - other_start) - maximum(start, 1 - other_end)) * substitute(values, {a: i, b: j})
                for (i, start, end), (j, other_start, other_end) in product(spans, repeat=2)
                if masses[i] != 0 and masses[j] != 0
            )
        )
