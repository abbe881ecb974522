"""What must hold for a density or a mass that the user typed to have total mass 1, whatever its parents are.

A closed form of the mass in the parents settles that, if there is one. Otherwise the law is split into rows, one for
each value of a finite parent or of a table's index. Where a row still has parents, the mean square of its mass less 1
is integrated over them: that is 0 only if the mass is 1 with probability 1.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache

import sympy as sp

from symgrad._balls.identities import normal_form
from symgrad._balls.signs import known_sign
from symgrad._base.errors import InputError
from symgrad._gradients.leibniz import gradient
from symgrad._gradients.moments import E
from symgrad._gradients.objective import Objective
from symgrad._integrate.closed_form.assumptions import DerivationContext
from symgrad._integrate.closed_form.cases import Case, close
from symgrad._integrate.closed_form.pieces import inside
from symgrad._integrate.closed_form.work import ORDINARY_WORK, DerivationTooLong, work_limit
from symgrad._integrate.convergence.ranges import parameter_box, range_over
from symgrad._integrate.convergence.sufficient_conditions import Sufficient, SufficientConditions, all_of
from symgrad._probability.families import Density
from symgrad._probability.parent_conditions import for_every_draw
from symgrad._probability.plan import Definition, Plan
from symgrad._probability.program import Program, put
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition
from symgrad._symbolic.nodes import Mean, ancestral, expectations
from symgrad._symbolic.quoting import quoted
from symgrad._symbolic.steps import Prose

_X = sp.Dummy("x", real=True, dummy_index=4)  # not the variable itself, which the point of a per-sample quantity holds
_ROWS = 4096  # past this many, the parents that are left are integrated over

ParentValues = dict[sp.Expr, int]  # the values of some finite parents and indices


@dataclass(frozen=True)
class MassCheck:
    """`excess` must be 0, unless `chance` is. With a `theta`, it is the derivative of the mass.

    Attributes:
        chance: The probability of the row that it concerns.
        conditions: If set, a closed form has shown that the excess is 0 wherever these hold.
        is_mean_square: Set if the excess is a mean square over parents, so that its size is not that of the error.
    """

    excess: Definition
    chance: sp.Expr = sp.S.One
    conditions: tuple[Condition, ...] | None = None
    is_mean_square: bool = False

    @property
    def is_estimated(self) -> bool:
        """Quadrature over the parents cannot prove anything of all their values."""
        return self.is_mean_square and self.conditions is None

    def refusal(self, gap: str) -> InputError:
        fault = f"is off by {gap}" if not self.is_mean_square else "is not 0" if self.excess.theta else "is not 1"
        return InputError(
            f"The density is not normalised: {self.excess.subject} {fault}. "
            "Mend the log-density, or pass normalize=True."
        )

    def refuse_if_never_met(self, context: DerivationContext) -> None:
        """An excess that is a rational function of the parameters, and not 0, need not wait for a point."""
        if self.conditions is None and not self.is_mean_square and self.chance.is_number:
            for case in close(Plan((self.excess,)), context) or ():
                if not case.when and case.formula.is_rational_function() and not is_zero(case.formula):
                    raise self.refusal(quoted(case.formula))


def is_zero(formula: sp.Expr) -> bool:
    return formula == 0 or normal_form(formula) == 0


@lru_cache(maxsize=64)
def mass_checks(objective: Objective, thetas: Sequence[sp.Symbol]) -> tuple[MassCheck, ...]:
    """Those that could not be settled for all parameters at once."""
    typed = [x for x, law in objective.measures.items() if isinstance(law, Density) and law.is_normalised_by_user]
    return tuple(check for x in typed for check in _TypedLaw(objective, x, thetas).checks())


@lru_cache(maxsize=1024)
def _closed(tree: sp.Expr, facts: tuple[sp.Expr, ...]) -> list[Case] | None:
    with suppress(DerivationTooLong), work_limit(ORDINARY_WORK):
        return close(Plan((Definition(sp.Dummy(), tree, Prose("")),)), DerivationContext(facts, known_sign))
    return None


class _TypedLaw:
    def __init__(self, objective: Objective, x: sp.Symbol, thetas: Sequence[sp.Symbol]) -> None:
        draws, components = objective.program.indexed
        self._objective, self._x, self._thetas = objective, x, thetas
        self._law = put(objective.measures[x], components)
        self._parents = Program(ancestral(draws, self._law.free_symbols))
        self._sufficient = SufficientConditions(self._parents.draws, parameter_box(objective.requirements))
        self._facts = tuple(condition.expr for condition in objective.requirements if condition.relation == ">")

    def checks(self) -> Iterator[MassCheck]:
        if not self._parents.draws:
            return self._of_row(self._law, {}, None)
        return self._by_rows(self._law, {}, 1)

    def _by_rows(self, law: Density, row: ParentValues, count: int) -> Iterator[MassCheck]:
        """`count` is the number of rows that the splits so far have made."""
        key, size = self._next_split(law)
        can_split = key is not None and count * size <= _ROWS
        conditions = None if can_split and law.has(fn.pick) else self._proof(law)
        if conditions is None and can_split:
            for k in range(size):
                yield from self._by_rows(_at(law, key, k), row | {key: k}, count * size)
        elif conditions != []:
            yield from self._of_row(law, row, conditions)

    def _next_split(self, law: Density) -> tuple[sp.Expr | None, int]:
        """A finite parent, or else the index of a table, with its number of values."""
        averaged = sp.Tuple(*law.atoms(Mean)).free_symbols  # one copy's value does not fix a sum over all of them
        for x, parent in self._parents.measures.items():
            if x in law.free_symbols - averaged and (masses := parent.masses()):
                return x, len(masses)
        for table in sorted(law.atoms(fn.pick), key=sp.default_sort_key):
            held = table.args[0].free_symbols
            if held & self._parents.names and held <= law.free_symbols:
                return table.args[0], len(table.args) - 1
        return None, 0

    def _excess(self, law: Density) -> sp.Expr:
        return self._standard(law).total_mass(_X) - 1

    def _standard(self, law: Density) -> Density:
        """Without the location and the scale that parents give it, since a change of variable keeps the mass."""
        if law.discrete or not law.free_symbols & self._parents.names:
            return law
        law = law.centred()
        products = (node.as_independent(_X) for node in law.log_density(_X).atoms(sp.Mul))
        for rate in sorted({c.as_coeff_Mul()[1] for c, rest in products if rest == _X}, key=sp.default_sort_key):
            if range_over(rate, self._sufficient.box).sign == 1:
                scaled = _scaled(law, rate).centred()
                law = scaled if scaled.free_symbols < law.free_symbols else law
        return law

    def _cases(self, law: Density) -> list[Case] | None:
        """The closed form of the mass less 1, in the parents and the parameters."""
        if law.has(sp.nan) or any(c.expr.is_number and not c.admits(known_sign(c.tested)) for c in law.requirements()):
            return None
        facts = [*self._facts, *(c.expr for c in law.requirements() if c.relation == ">" and c.expr.free_symbols)]
        for x in sorted(law.free_symbols & self._parents.names, key=str):
            low, high = self._sufficient.box[x]  # a fact is strict, so an end that x can reach is moved out
            facts += inside(x, low.value - int(not low.strict), high.value + int(not high.strict))
        return _closed(self._excess(law), tuple(facts))

    def _for_all_parents(self, cases: list[Case]) -> Sufficient:
        """Conditions on the parameters under which the cases cover almost all values of the parents."""
        borders = (c.expr for case in cases for c in case.when if c.relation == ">")
        closed = {c.expr for case in cases for c in case.when if c.relation == ">="}
        needs = [*(c for case in cases for c in case.conditions)]
        needs += [Condition(border, "!=") for border in borders if -border not in closed]
        if any(c.relation in ("==", "whole") for c in needs):
            return None
        return all_of(self._sufficient.for_sign(c.expr, c.relation) for c in needs)

    def _proof(self, law: Density) -> Sufficient:
        cases = self._cases(law)
        if not cases or not all(self._is_always_zero(case.formula) for case in cases):
            return None
        return self._for_all_parents(cases)

    def _is_always_zero(self, formula: sp.Expr) -> bool:
        if not formula.free_symbols & self._parents.names:
            return is_zero(formula)
        with suppress(InputError):
            return for_every_draw(Condition(formula, "=="), self._parents) == []
        return False

    def _of_row(self, law: Density, row: ParentValues, conditions: Sufficient) -> Iterator[MassCheck]:
        taken = sp.Mul(*(fn.comparison("==", key, sp.Integer(k)) for key, k in row.items()))
        chance = self._parents.expectation(taken)
        if row and (cases := _closed(chance, self._facts)) and len(cases) == 1 and not cases[0].conditions:
            chance = cases[0].formula
        if chance == 0:
            return
        parents = sorted(self._excess(law).free_symbols & self._parents.names, key=str)
        places = [f"{key.name if key.is_Symbol else quoted(key)} = {k}" for key, k in row.items()]
        places += [f"some values of {', '.join(x.name for x in parents)}"] if parents else []
        mass = f"the mass of {self._x} at {' and '.join(places)}" if places else "its mass"
        excesses = [Definition(E(self._objective.cost_name), self._excess(law), Prose(""), mass)]
        for theta in (theta for theta in self._thetas if theta in excesses[0].tree.free_symbols):
            slope = gradient(Objective(sp.S.One, {_X: self._standard(law)}), theta)
            subject = f"the derivative of {mass} in {theta}"
            excesses.append(replace(excesses[0], tree=slope, subject=subject, theta=theta))
        for excess in excesses:
            has_parents = bool(excess.tree.free_symbols & self._parents.names)
            stated = replace(excess, tree=self._mean_square(excess, law, taken)) if has_parents else excess
            yield MassCheck(stated, chance, None if conditions is None else tuple(conditions), has_parents)

    def _mean_square(self, excess: Definition, law: Density, taken: sp.Expr) -> sp.Expr:
        """Over the parents, within one row. It is of a bounded function of the excess, where that has a formula."""
        if excess.theta is None and (cases := self._cases(law)) and self._for_all_parents(cases) == []:
            formulas = sp.S.Zero
            for case in cases:
                term = sp.tanh(case.formula) ** 2
                for test in reversed(case.when):
                    term = fn.cases(test.expr, 0, term if test.relation == ">=" else 0, term)
                formulas += term
            return self._parents.expectation(fn.where(taken, formulas, sp.S.Zero))
        # The square of an integral is an integral over two independent draws.
        draws, factors = dict(self._parents.draws), []
        for _ in range(2):
            x = sp.Dummy("x", real=True)
            draws[x] = self._standard(law)
            integrands = {node: node.integrand.xreplace({_X: x}) for node in expectations(excess.tree)}
            factors.append(sp.Add.make_args(excess.tree.xreplace(integrands)))
        program = Program(draws)
        return sp.Add(*(program.expectation(fn.where(taken, a * b, sp.S.Zero)) for a in factors[0] for b in factors[1]))


def _scaled(law: Density, rate: sp.Expr) -> Density:
    """The law of rate·x, for a positive rate."""
    log_density, low, high = law.args
    (own,) = log_density.free_symbols - law.free_symbols
    moved, (base, exponent) = log_density.xreplace({own: own / rate}) - sp.log(rate), rate.as_base_exp()
    if exponent in (1, -1):
        positive = sp.Dummy(positive=True)  # so that its logarithms can be taken apart, and cancel
        moved = sp.expand_log(moved.xreplace({base: positive})).xreplace({positive: base})
    return law.of(moved, *(end if end.is_infinite else end * rate for end in (low, high)))


def _at(law: Density, key: sp.Expr, k: int) -> Density:
    if key.is_Symbol:
        return put(law, {key: sp.Integer(k)})
    return law.replace(lambda node: isinstance(node, fn.pick) and node.args[0] == key, lambda t: t.func(k, *t.args[1:]))
