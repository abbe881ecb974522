"""Finds where a typed density is 0, as log(step(x)*exp(-x)) and where(x > 0, -x, -inf) are for negative x.

The log-density is taken apart at its kinks, and is −∞ on each branch that has no mass. A branch at an end of the line
narrows the support instead, so that the measure is the one that `low=` and `high=` would have given.
"""

import sympy as sp

from symgrad._symbolic import functions as fn

_MOST_SWITCHES = 8  # each may double the expression
_Log = sp.Function("Log")  # stands for log while its argument may still become 0, where SymPy's would lose the sign


def with_gaps(log_density: sp.Expr, x: sp.Symbol, low: sp.Expr, high: sp.Expr) -> tuple[sp.Expr, sp.Expr, sp.Expr]:
    """The log-density and its bounds, with no mass left out. They are unchanged if no branch is empty."""
    terms = (term.as_coeff_Mul() for term in sp.Add.make_args(log_density))
    held = sp.Add(*(c * (_Log(*f.args) if isinstance(f, sp.log) and c > 0 else f) for c, f in terms))
    if len({kink.switch for kink in held.atoms(fn.Kink)}) > _MOST_SWITCHES:
        return log_density, low, high
    tree = _taken_apart(held, x, low, high)
    if tree is -sp.oo or not tree.has(-sp.oo):
        return log_density, low, high
    tree, start = _trimmed(tree, x, -1)
    tree, end = _trimmed(tree, x, 1)
    if start.is_infinite:  # a branch may have come to the outside only now
        tree, start = _trimmed(tree, x, -1)
    if not tree.has(-sp.oo) and (plain := _without_masks(held)) is not None:
        tree = plain
    return tree, _inner(start, low, fn.maximum), _inner(end, high, fn.minimum)


def _without_masks(expr: sp.Expr) -> sp.Expr | None:
    """Where no factor is 0, step(u) is 1 and relu(u) is u. That keeps the typed form, unless a jump is left."""

    def positive(factor: sp.Expr) -> sp.Expr:
        base, exponent = factor.as_base_exp()
        branches = {base.branch(-1), base.branch(1)} if isinstance(base, fn.Kink) and exponent.is_positive else set()
        return max(branches, key=bool) ** exponent if sp.S.Zero in branches else factor

    plain = expr.replace(_Log, lambda u: sp.log(sp.Mul(*map(positive, sp.Mul.make_args(u)))))
    return None if any(kink.jumps for kink in plain.atoms(fn.Kink)) else plain


def _inner(found: sp.Expr, given: sp.Expr, extreme: type[fn.Kink]) -> sp.Expr:
    return given if found.is_infinite else found if given.is_infinite else extreme(found, given)


def _taken_apart(expr: sp.Expr, x: sp.Symbol, low: sp.Expr, high: sp.Expr) -> sp.Expr:
    """Nested choices, for x from `low` to `high`, among which no logarithm of a kink is left."""
    terms = sp.Add.make_args(expr)
    if -sp.oo in terms or expr.has(_Log(0)):
        return -sp.oo
    kink = fn.innermost_kink(sp.Tuple(*(term for term in terms if term.has(_Log, -sp.oo))), x)
    if kink is None:
        return expr.replace(_Log, sp.log)

    def branch(side: int, low: sp.Expr, high: sp.Expr) -> sp.Expr:
        alike = {other: other.branch(side) for other in expr.atoms(fn.Kink) if other.switch == kink.switch}
        return _taken_apart(fn.substitute(expr, alike, hold_logs=False), x, low, high)

    def between(roots: list[sp.Expr], side: int, low: sp.Expr, high: sp.Expr) -> sp.Expr:
        """`side` is the switch's sign beyond the last root."""
        if not roots or (roots[-1] - low).is_nonpositive:
            return branch(side, low, high)
        if (high - roots[-1]).is_nonpositive:
            return between(roots[:-1], -side, low, high)
        right = branch(side, roots[-1], high)
        return fn.cases(x - roots[-1], between(roots[:-1], -side, low, roots[-1]), right, right)

    if (changes := _sign_changes(kink.switch, x)) is not None:
        return between(*changes, low, high)
    above = branch(1, low, high)
    return fn.cases(kink.switch, branch(-1, low, high), above, above)


def _sign_changes(u: sp.Expr, x: sp.Symbol) -> tuple[list[sp.Expr], int] | None:
    """The zeros of a line or a parabola in order, and its sign beyond them, if no parameter can change either."""
    if not u.is_polynomial(x) or any(power.exp > 2 for power in u.atoms(sp.Pow) if power.has(x)):
        return None
    a, *rest = sp.Poly(u, x).all_coeffs()
    divisors = {p.base: sp.Dummy(real=True, nonzero=True) for p in a.atoms(sp.Pow) if p.exp.is_negative}
    lead = a.xreplace({base: name for base, name in divisors.items() if base.is_Symbol})
    if not (lead.is_positive or lead.is_negative):
        return None
    sign = 1 if lead.is_positive else -1
    if len(rest) == 1:
        return [-rest[0] / a], sign
    if len(rest) == 2 and (square := sp.expand((rest[0] / a) ** 2 / 4 - rest[1] / a)).is_nonnegative:
        return [sp.expand(-rest[0] / a / 2) + side * fn.internal(sp.sqrt(square)) for side in (-1, 1)], sign
    return None


def _trimmed(tree: sp.Expr, x: sp.Symbol, side: int) -> tuple[sp.Expr, sp.Expr]:
    """The choices without the empty branches on that side, and the place beyond which those lay."""
    if not isinstance(tree, fn.cases) or (root := sp.expand_mul(x - tree.switch)).has(x):
        return tree, side * sp.oo
    if tree.branch(side) is -sp.oo:
        inner, end = _trimmed(tree.branch(-side), x, side)
        return inner, _inner(end, root, fn.minimum if side > 0 else fn.maximum)
    outer, end = _trimmed(tree.branch(side), x, side)
    if not (side * (end - root)).is_nonnegative:
        return tree, side * sp.oo
    left, right = (tree.branch(-side), outer)[::side]
    return fn.cases(tree.switch, left, right, right), end
