"""An update as an affine map with random coefficients.

On a batch the gradient is affine: grad(e) = H·e − C·1, where H is the batch's Hessian and C the diagonal matrix of
its offsets. Multiplying by a standard normal is a diagonal matrix too, spelled with that normal's number. So each new
variable is a sum of terms coefficient · word · source. A word is a product of those matrices, such as "H0", and a
source is an old variable, the vector of ones, or the posterior mode.
"""

from collections.abc import Sequence

import sympy as sp

from symgrad._sgmcmc.kernels.update import grad
from symgrad._sgmcmc.symbols import MODE
from symgrad._symbolic.sums_of_products import gathered

ONES = sp.S.One
LONGEST_WORD = 8

Form = dict[tuple[str, sp.Expr], sp.Expr]


class NotAffine(Exception):
    """The update has no exact moments here. The message completes "The update ..."."""


def affine_forms(step: dict[sp.Symbol, sp.Expr], normals: Sequence[sp.Symbol]) -> dict[sp.Symbol, Form]:
    """For each variable of a composed update, its coefficient for each (word, source)."""
    sources = {*step, MODE}
    done: dict[sp.Expr, Form] = {}

    def visit(node: sp.Expr) -> Form:
        if node not in done:
            done[node] = {key: value for key, value in build(node).items() if value != 0}
        return done[node]

    def build(node: sp.Expr) -> Form:
        if not node.has(grad, *normals, *sources):
            return {("", ONES): node}
        if node in sources:
            return {("", node): sp.S.One}
        if node in normals:
            return {(str(normals.index(node)), ONES): sp.S.One}
        if node.is_Add:
            return _sum([visit(term) for term in node.args])
        if isinstance(node, grad):
            return _sum([_apply({("H", ONES): sp.S.One}, visit(node.args[0])), {("C", ONES): -sp.S.One}])
        is_power = node.is_Pow and node.exp.is_Integer and 0 < node.exp <= LONGEST_WORD
        if node.is_Mul or is_power:
            factors = [visit(factor) for factor in ([node.base] * int(node.exp) if is_power else node.args)]
            product, *diagonals = sorted(factors, key=_is_diagonal)
            if all(map(_is_diagonal, diagonals)):
                for diagonal in diagonals:
                    product = _apply(diagonal, product)
                return product
        if node.has(grad, *sources):
            raise NotAffine("is not affine in its state")
        raise NotAffine("is not a polynomial of low degree in the noise z")

    return {variable: visit(value) for variable, value in step.items()}


def depth(forms: dict[sp.Symbol, Form]) -> int:
    """How many gradients lie one inside another."""
    return max((word.count("H") + word.count("C") for form in forms.values() for word, _ in form), default=0)


def _is_diagonal(form: Form) -> bool:
    return all(source == ONES and "H" not in word for word, source in form)


def _sum(forms: list[Form]) -> Form:
    return gathered(term for form in forms for term in form.items())


def _apply(matrix: Form, form: Form) -> Form:
    if any(len(left + right) > LONGEST_WORD for left, _ in matrix for right, _ in form):
        raise NotAffine(f"multiplies more than {LONGEST_WORD} gradients or noises together")
    return _sum(
        [{(left + word, source): a * b for (word, source), b in form.items()} for (left, _), a in matrix.items()]
    )
