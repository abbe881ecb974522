"""Logits that may be masked. A logit of −∞ has no mass, so a law that has one is restated in its probabilities."""

from collections.abc import Iterable
from typing import Any

import sympy as sp

from symgrad._base.errors import InputError
from symgrad._symbolic import functions as fn
from symgrad._symbolic.parser import ExtraWords

MASK_WORDS: ExtraWords = {
    "where": fn.Word(fn.where, 3, bounds=True),
    "log": lambda u: -sp.oo if u == 0 else sp.log(u),
}


class xlogy(fn.RealFunction):
    """c·log(u) for u ≥ 0, which at u = 0 is infinite unless c is 0. It is inert until the program is known."""

    @classmethod
    def eval(cls, c: sp.Expr, u: sp.Expr) -> sp.Expr | None:
        return c * sp.log(u) if u.is_extended_positive else sp.S.Zero if c == 0 else None

    def plain(self) -> sp.Expr:
        return self.args[0] * sp.log(self.args[1], evaluate=False)

    def _sympystr(self, printer: Any) -> str:
        return printer.doprint(self.args[0] * sp.log(self.args[1]))


class log_of_power(xlogy):
    """The same for a c that is never negative where it counts, as the successes are within a Binomial's support."""


LOG_ZERO = xlogy(1, 0)


def with_log_masks(logit: sp.Expr) -> sp.Expr:
    """The logit, in which the argument of a logarithm may now be 0.

    Under a temperature, whose sign then counts, −∞ becomes log 0 too.
    """
    logit = logit.replace(sp.log, lambda u: xlogy(1, u))
    factors = (factor for product in logit.atoms(sp.Mul) if is_masked(product) for factor in product.args)
    is_scaled = any(factor.free_symbols and not is_masked(factor) for factor in factors)
    return logit.xreplace({-sp.oo: LOG_ZERO}) if is_scaled else logit


def parts_with_log_masks(parts: Iterable[sp.Expr], law: sp.Basic) -> tuple[sp.Expr, ...]:
    """The parts of a law's text that may be undefined. Its masks, like radicands, need only not be negative."""
    roots = {sp.log(u): fn.power(u, sp.S.Half) for _, u in (log.args for log in law.atoms(xlogy)) if u != 0}
    return tuple(part.xreplace(roots) for part in parts)


def with_masks_as_logs(expr: sp.Expr) -> sp.Expr:
    """With log 0 for each branch that is −∞, so that the arithmetic of infinite log-densities covers it."""
    return expr.replace(
        lambda node: isinstance(node, fn.cases | fn.pick) and -sp.oo in node.args[1:],
        lambda node: node.func(node.args[0], *(LOG_ZERO if each is -sp.oo else each for each in node.args[1:])),
    )


def is_masked(logits: sp.Basic) -> bool:
    return bool(logits.has(sp.oo, -sp.oo))


def odds(logit: sp.Expr) -> sp.Expr:
    """exp(logit), which is 0 on each branch that is −∞."""
    if not is_masked(logit):
        return fn.WORDS["exp"].build(logit)
    if logit is -sp.oo:
        return sp.S.Zero
    if logit.is_Add:
        return sp.Mul(*map(odds, logit.args))
    factor, rest = logit.as_coeff_Mul()
    if isinstance(rest, fn.cases | fn.pick) and factor.is_finite and not is_masked(rest.args[0]):
        return rest.func(rest.args[0], *(odds(factor * branch) for branch in rest.args[1:]))
    raise InputError(
        "A logit must be finite, or masked by -inf: on its own, as a branch of `where` or as an entry of a table."
    )


def softmax(logits: sp.Tuple) -> sp.Tuple:
    return in_proportion(list(map(odds, logits)))


def in_proportion(weights: list[sp.Expr]) -> sp.Tuple:
    if (total := sp.Add(*weights)) == 0:
        raise InputError("Every logit is -inf, so no outcome has mass. Leave one of them finite.")
    return sp.Tuple(*(weight / total for weight in weights))


def probability(logit: sp.Expr) -> sp.Expr:
    """That of a success whose log-odds are given."""
    if not (is_masked(logit) or logit.has(xlogy)):
        return fn.sigmoid(logit)
    terms = (term.as_coeff_Mul() for term in sp.Add.make_args(logit))
    against = sp.Add(*(-c * log for c, log in terms if c < 0 and isinstance(log, xlogy)))  # as in log(p) − log(1 − p)
    success = odds(logit + against)
    return success / (success + odds(against))
