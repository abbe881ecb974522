"""An expectation seen from one plate: the program of one copy, the variables outside it, and the means between them."""

import sympy as sp

from symgrad._probability.elimination.products import Symbols, holder, products, separates
from symgrad._probability.elimination.rewriting import namer, variables_of
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import GROUP, Copies, Draws, Expectation, Largest, Mean, Plate, Rank, ancestral, distinct


def plate_of(node: Expectation) -> Plate | None:
    """The plate to eliminate first: the group, which holds all others, or else that of the last copies."""
    plates = [law.plate for law in node.draws.values() if isinstance(law, Copies)]
    return GROUP if GROUP in plates else next(reversed(plates), None)


class PlateView:
    """The integrand as a function of unknowns that stand for means over the plate.

    Attributes:
        inner: The program of one copy. Its laws may hold outer variables.
        outer: The variables that all copies share.
        parts: The function of one copy that each unknown is the mean of.
        flat: The integrand in the unknowns, or None where a mean cannot be taken out of another that holds it,
            or the order of the copies matters.
    """

    def __init__(self, node: Expectation, plate: Plate, constants: Symbols = frozenset()) -> None:
        self.node, self.plate, self.fresh = node, plate, namer(node)
        copies = {x: law for x, law in node.draws.items() if isinstance(law, Copies) and law.plate == plate}
        self.size: sp.Expr = next(iter(copies.values())).size
        self.inner: Draws = {x: law.law for x, law in copies.items()}
        self.outer: Draws = {x: law for x, law in node.draws.items() if x not in copies}
        self.copied, self.shared = frozenset(variables_of(self.inner)), constants.union(variables_of(self.outer))
        self.parts: dict[sp.Expr, sp.Expr] = {}
        self._names: dict[sp.Expr, sp.Expr] = {}
        self._flattened: dict[sp.Basic, sp.Expr | None] = {}
        self._instances: list[dict[sp.Basic, sp.Basic]] = []
        self.flat = self._flatten(node.integrand)

    def is_mean(self, node: sp.Basic) -> bool:
        """Whether it is taken over this plate's copies, as a largest value and a rank are too."""
        return isinstance(node, Mean | Rank) and node.plate == self.plate

    def mean(self, part: sp.Expr) -> sp.Expr:
        return Mean(part) if self.plate == GROUP else Mean(part, self.plate)

    def has_mean(self, node: sp.Basic) -> bool:
        return any(map(self.is_mean, distinct(node)))

    def _flatten(self, node: sp.Expr) -> sp.Expr | None:
        if node not in self._flattened:
            args = [self._flatten(arg) for arg in node.args]
            if None in args or (self.is_mean(node) and isinstance(node, Largest | Rank)):
                self._flattened[node] = None
            elif self.is_mean(node):
                self._flattened[node] = self._averaged(args[0])
            else:
                self._flattened[node] = node if tuple(args) == node.args else node.func(*args)
        return self._flattened[node]

    def _averaged(self, expr: sp.Expr) -> sp.Expr | None:
        """A mean is the same for every copy, so it comes out of another. So do shared variables, where they can."""
        means = frozenset(self.parts)
        expr = expr.xreplace({log: _split(log, means) for log in expr.atoms(sp.log) if log.free_symbols & means})
        for left in (means | self.shared, means):
            if separates(expr, left, held := holder(left | self.copied)):
                terms = products(expr, left, held).items()
                return sp.Add(*(factor * (self._name(part) if held(part) else part) for part, factor in terms))
        return None

    def _name(self, part: sp.Expr) -> sp.Expr:
        number, part = part.as_coeff_Mul()
        if part not in self._names:
            self._names[part] = sp.Dummy("m", real=True)
            self.parts[self._names[part]] = part
        return number * self._names[part]

    def powers(self, monomial: sp.Expr) -> dict[sp.Expr, int] | None:
        """Each part with its exponent, if the monomial is a product of means."""
        pairs = [factor.as_base_exp() for factor in sp.Mul.make_args(monomial) if factor != 1]
        if all(base in self.parts and n.is_Integer and n > 0 for base, n in pairs):
            return {self.parts[base]: int(n) for base, n in pairs}
        return None

    def is_shared(self, *exprs: sp.Expr) -> bool:
        """Whether these functions of one copy depend on an outer variable, by themselves or through a law."""
        held = sp.Tuple(*exprs).free_symbols
        held = held.union(*(law.free_symbols for law in ancestral(self.inner, held).values()))
        return not held.isdisjoint(variables_of(self.outer))

    def instance(self, number: int) -> dict[sp.Basic, sp.Basic]:
        """The names of the variables of one copy, and of the plates inside it."""
        while len(self._instances) <= number:
            suffix = f"_{len(self._instances) + 1}"
            plates = {plate for law in self.inner.values() for plate in law.atoms(Plate)}
            names: dict[sp.Basic, sp.Basic] = {plate: Plate(plate.name + suffix, real=True) for plate in plates}
            self._instances.append(names | {x: self.fresh(x.name + suffix) for x in variables_of(self.inner)})
        return self._instances[number]

    def over_instances(self, integrand: sp.Expr, count: int) -> sp.Expr:
        """The expectation over the outer variables and that many copies, each with names of its own."""
        draws: Draws = {}
        for bound, law in self.node.draws.items():
            if bound in self.outer:
                draws[bound] = law
            else:
                names = map(self.instance, range(count))
                draws |= {bound.xreplace(own): self.inner[bound].xreplace(own) for own in names}
        return Expectation.over(integrand, draws)

    def written_out(self) -> sp.Expr:
        """The integrand in the variables of each instance."""

        def over_copies(node: Mean | Rank) -> sp.Expr:
            terms = [fn.substitute(node.args[0], self.instance(i), hold_logs=False) for i in range(self.size)]
            if isinstance(node, Rank):
                terms = [fn.step(node.args[0] - term) for term in terms]
            return node.of_terms(terms)

        return self.node.integrand.replace(self.is_mean, over_copies)


def _split(log: sp.Expr, means: Symbols) -> sp.Expr:
    """log(a/S) = log a − log S. It holds where S is positive, as the Laplace transform will require."""
    own, common = log.args[0].as_independent(*means, as_Add=False)
    base, exponent = common.as_base_exp()
    return sp.log(own) + exponent * sp.log(base) if base in means and not own.is_number else log
