"""An expectation over several independent variables that do not separate, as an iterated integral.

One variable is integrated while the others are parameters, and cases in them become jumps of the outer integrand.
Fubini's theorem allows that if the integral converges absolutely. Tonelli's theorem checks this in the same way, on a
majorant that is never negative.
"""

from collections.abc import Iterator
from dataclasses import replace

import sympy as sp

from symgrad._integrate.closed_form.assumptions import Assumptions, DerivationContext, NeedsCases
from symgrad._integrate.closed_form.integrals import SolvedExpectation, free_of, solve
from symgrad._integrate.closed_form.pieces import inside
from symgrad._integrate.closed_form.rational import NoRule
from symgrad._integrate.closed_form.rules.rule import Antiderivative
from symgrad._probability.elimination import factors_of, parts, separate
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.nodes import Expectation, Pair, expectations
from symgrad._symbolic.steps import Calculation, Prose

_NESTED_CASES = 3  # each doubles the outer integrand


def solve_all(node: Expectation, context: DerivationContext) -> SolvedExpectation | None:
    """The closed form of a leaf of any number of variables, if the rules give one."""
    if type(node) is not Expectation:
        return None
    if len(node.bound_symbols) == 1 or factors_of(node):
        return solve(node, context)
    if any(isinstance(law, Pair) for law in node.draws.values()):
        return None
    for x in sorted(node.bound_symbols, key=lambda x: not node.draws[x].discrete):  # a count is best innermost
        iteration = _Iteration(context)
        try:
            calculation = iteration.calculation(node, x)
            lemmas = tuple(iteration.assumed.lemmas)
            iteration.value(Expectation.over(_majorant(node.integrand, node.bound_symbols), node.draws))
        except NoRule:
            continue
        assumed = iteration.assumed
        provisos = tuple(free_of(assumed, *node.bound_symbols))
        return SolvedExpectation(calculation, tuple(assumed.conditions), provisos, lemmas)
    return None


def _majorant(expr: sp.Expr, variables: list[sp.Symbol]) -> sp.Expr:
    """An expression that is never negative, and of which |expr| is at most a constant multiple."""
    if not expr.has(*variables) or fn.entry_of(expr).is_bounded:
        return sp.S.One
    if isinstance(expr, fn.Kink):
        return sp.Add(*{_majorant(expr.branch(side), variables) for side in (-1, 0, 1)})
    if expr.is_Add:
        return sp.Add(*{_majorant(term, variables) for term in expr.args})
    if expr.is_Mul:
        return sp.Mul(*(_majorant(factor, variables) for factor in expr.args))
    if expr.is_Pow and expr.exp.is_Integer and expr.exp > 0:
        return _majorant(expr.base, variables) ** expr.exp
    return expr if isinstance(expr, sp.exp | fn.held_exp) else 1 + expr**2


class _Iteration:
    def __init__(self, context: DerivationContext) -> None:
        self.context, self.assumed = context, Assumptions(context.facts, context.sign_of_number)

    def calculation(self, node: Expectation, x: sp.Symbol) -> Calculation:
        outer = {y: law for y, law in node.draws.items() if y != x}
        inner = self._inner(Expectation(node.integrand, (x, node.draws[x])), Expectation(0, *outer.items()), ())
        calculation = Calculation.start(node, Prose(""), node)
        calculation = calculation.apply(Prose("average over {}", x), lambda _: Expectation.over(inner, outer))
        return calculation.apply(Prose("average over {}", Prose.listing(list(outer))), self.value)

    def value(self, line: sp.Expr) -> sp.Expr:
        """The line, with every expectation in it solved."""
        values = {leaf: self._taken_on(self._leaf(leaf)) for leaf in parts(line)}
        line = separate(line)
        return line.xreplace({leaf: values[leaf] for leaf in expectations(line)})

    def _leaf(self, leaf: Expectation) -> SolvedExpectation | None:
        if len(leaf.bound_symbols) == 1:
            return solve(leaf, self.context)
        # The majorant of the whole covers this part.
        return SolvedExpectation(self.calculation(leaf, leaf.bound_symbols[-1]), (), (), ())

    def _taken_on(self, solved: SolvedExpectation | None, *variables: sp.Symbol) -> sp.Expr:
        if solved is None or solved.calculation.result.has(Antiderivative):
            raise NoRule
        needs = [*solved.conditions, *(c.expr for c in solved.provisos if c.relation != "!=")]
        if any(need.free_symbols & set(variables) for need in needs):
            raise NoRule
        self.assumed.conditions += [c for c in solved.conditions if c not in self.assumed.conditions]
        self.assumed.provisos += solved.provisos
        self.assumed.use(*solved.lemmas)
        return solved.calculation.result

    def _inner(self, node: Expectation, outer: Expectation, case: tuple[sp.Expr, ...]) -> sp.Expr:
        """The inner expectation, as a function of the outer variables. It is right but for a set of no mass."""
        counts = [y for y, law in outer.draws.items() if law.discrete]
        try:
            solved = solve(node, replace(self.context, facts=(*self.context.facts, *_supports(outer), *case)))
        except NeedsCases as needed:
            if not needed.expr.has(*outer.bound_symbols):
                raise
            if len(case) == _NESTED_CASES or needed.expr.has(fn.Kink, *counts):
                raise NoRule from None
            self.assumed.provisos.append(Condition(needed.expr, "!="))
            sides = (needed.expr, -needed.expr)
            return sp.Add(*(fn.step(side) * self._inner(node, outer, (*case, side)) for side in sides))
        if solved and any(c.expr.has(fn.Kink, *counts) and c.expr.has(*outer.bound_symbols) for c in solved.provisos):
            raise NoRule
        return self._taken_on(solved, *outer.bound_symbols)


def _supports(node: Expectation) -> Iterator[sp.Expr]:
    return (gap for y, law in node.draws.items() if not law.discrete for gap in inside(y, *law.support))
