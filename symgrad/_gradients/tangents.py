"""Forward-mode differentiation through a program: each name carries its derivative in θ, called its tangent.

Estimators differ in which draws move with θ and how fast. Everything else is the chain rule, which is applied here.
"""

from collections.abc import Callable, Sequence

import sympy as sp

from symgrad._probability.families import Measure
from symgrad._probability.program import Program, components
from symgrad._probability.words import stop
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Draws, Largest, Mean, PointMass, Rank, distinct

# Given a variable and its law, the tangents of its components; or None if it keeps its value.
Motion = Callable[[sp.Basic, Measure, "Tangents"], Sequence[sp.Expr] | None]


def without_stops(expr: sp.Expr) -> sp.Expr:
    return expr.replace(stop, lambda argument: argument) if expr.has(stop) else expr


def _opaque_parts(expr: sp.Basic) -> list[sp.Basic]:
    """The outermost means, ranks and stops, which SymPy's derivative must not enter."""
    found, seen, stack = [], set(), [expr]
    while stack:
        if (node := stack.pop()) not in seen:
            seen.add(node)
            if isinstance(node, Mean | Rank | stop):
                found.append(node)
            else:
                stack += node.args
    return found


class Tangents:
    """The derivatives in θ of a program's names, with the draws moving as `motion` says. By default none moves.

    Attributes:
        rates: The tangent of θ and of each name that changes with it.
        reached: The variables whose laws change with θ, directly or through a parent that moves.
        moving: Those of them that move.
        draws: The program, and a definition for each tangent that is too long to write out.
    """

    def __init__(self, program: Program, theta: sp.Symbol, motion: Motion | None = None) -> None:
        self.theta = theta
        self.rates: dict[sp.Symbol, sp.Expr] = {theta: sp.S.One}
        self.reached: dict[sp.Basic, Measure] = {}
        self.moving: dict[sp.Basic, Sequence[sp.Expr]] = {}
        self.draws: Draws = dict(program.draws)
        self._program, self._random = program, set(program.names)
        parameters = frozenset[sp.Symbol]().union(*program.holds.values()) - program.names
        for bound, held in program.holds.items():
            if not (changing := held & self.rates.keys()):
                continue
            if bound in program.definitions:
                rates: Sequence[sp.Expr] | None = [self.derivative(program.definitions[bound])]
            else:
                self.reached[bound] = program.measures[bound]
                if (rates := motion and motion(bound, program.measures[bound], self)) is None:
                    continue
                self.moving[bound] = rates
            for name, rate in zip(components(bound), rates or (), strict=True):
                self._random |= rate.free_symbols - parameters  # a motion may bring noise of its own
                recursive = changing != {theta} and name not in program.plate_of
                if program.deserves_name(rate, shared=recursive):
                    self.rates[name] = sp.Dummy(f"d{name.name}", real=True)
                    self.draws[self.rates[name]] = PointMass(rate)
                    self._random.add(self.rates[name])
                elif rate != 0:
                    self.rates[name] = rate

    def derivative(self, expr: sp.Expr) -> sp.Expr:
        """The total derivative of an expression."""
        flat, restored, rates = self._flattened(expr)
        terms: dict[sp.Symbol, list[sp.Expr]] = {}
        for term in sp.Add.make_args(flat):
            for name in term.free_symbols & rates.keys():
                terms.setdefault(name, []).append(self._unguarded(self._slope(term, name)))
        shared: dict[sp.Expr, list[sp.Expr]] = {}
        for name, slopes in terms.items():  # names with one slope, as in f(x1 + x2), share a term
            shared.setdefault(sp.Add(*slopes), []).append(rates[name])
        return sp.Add(*(slope * sp.Add(*each) for slope, each in shared.items())).xreplace(restored)

    def through(
        self, law: Measure, slopes: Callable[[Measure, sp.Symbol], Sequence[sp.Expr]], size: int
    ) -> list[sp.Expr]:
        """The chain rule through a law's arguments. `slopes` gives `size` derivatives in any one of its symbols."""
        flat, restored, rates = self._flattened(law)
        columns = [[slope * rate for slope in slopes(flat, name)] for name, rate in rates.items()]
        return [sp.Add(*(column[k] for column in columns)).xreplace(restored) for k in range(size)]

    def _slope(self, term: sp.Expr, name: sp.Symbol) -> sp.Expr:
        """The partial derivative. A root's is 0, and not 0/0, on a path where its base is 0 and does not move."""
        root = next((node for node in distinct(term) if self._may_stay_at_zero(node, name)), None)
        if root is None:
            return term.diff(name)
        inner = sp.Dummy(real=True)
        outer, rate = term.xreplace({root: inner}), self._slope(root.base, name)
        chain = outer.diff(inner) * root.exp * rate * fn.if_mass.of(rate, root.base ** (root.exp - 1))
        return (self._slope(outer, name) + chain).xreplace({inner: root})

    def _may_stay_at_zero(self, node: sp.Basic, name: sp.Symbol) -> bool:
        if not (node.is_Pow and node.exp.is_Rational and node.exp > 0 and not node.exp.is_Integer and node.has(name)):
            return False
        return all(map(self._program.null_paths.may_vanish_by_chance, (node.base.diff(name), node.base)))

    def _unguarded(self, slope: sp.Expr) -> sp.Expr:
        """A mass that rises or falls with θ is not 0 where θ can move both ways."""
        fixed = (guard for guard in slope.atoms(fn.if_mass) if guard.switch.free_symbols.isdisjoint(self._random))
        return slope.xreplace({g: g.value for g in fixed if g.switch.diff(self.theta).is_extended_nonzero})

    def _flattened(self, expr: sp.Basic) -> tuple[sp.Basic, dict[sp.Symbol, sp.Expr], dict[sp.Symbol, sp.Expr]]:
        """With a symbol for each mean and stop; what those stand for; and the tangents of all its symbols."""
        parts = {sp.Dummy(real=True): node for node in _opaque_parts(expr)}
        flat = expr.xreplace({node: name for name, node in parts.items()}) if parts else expr
        rates = {name: self.rates[name] for name in flat.free_symbols if name in self.rates}
        for name, node in parts.items():
            if isinstance(node, Mean) and (rate := self.derivative(node.args[0])) != 0:
                if rate.free_symbols & self._random:
                    is_largest = isinstance(node, Largest)
                    rate = without_stops(node).moved_at(rate) if is_largest else Mean(rate, *node.args[1:])
                rates[name] = rate
        return flat, {name: without_stops(node) for name, node in parts.items()}, rates
