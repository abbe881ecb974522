"""Logits that may be masked. A logit of −∞ has no mass, so a law that has one is restated in its probabilities."""

import sympy as sp

from symgrad._base.errors import InputError
from symgrad._symbolic import functions as fn
from symgrad._symbolic.parser import ExtraWords

MASK_WORDS: ExtraWords = {
    "where": fn.Word(fn.where, 3, bounds=True),
    "log": lambda u: -sp.oo if u == 0 else sp.log(u),
}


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
        "A logit must be finite, or masked by -inf: on its own, as a branch of `where` or as an entry of a table. "
        "Apply a temperature before the mask."
    )


def softmax(logits: sp.Tuple) -> sp.Tuple:
    weights = list(map(odds, logits))
    if (total := sp.Add(*weights)) == 0:
        raise InputError("Every logit is -inf, so no outcome has mass. Leave one of them finite.")
    return sp.Tuple(*(weight / total for weight in weights))


def probability(logit: sp.Expr) -> sp.Expr:
    """That of a success whose log-odds are given."""
    if not is_masked(logit):
        return fn.sigmoid(logit)
    return odds(logit) / (1 + odds(logit))
