"""One draw of an estimator, in the forms that leave the library: SymPy, a Python function, and random numbers."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from math import prod
from typing import Any

import mpmath
import numpy as np
import sympy as sp

from symgrad._balls.lambdify import lambdified
from symgrad._balls.precision import exclusive
from symgrad._base.errors import InputError, NoAnswer, Undefined
from symgrad._gradients.evaluation import finiteness
from symgrad._gradients.moments import EstimatorMoments
from symgrad._gradients.objective import FreshSymbols, Point
from symgrad._gradients.quantity import Quantity
from symgrad._gradients.question import Question, user_symbols
from symgrad._probability.plan import Definition
from symgrad._probability.program import Program, put
from symgrad._probability.sampling import sampled
from symgrad._symbolic import functions as fn
from symgrad._symbolic.nodes import GROUP, IndefiniteIntegral, Largest, Mean, Plate, Rank, expectations, group

_CHOICES = (fn.step, fn.cases, fn.pick)  # SymPy spells each as a Piecewise
_WRITTEN_COPIES = 2000  # a lambdified function has a term for each
_PILOT = 100_000  # draws for a baseline that has no exact value


_MASS_DIGITS = 6  # an error below that would not show in any sample


class OneDraw:
    """The entries of an estimator as functions of its variables. `constants` are baselines and the like."""

    def __init__(
        self, moments: EstimatorMoments, question: Question, constants: list[tuple[Definition, Quantity]]
    ) -> None:
        self.question, self.constants = question, constants
        self.program = Program(moments.entries[0].draws)
        self.size = moments.runs * moments.entries[0].group
        self.exprs = [entry.expr if moments.runs == 1 else Mean(entry.expr) for entry in moments.entries]
        self.variables = [x for x in self.program.entry_of if x in self.program.variables]
        self.counts = ({GROUP: self.size} if self.size != 1 else {}) | self.program.counts

    def _plates(self, x: sp.Symbol) -> list[Plate]:
        """The plates that a variable has copies on: the group first."""
        return [plate for plate in self.counts if plate in (GROUP, self.program.plate_of.get(x))]

    @cached_property
    def _written_out(self) -> sp.Tuple:
        return put(sp.Tuple(*self.exprs), self.program.inlined(everything=True)[1])

    def _unfolded(self, element: Callable[..., sp.Expr], over: Callable[..., sp.Expr]) -> sp.Tuple:
        """With `element(x, *indices)` for each copy, and `over(node, term, depth)` for each mean or rank.

        `term` takes an index. For a rank it is 1 where that draw lies below.
        """

        @cache
        def visit(node: sp.Basic, place: frozenset[tuple[Plate, Any]], depth: int) -> sp.Basic:
            index = dict(place)
            if node in self.program.variables and self._plates(node):
                return element(node, *(index[plate] for plate in self._plates(node)))
            if isinstance(node, Mean):
                outer = frozenset(item for item in place if item[0] != node.plate)
                return averaged(node, outer, depth)
            if isinstance(node, Rank):
                own, outer = visit(node.args[0], place, depth), frozenset(item for item in place if item[0] != GROUP)
                return over(node, lambda i: fn.step(own - visit(node.args[0], outer | {(GROUP, i)}, depth + 1)), depth)
            args = [visit(arg, place, depth) for arg in node.args]
            return node if args == list(node.args) else node.func(*args)

        @cache
        def averaged(node: Mean, outer: frozenset[tuple[Plate, Any]], depth: int) -> sp.Expr:
            return over(node, lambda i: visit(node.args[0], outer | {(node.plate, i)}, depth + 1), depth)

        return visit(self._written_out, frozenset(), 0)

    def expressions(self) -> list[sp.Expr]:
        source, symbols = self.question.objective.source, self.question.symbols
        symbols = user_symbols(self.variables, source.user_symbols if source else ()) | symbols
        names = FreshSymbols([*self.variables, *self.question.symbols])

        def mean(node: Mean | Rank, term: Callable[[sp.Symbol], sp.Expr], depth: int) -> sp.Expr:
            count = self.counts[node.plate]
            if isinstance(node, Largest):
                if not (count.is_Integer and count <= _WRITTEN_COPIES):
                    raise InputError(f"SymPy's Max needs a given number of copies, at most {_WRITTEN_COPIES:,}.")
                return node.of_terms([*map(term, range(count))])
            i = sp.Symbol(names.shared(depth)("ijkl"[depth % 4]).name, integer=True)
            body = _without_choices(term(i), i) if depth else term(i)
            return sp.Sum(body, (i, 0, count - 1)) / (1 if isinstance(node, Rank) else count)

        exprs = self._unfolded(lambda x, *indices: sp.IndexedBase(x.name)[indices], mean)
        exprs = exprs.replace(lambda node: isinstance(node, _CHOICES) and node.has(sp.Sum), _with_testable_sums)
        formulas = {d.name: sp.Symbol(d.name.name) if q.formula is None else q.formula for d, q in self.constants}
        plain = fn.plain(exprs, symbols | formulas)
        return list(plain.replace(IndefiniteIntegral, lambda f, t, low, x, _: sp.Integral(f, (t, low, x))))

    def function(self, module: str, shaped: Callable[[list[Any]], Any]) -> Callable[..., Any]:
        """A function of the variables and the parameters. A variable with copies has their axes last."""
        arguments = [*self.variables, *self.question.parameters]
        names, inner = [symbol.name for symbol in arguments], [d.name for d, _ in self.constants]
        needed = self._written_out.free_symbols | (set(self.question.parameters) if inner else set())

        @cache
        def compiled(*sizes: tuple[Plate, int]) -> list[Callable[..., Any]]:
            size = dict(sizes)
            if prod(size.values()) > _WRITTEN_COPIES:
                raise InputError(f"A lambdified estimator takes at most {_WRITTEN_COPIES:,} copies. Use `sample`.")
            element = cache(lambda x, *indices: sp.Dummy(x.name, real=True) if indices else x)
            exprs = self._unfolded(element, lambda node, term, _: node.of_terms([*map(term, range(size[node.plate]))]))
            shapes = {x: [size[plate] for plate in self._plates(x)] if x in self.variables else [] for x in arguments}
            inputs = [element(x, *index) for x in arguments if x in needed for index in np.ndindex(*shapes[x])]
            return [lambdified(expr, [*inputs, *inner], module) for expr in exprs]

        def function(*args: Any, **named: Any) -> Any:
            given = dict(zip(names, args, strict=False)) | named
            absent = [x for x in arguments if x in needed and x.name not in given]
            if absent or len(given) < len(args) + len(named) or not given.keys() <= set(names):
                raise InputError(f"The function takes one value for each of: {', '.join(names)}.")
            sizes, values = dict[Plate, int](), []
            for x in (x for x in arguments if x in needed):
                plates = self._plates(x) if x in self.variables else []
                values += self._copies(x, given[x.name], plates, given, sizes) if plates else [given[x.name]]
            values += [_constant(quantity, given, module) for _, quantity in self.constants]
            entries = compiled(*((plate, sizes.get(plate, 1)) for plate in self.counts))
            return shaped([entry(*values) for entry in entries])

        lambdified(sp.S.Zero, [], module)  # an unknown module is refused now
        function.__doc__ = f"A function of ({', '.join(names)}), for {module}."
        return function

    def _copies(
        self, x: sp.Symbol, value: Any, plates: list[Plate], given: Mapping[str, Any], sizes: dict[Plate, int]
    ) -> list[Any]:
        """The value of each copy. `sizes` learns how many each plate has."""
        array = np.asarray(value, dtype=None if isinstance(value, np.ndarray) else object)
        for plate, length in zip(plates[::-1], [*array.shape[::-1], 0, 0], strict=False):
            count = self.counts[plate]
            count = count.xreplace({s: sp.S(int(given[s.name])) for s in count.free_symbols if s.name in given})
            if not length or length != sizes.setdefault(plate, length) or (count.is_number and count != length):
                wanted = " × ".join(str(self.counts[each]) for each in plates)
                raise InputError(f"{x} has {wanted} copies, on its last axes; got the shape {array.shape}.")
        return [array[(..., *index)][()] for index in np.ndindex(array.shape[-len(plates) :])]

    def sample(self, at: Mapping[Any, Any] | None, size: int, rng: np.random.Generator) -> np.ndarray:
        with exclusive("Reading the point"):
            point = self.question.point(at)
            with suppress(NoAnswer):  # sampling is there for the programs that are past exact methods
                finiteness.check_masses(self.question, point, _MASS_DIGITS)
        for definition, quantity in self.constants:
            point[definition.name] = self._constant_at(definition, quantity, at, point, rng)
        expr, draws = self.program.stated(sp.Tuple(*self.exprs))
        found = _sampled_at(list(expr), draws if self.size == 1 else group(draws, self.size), point, size, rng)
        if np.isnan(found).any():
            raise Undefined(
                "Some of the draws are not numbers: the cost or a law is undefined there. Change the cost or the "
                "parameters."
            )
        return found

    @staticmethod
    def _constant_at(
        definition: Definition, quantity: Quantity, at: Mapping[Any, Any] | None, point: Point, rng: np.random.Generator
    ) -> sp.Expr:
        try:
            return sp.Rational(float(quantity.evaluate(at, digits=8)))
        except NoAnswer as refusal:
            if isinstance(refusal, Undefined):
                raise
        warnings.warn(
            f"{definition.subject} has no exact value here, so {_PILOT:,} other draws estimate it", stacklevel=4
        )
        means = {
            node: sp.Rational(float(_sampled_at([node.integrand], node.draws, point, _PILOT, rng).mean()))
            for node in expectations(definition.tree)
        }
        return fn.substitute(definition.tree, means | point)


def _without_choices(term: sp.Expr, index: sp.Symbol) -> sp.Expr:
    """The term of an inner sum, with products for the choices that hold both its index and an outer one.

    SymPy would move such a Piecewise out of the inner sum, though it holds that sum's index.
    """
    return term.replace(lambda node: isinstance(node, _CHOICES) and {index} < _free_indices(node), _as_product)


def _with_testable_sums(choice: sp.Expr) -> sp.Expr:
    """The choice with products for those in a sum that it tests, since SymPy allows no Piecewise inside a test."""
    test, *branches = choice.args
    summed = {index for total in test.atoms(sp.Sum) for index in total.variables}
    test = test.replace(lambda node: isinstance(node, _CHOICES) and bool(summed & _free_indices(node)), _as_product)
    return choice.func(test, *branches)


def _free_indices(node: sp.Expr) -> set[sp.Basic]:
    return {i for element in node.atoms(sp.Indexed) for i in element.indices} & node.free_symbols


def _as_product(choice: sp.Expr) -> sp.Expr:
    if isinstance(choice, fn.pick):
        return sp.Add(*(sp.KroneckerDelta(choice.args[0], k) * value for k, value in enumerate(choice.args[1:])))
    below, above = sp.Heaviside(-choice.switch, 0), sp.Heaviside(choice.switch, 0)
    return below * choice.branch(-1) + (1 - below - above) * choice.branch(0) + above * choice.branch(1)


def _sampled_at(
    exprs: Sequence[sp.Expr], draws: dict[sp.Basic, Any], point: Point, size: int, rng: np.random.Generator
) -> np.ndarray:
    with exclusive("Putting in the point"):
        exprs = list(fn.substitute(sp.Tuple(*exprs), point))
        draws = {bound: fn.substitute(law, point) for bound, law in draws.items()}
    return sampled(exprs, draws, size, rng)


def _constant(quantity: Quantity, given: Mapping[str, Any], module: str) -> Any:
    at = {name: given[name] for name in quantity.parameters}
    return quantity.sweep(at) if module == "numpy" else _exact_constant(quantity, mpmath.mp.dps, *at.items())


@lru_cache(maxsize=256)
def _exact_constant(quantity: Quantity, digits: int, *at: tuple[str, Any]) -> mpmath.mpf:
    """Cached, because an integrator calls the function at many draws for one point."""
    return quantity.evaluate(dict(at), digits=digits + 2).value
