"""A stochastic program: variables and definitions in order, each of which may use those before it.

It is a directed graphical model, or a stochastic computation graph (Schulman, Heess, Weber and Abbeel, 2015). This
file answers questions about the graph and states expectations over it. `elimination` reduces those to integrals.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property

import sympy as sp

from symgrad._base.errors import InputError
from symgrad._probability.families import Density, Measure
from symgrad._probability.families.categorical import OneHot
from symgrad._probability.null_paths import NullPaths
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import Copies, Draws, Expectation, Law, Mean, Plate, PointMass, ancestral, group

# In a short program a definition is written out where it is used. In a long one a state such as s3 = s2 + a2 keeps its
# name, because the written-out sum would tie every earlier step to every later one. A program is long if it has many
# variables, or several and a deep chain of entries that each use the one before.
_MANY, _SEVERAL, _DEEP = 9, 4, 6
# The nodes and the depth of an expression that is written out: by choice, and where nothing else will do.
_ROOMY, _LARGEST = (400, 30), (200_000, 150)


def components(bound: sp.Basic) -> tuple[sp.Symbol, ...]:
    """The names that one entry binds: a vector has several."""
    return tuple(bound) if isinstance(bound, sp.Tuple) else (bound,)


def one_copy(law: Law) -> Law:
    return law.law if isinstance(law, Copies) else law


def copied_like(model: Law, law: Law) -> Law:
    """The law, in as many copies as the model has. A definition follows the names that it uses."""
    return Copies(law, model.size, model.plate) if isinstance(model, Copies) and type(law) is not PointMass else law


def free_plates(expr: sp.Basic, plate_of: Mapping[sp.Symbol, Plate]) -> frozenset[Plate]:
    """The plates whose copies the expression uses outside a sum over them."""
    done: dict[sp.Basic, frozenset[Plate]] = {name: frozenset([plate]) for name, plate in plate_of.items()}

    def visit(node: sp.Basic) -> frozenset[Plate]:
        if node not in done:
            found = frozenset[Plate]().union(*map(visit, node.args))
            done[node] = found - {node.plate} if isinstance(node, Mean) else found
        return done[node]

    return visit(expr) if plate_of else frozenset()


def _fits(expr: sp.Basic, room: tuple[int, int]) -> bool:
    """Whether the expression, as a tree, has at most so many nodes and levels. A shared part counts each time."""
    done: dict[sp.Basic, tuple[int, int]] = {}

    def visit(node: sp.Basic) -> tuple[int, int]:
        if node not in done:
            inner = [visit(arg) for arg in node.args]
            done[node] = 1 + sum(size for size, _ in inner), 1 + max((depth for _, depth in inner), default=0)
        return done[node]

    return all(used <= allowed for used, allowed in zip(visit(expr), room, strict=True))


def put(expr: sp.Basic, values: Mapping[sp.Basic, sp.Basic]) -> sp.Basic:
    """The expression or law, with the values in place of the names that it holds."""
    held = {name: values[name] for name in expr.free_symbols if name in values}
    return fn.substitute(expr, held, hold_logs=False) if held else expr


def merged(*programs: Draws) -> Draws:
    """One program with the entries of all, each after those that it uses. A definition overrides a draw of its name."""
    defined = {name for draws in programs for name, law in draws.items() if isinstance(law, PointMass)}
    entries = {
        bound: law
        for draws in programs
        for bound, law in draws.items()
        if isinstance(law, PointMass) or not defined & bound.free_symbols
    }
    entry_of = {name: bound for bound in entries for name in components(bound)}
    ordered: Draws = {}

    def place(bound: sp.Basic) -> None:
        if bound not in ordered:
            for name in sorted(entries[bound].free_symbols & entry_of.keys(), key=str):
                place(entry_of[name])
            ordered[bound] = entries[bound]

    for bound in entries:
        place(bound)
    return ordered


class Program:
    """The graph of some ordered draws.

    Attributes:
        draws: Every entry. A definition's law is a PointMass, and that of a variable with copies is a Copies.
        measures: The random variables, each with the law of one copy. A vector's key is the Tuple of its components.
        definitions: The value of each definition.
        holds: The symbols in each entry's law.
        entry_of: The key in `draws` for each name.
        variables: The names that are drawn, and `continuous` those that have a density.
        counts: The number of copies on each plate, and `plate_of` the plate of each name that has copies.
    """

    def __init__(self, draws: Draws) -> None:
        self.draws = draws
        self.definitions = {name: law.value for name, law in draws.items() if isinstance(law, PointMass)}
        self.measures: dict[sp.Basic, Measure] = {
            bound: one_copy(law) for bound, law in draws.items() if bound not in self.definitions
        }
        self.holds = {bound: frozenset(law.free_symbols) for bound, law in draws.items()}
        self.entry_of = {name: bound for bound in draws for name in components(bound)}
        self.names = frozenset(self.entry_of)
        self.variables = self.names - set(self.definitions)
        self.continuous = frozenset(x for x in self.variables if not self.measures[self.entry_of[x]].discrete)
        self.counts = {law.plate: law.size for law in draws.values() if isinstance(law, Copies)}
        self.plate_of: dict[sp.Symbol, Plate] = {}
        for bound, law in draws.items() if self.counts else ():
            for plate in [law.plate] if isinstance(law, Copies) else free_plates(law, self.plate_of):
                self.plate_of |= dict.fromkeys(components(bound), plate)

    def parents(self, bound: sp.Basic) -> frozenset[sp.Symbol]:
        """The earlier names that an entry uses."""
        return self.holds[bound] & self.names

    def ancestors(self, symbols: Iterable[sp.Symbol]) -> frozenset[sp.Symbol]:
        """Those of the symbols that name entries, and all the names that they rest on."""
        return frozenset(name for bound in ancestral(self.draws, symbols) for name in components(bound))

    def downstream(self, symbols: Iterable[sp.Symbol], *, through_draws: bool) -> frozenset[sp.Symbol]:
        """The symbols and the definitions that depend on them; `through_draws` goes on to all their descendants."""
        found = set(symbols)
        for bound in self.draws if through_draws else self.definitions:
            if self.holds[bound] & found:
                found.update(components(bound))
        return frozenset(found)

    def total(self, bound: sp.Basic, term: sp.Expr) -> sp.Expr:
        """The sum of a term over the copies of a variable, if it has any."""
        law = self.draws[bound]
        if not isinstance(law, Copies):
            return term
        return law.size * (Mean(term, law.plate) if law.plate in free_plates(term, self.plate_of) else term)

    def outside_gaps(self, expr: sp.Expr, names: frozenset[sp.Symbol]) -> sp.Expr:
        """The expression, but defined in the gaps of these variables' densities, where nothing is drawn."""
        for x, law in self._with_gaps.items():
            if x in names:
                expr = self._outside_gaps_of(expr, x, law)
        return expr

    def outside_own_gaps(self, expr: sp.Expr) -> sp.Expr:
        """As `outside_gaps`, for all the variables that the expression rests on."""
        return self.outside_gaps(expr, self.ancestors(expr.free_symbols)) if self._with_gaps else expr

    @cached_property
    def _with_gaps(self) -> dict[sp.Basic, Density]:
        return {x: law for x, law in self.measures.items() if isinstance(law, Density) and law.has_gaps}

    def _outside_gaps_of(self, expr: sp.Expr, x: sp.Symbol, law: Density) -> sp.Expr:
        if (own := self.plate_of.get(x)) is None:
            return law.where_positive(expr, x)

        def averaged(mean: Mean) -> sp.Expr:
            """A term of 1 keeps a positive sum positive."""
            return mean.func(law.where_positive(mean.args[0], x, sp.S.One), own)

        expr = expr.replace(lambda node: isinstance(node, Mean) and node.plate == own, averaged)
        return law.where_positive(expr, x) if own in free_plates(expr, self.plate_of) else expr

    @cached_property
    def null_paths(self) -> NullPaths:
        return NullPaths(self.draws)

    @cached_property
    def _is_long(self) -> bool:
        depths: dict[sp.Symbol, int] = {}
        for bound in self.draws:
            depths |= dict.fromkeys(components(bound), 1 + max((depths[x] for x in self.parents(bound)), default=0))
        return len(self.measures) >= (_SEVERAL if max(depths.values(), default=0) >= _DEEP else _MANY)

    def deserves_name(self, value: sp.Expr, *, shared: bool) -> bool:
        """Whether a definition should stay an entry. `shared` says that several others use it."""
        is_state = self._is_long and not value.is_Symbol and bool(value.free_symbols & self.names)
        return (shared and is_state) or not _fits(value, _ROOMY)

    def inlined(
        self, uses: Iterable[sp.Basic] = (), *, everything: bool = False
    ) -> tuple[Draws, dict[sp.Basic, sp.Expr]]:
        """The draws without the definitions that deserve no name, and the values of those.

        Args:
            uses: The expressions, such as the cost, that use the program's names.
            everything: Leaves no definition, and refuses if the result would be too large.
        """
        users = Counter(name for held in (*self.holds.values(), *(use.free_symbols for use in uses)) for name in held)
        draws: Draws = {}
        values: dict[sp.Basic, sp.Expr] = {}
        random = set(self.variables)
        for bound, typed in self.draws.items():
            draws[bound] = law = put(typed, values) if self.holds[bound] & values.keys() else typed
            if not isinstance(law, PointMass):
                continue
            if everything and not _fits(law.value, _LARGEST):
                raise InputError(
                    f"This needs the program's definitions written out, and {bound} then passes the limit of "
                    f"{_LARGEST[0]:,} operations or {_LARGEST[1]} levels. Shorten the program, or use `sample`."
                )
            is_shared = users[bound] > 1 and bound not in self.plate_of and bool(law.free_symbols & random)
            is_nested = bool(self.holds[bound] & self.definitions.keys())  # otherwise it is no larger than its text
            if not everything and (is_nested or is_shared) and self.deserves_name(law.value, shared=is_shared):
                random.add(bound)
            else:
                values[bound] = draws.pop(bound).args[0]
        return draws, values

    @cached_property
    def indexed(self) -> tuple[Draws, dict[sp.Basic, sp.Expr]]:
        """The draws with an index in place of each one-hot vector, and its components as functions of that."""
        draws: Draws = {}
        values: dict[sp.Basic, sp.Expr] = {}
        for bound, law in self.draws.items():
            law = put(law, values) if values else law
            if isinstance(single := one_copy(law), OneHot):
                index = sp.Dummy(f"k_{bound[0].name}", real=True, dummy_index=3)
                draws[index] = copied_like(law, single.index_law)
                values |= dict(zip(bound, single.index_law.one_hot(index), strict=True))
            else:
                draws[bound] = law
        return draws, values

    def stated(self, expr: sp.Expr) -> tuple[sp.Expr, Draws]:
        """An expression and the draws that it needs, as elimination takes them.

        One that has a value for each copy is averaged over them, or taken at one copy where nothing sums over them.
        """
        (draws, values), plates = self.indexed, free_plates(expr, self.plate_of)
        expr = put(expr, values)
        draws = ancestral(draws, expr.free_symbols)
        for plate in sorted(plates, key=str):
            if any(mean.plate == plate for mean in sp.Tuple(expr, *draws.values()).atoms(Mean)):
                expr = Mean(expr, plate)
            else:
                draws = {
                    x: one_copy(law) if self.plate_of.get(components(x)[0], plate) == plate else law
                    for x, law in draws.items()
                }
        return expr, draws

    def expectation(self, integrand: sp.Expr, runs: sp.Expr = sp.S.One) -> sp.Expr:
        """The expectation over a group of independent runs of the program, which each Mean(e) averages over."""
        expr, draws = self.stated(integrand)
        if not draws:
            expr = expr.replace(Mean, lambda term, *_: term)  # a constant is its own average
        if self.definitions and len(self.measures) < _MANY:  # few variables and a vast expression: refuse at once
            Program(draws).inlined(everything=True)
        return Expectation.over(expr, draws if runs == 1 else group(draws, runs))
