"""The plans for an estimator's moments. They are written once, for every estimator and any number of parameters."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from math import comb

import sympy as sp

from symgrad._gradients.sample_gradient import SampleGradient, Suspect
from symgrad._probability.elimination import averaged
from symgrad._probability.plan import Definition, Plan
from symgrad._probability.program import Program
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Expectation, Mean, group
from symgrad._symbolic.steps import Prose

E, Var, Cov, Bias, MSE, SNR = map(sp.Function, ("E", "Var", "Cov", "Bias", "MSE", "SNR"))

Plans = tuple[Plan, Plan | None]  # by the definition, and a shorter one that a theorem shows to be equal


class EstimatorMoments:
    """The moments of a vector g, whose entries come from the same draws and are averaged over `runs` runs."""

    def __init__(
        self, entries: Sequence[SampleGradient], names: Sequence[sp.Symbol], g: sp.Symbol, runs: sp.Expr
    ) -> None:
        self.entries, self.names, self.g, self.runs = entries, names, g, runs
        self._program, self._group = Program(entries[0].draws), entries[0].group
        self._every = range(len(entries))

    def _moment(self, *factors: int, runs: sp.Expr = sp.S.One) -> Definition:
        """The mean of the product of the listed entries."""
        size = self._group if runs == 1 else runs
        exprs = [self.entries[i].expr if runs == 1 else Mean(self.entries[i].expr) for i in factors]
        tree = self._program.expectation(sp.Mul(*exprs), size)
        name = E(sp.Mul(*(self.names[i] for i in factors)))
        return Definition(name, tree, Prose("" if size == 1 else "over the group"), "the estimator's mean")

    def _powers(self, indices: Iterable[int], order: int) -> tuple[sp.Expr, ...]:
        """The expectations whose divergence makes a moment of even order infinite."""
        found = []
        for i in indices:
            expr, draws = self._program.stated(self.entries[i].expr)
            parts = [expr] if self._group == 1 else averaged(expr, group(draws, self._group))
            found += [Expectation.over(part**order, draws) for part in parts]
        return tuple(found)

    def _with_constants(self, plan: Plan, indices: Iterable[int]) -> Plan:
        """A constant that the value does not depend on must still exist."""
        constants = tuple({c.name: c for i in indices for c in self.entries[i].constants}.values())
        if len(plan.definitions) == 1 and plan.definitions[0].tree == 0:
            return replace(plan, needs=(*constants, *plan.needs))
        return replace(plan, definitions=(*constants, *plan.definitions))

    def mean(self, i: int) -> Plans:
        return self._with_constants(Plan((self._moment(i),)), [i]), None

    def _trace(self, indices: Sequence[int], name: sp.Expr) -> Plan:
        """The means of the entries, their second moments, and the sum of their variances."""
        means, squares = [self._moment(i) for i in indices], [self._moment(i, i) for i in indices]
        tree = sp.Add(*(second.name - first.name**2 for first, second in zip(means, squares, strict=True)))
        return Plan((*means, *squares, Definition(name, tree / self.runs, Prose(""))), self._powers(indices, 2))

    def variance(self) -> Plans:
        return self._with_constants(self._trace(self._every, Var(self.g)), self._every), None

    def covariance(self, i: int, j: int) -> Plans:
        if i == j:
            return self._with_constants(self._trace([i], Var(self.names[i])), [i]), None
        first, second, mixed = self._moment(i), self._moment(j), self._moment(i, j)
        tree = (mixed.name - first.name * second.name) / self.runs
        last = Definition(Cov(self.names[i], self.names[j]), tree, Prose(""))
        return self._with_constants(Plan((first, second, mixed, last)), [i, j]), None

    def snr(self) -> Plans:
        trace = self._trace(self._every, Var(self.g))
        means = [E(name) for name in self.names]
        length = fn.absolute(means[0]) if len(means) == 1 else sp.sqrt(sp.Add(*(mean**2 for mean in means)))
        last = Definition(SNR(self.g), length / sp.sqrt(Var(self.g)), Prose(""))
        return self._with_constants(Plan((*trace.definitions, last), trace.squares), self._every), None

    def bias(self, i: int, gradient: Plan) -> Plans:
        moments = Plan((self._moment(i),))
        return self._against({i: gradient}, moments, Bias(self.names[i]), lambda biases: biases[0])

    def bias_left_by(self, i: int, suspect: Suspect, gradient: Plan) -> Plan:
        """The part of an entry's bias that the suspect does not account for."""
        entry = self.entries[i]
        missing = suspect.missing if self._group == 1 else Mean(suspect.missing)
        expr = missing if suspect.is_jump else entry.expr + missing
        mended = EstimatorMoments([replace(entry, expr=expr)], [self.names[i]], self.g, self.runs)
        return (mended.mean(0) if suspect.is_jump else mended.bias(0, gradient))[0]

    def mse(self, gradients: Sequence[Plan]) -> Plans:
        def combine(biases: list[sp.Expr]) -> sp.Expr:
            return sp.Add(*(bias**2 for bias in biases), Var(self.g))

        return self._against(dict(enumerate(gradients)), self._trace(self._every, Var(self.g)), MSE(self.g), combine)

    def _against(
        self, gradients: dict[int, Plan], moments: Plan, name: sp.Expr, combine: Callable[[list[sp.Expr]], sp.Expr]
    ) -> Plans:
        """A function of the biases. `moments` begins with the means of the entries whose gradients are given."""
        truths = [gradient.definitions[-1] for gradient in gradients.values()]
        needs = tuple({(d.name, d.tree): d for plan in gradients.values() for d in plan.needs}.values())
        means = moments.definitions[: len(truths)]
        last = Definition(name, combine([m.name - t.name for m, t in zip(means, truths, strict=True)]), Prose(""))
        plan = self._with_constants(Plan((*truths, *moments.definitions, last), moments.squares, needs), gradients)
        if any(self.entries[i].bias for i in gradients):
            return plan, None
        reason = Prose("the derivative and the expectation may be exchanged")
        theorem = Definition(name, combine([sp.S.Zero] * len(truths)), reason)
        kept = moments.definitions if theorem.tree != 0 else ()
        shortcut = Plan((*kept, theorem), moments.squares, (*needs, *truths, *(() if kept else means)))
        return plan, self._with_constants(shortcut, gradients)

    def central_moment(self, i: int, order: int) -> Plans:
        raw = [self._moment(*[i] * k, runs=self.runs) for k in range(1, order + 1)]
        names = [sp.S.One, *(definition.name for definition in raw)]
        tree = sp.Add(*(comb(order, k) * name * (-names[1]) ** (order - k) for k, name in enumerate(names)))
        last = Definition(E((self.names[i] - names[1]) ** order), tree, Prose("the binomial theorem"))
        return self._with_constants(Plan((*raw, last), () if order % 2 else self._powers([i], order)), [i]), None

    def baseline(self, i: int) -> Plans:
        return Plan(self.entries[i].constants), None
