"""Rewritings that leave a formula's value alone, and give it the form that a paper would print."""

from collections.abc import Collection, Iterable, Mapping

import sympy as sp

from symgrad._balls.signs import known_sign
from symgrad._gradients.objective import Objective
from symgrad._integrate.closed_form.tidy import tidy
from symgrad._probability.families import Bernoulli
from symgrad._probability.families.family import LocationScale
from symgrad._probability.source import JOINT_LOG_P
from symgrad._probability.words import log_p
from symgrad._symbolic.functions import Kink, sigmoid
from symgrad._symbolic.nodes import IndefiniteIntegral, Mean
from symgrad._symbolic.steps import Prose

_DRAW, _DEGREE = 100, 24  # the most operations in a draw whose terms are collected, and its highest power
_COLLECTED = 400  # the most operations in a sum that is collected in p(1 − p)


def density_letter(objective: Objective) -> sp.Symbol:
    taken = {name.name for name in objective.names}
    return sp.Symbol(next((letter for letter in "qQP" if letter not in taken), "density"), real=True)


def with_densities(expr: sp.Basic, objective: Objective) -> sp.Basic:
    """With log_p as the logarithm of a named density."""
    q = density_letter(objective)
    named = {node: sp.log(sp.Function(q.name)(*node.args), evaluate=False) for node in expr.atoms(log_p)}
    return expr.xreplace({JOINT_LOG_P: sp.log(q), **named})


def densities_explained(typed: sp.Basic, objective: Objective) -> list[Prose]:
    """What the names of `with_densities` stand for, if it gives any."""
    q, meanings = density_letter(objective), []
    if typed.has(JOINT_LOG_P):
        meanings.append(Prose("{} for the density or mass of the whole draw", q))
    if single := sorted(typed.atoms(log_p), key=str)[:1]:
        given = ", given the earlier variables" * (len(objective.measures) > 1)
        x = single[0].args[0]
        meanings.append(Prose("{} for the density or mass of {}{}", sp.Function(q.name)(x), x, given))
    return [Prose("Write {}.", Prose.listing(meanings))] if meanings else []


def with_numbers_compared(expr: sp.Basic) -> sp.Basic:
    """With each choice that hangs on a number alone, such as whether √3/4 is positive, made."""

    def chosen(node: Kink) -> sp.Expr:
        side = known_sign(node.switch)
        return node if side is None else node.branch(side)

    return expr.replace(lambda node: isinstance(node, Kink) and node.has_two_branches and node.switch.is_number, chosen)


def collected(expr: sp.Expr, objective: Objective) -> sp.Expr:
    """With its terms collected, if many cancel. A polynomial is put in powers of each draw less its location."""
    if (size := sp.count_ops(expr)) > _DRAW or _degree(expr) > _DEGREE or expr.has(Mean, IndefiniteIntegral, Kink):
        return expr
    located = {
        x: law.args[-2] for x, law in objective.measures.items() if isinstance(law, LocationScale) and expr.has(x)
    }
    if located and expr.is_polynomial(*located) and not sp.Tuple(*located.values()).has(*objective.program.names):
        terms = sp.Poly(expr.xreplace({x: x + at for x, at in located.items()}), *located).terms()
        short = sp.Add(
            *(
                sp.Mul(sp.factor(c), *((x - at) ** n for (x, at), n in zip(located.items(), powers, strict=True)))
                for powers, c in terms
            )
        )
    else:
        short = tidy(expr, objective.field((), expr.free_symbols))
    return short if sp.count_ops(short) < 0.6 * size else expr


def _degree(expr: sp.Expr) -> int:
    return max((abs(int(power.exp)) for power in expr.atoms(sp.Pow) if power.exp.is_Integer), default=1)


def probabilities(objective: Objective, names: Mapping[sp.Expr, sp.Expr]) -> list[sp.Expr]:
    """The symbols that stand for the chance of one of two outcomes."""
    coins: Iterable[sp.Expr] = (law.masses()[1] for law in objective.measures.values() if isinstance(law, Bernoulli))
    return [*(p for p in coins if p.is_Symbol), *(p for node, p in names.items() if isinstance(node, sigmoid))]


def in_coin_variances(expr: sp.Basic, chances: Collection[sp.Expr]) -> sp.Basic:
    """With each polynomial that is the same at p and at 1 − p written in powers of p(1 − p), unless that is longer."""
    if not expr.has(*chances) or not (expr.is_Add or expr.is_Mul or expr.is_Pow):
        return expr
    if expr.is_Add and (size := sp.count_ops(expr)) <= _COLLECTED and _degree(expr) <= _DEGREE:
        for p in (p for p in chances if expr.has(p) and expr.is_polynomial(p)):
            rest, variance, terms = sp.Poly(expr, p), sp.Poly(p * (1 - p), p), list[sp.Expr]()
            while not rest.is_zero and (division := rest.div(variance))[1].degree() <= 0:
                rest, power = division[0], len(terms)
                terms.append(sp.Mul(sp.factor(division[1].as_expr()), p**power, (1 - p) ** power))
            if rest.is_zero and sp.count_ops(total := sp.Add(*terms)) <= size + 1:
                return total
    powers = dict(factor.as_base_exp() for factor in expr.args) if expr.is_Mul else {}
    for p in (p for p in chances if p in powers and powers[p] == powers.get(1 - p) and not powers[p].is_Integer):
        rest = in_coin_variances(expr / p ** powers[p] / (1 - p) ** powers[p], chances)
        return rest * (p * (1 - p)) ** powers[p]  # one root for both
    args = tuple(in_coin_variances(arg, chances) for arg in expr.args)
    return expr if args == expr.args else expr.func(*args)
