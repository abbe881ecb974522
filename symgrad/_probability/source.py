"""Reads the user's ordered mapping and cost: keys, measures, definitions, `log_p(z)` and `sum(e)`."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Number

import sympy as sp

from symgrad._base import limits
from symgrad._base.errors import InputError
from symgrad._probability.families import (
    FAMILIES,
    Bernoulli,
    Binomial,
    Categorical,
    Density,
    Measure,
    Poisson,
    read_measure,
)
from symgrad._probability.families.categorical import OneHot
from symgrad._probability.families.logits import MASK_WORDS, parts_with_log_masks, with_masks_as_logs
from symgrad._probability.infinite_logs import Extended, InfiniteLogs, with_masked_density, with_named_masks
from symgrad._probability.log_prob import log_prob_word
from symgrad._probability.null_paths import NullPaths, is_undefined, variables_with_atoms
from symgrad._probability.program import Program, components, copied_like, free_plates, one_copy, put
from symgrad._probability.words import PROGRAM_WORDS, largest, log_p, pooled, prod, product_in_sums
from symgrad._probability.words import sum as sum_over_copies
from symgrad._symbolic import functions as fn
from symgrad._symbolic.measure_text import called_name
from symgrad._symbolic.nodes import Copies, Draws, Largest, Law, Mean, Plate, PointMass
from symgrad._symbolic.parser import symbol
from symgrad._symbolic.quoting import quoted
from symgrad._symbolic.reading import own_symbols, read, read_typed
from symgrad._symbolic.typed import Typed

ENTRIES = 3 * limits.VARIABLES  # definitions included

JOINT_LOG_P = symbol("log_p")
_COPIES = re.compile(r"(.*)\[([^\[\]]+)\]\s*", re.DOTALL)


@dataclass(frozen=True, eq=False)
class Source:
    """A program as it was typed. Every definition is an entry, `log_p` is unexpanded, and sum(e) is K·Mean(e, plate).

    Attributes:
        parts: The parts of all its text that may be undefined.
        user_symbols: The user's own SymPy symbols.
        texts: The cost and the entries, just as they were handed over.
        weight: The event or likelihood that is given, if any.
        cost_parts: Under a weight, the cost's own `parts`. They need to be defined only where it is not 0.
        infinite: The definitions that may be infinite, as a log_prob is where there is no mass.
    """

    draws: Draws
    cost: sp.Expr
    parts: tuple[sp.Expr, ...] = ()
    user_symbols: frozenset[sp.Expr] = frozenset()
    texts: tuple[object, ...] = ()
    weight: sp.Expr | None = None
    cost_parts: tuple[sp.Expr, ...] = ()
    infinite: tuple[tuple[sp.Basic, Extended], ...] = ()

    @cached_property
    def program(self) -> Program:
        return Program(self.draws)

    def bound(self, expr: sp.Expr, where: str) -> sp.Expr:
        """A further expression, such as a loss, with its sums and its uses of `log_p` checked."""
        return self._scope().single(expr, where)

    def parts_of(self, typed: Typed, where: str) -> list[sp.Expr]:
        """Those of a further text that may be undefined, in the terms of `bound`."""
        scope = self._scope()
        scope.summed(typed.expr, where)
        return [*scope.taken_parts(), *(scope.part(part, where) for part in typed.parts)]

    def _scope(self) -> "_Scope":
        scope = _Scope(self.program.names, has_group=True)
        scope.draws, scope.plate_of, scope.infinite = self.draws, self.program.plate_of, dict(self.infinite)
        return scope

    def expanded(self, held: Mapping[sp.Symbol, sp.Symbol]) -> tuple[Draws, sp.Expr]:
        """The draws and the cost with each `log_p` written out. Within those, `held` stands in for some parameters."""
        draws: Draws = {}
        frozen, numbers = dict(held), dict[sp.Basic, sp.Expr]()
        for bound, law in self.draws.items():
            draws[bound] = law = with_numbers(with_log_densities(law, draws, frozen), numbers)
            if isinstance(law, PointMass) and law.value.is_Rational:
                numbers[bound] = law.value
            if isinstance(law, PointMass) and frozen and law.free_symbols & frozen.keys():
                frozen[bound] = sp.Dummy(bound.name, real=True)
                draws[frozen[bound]] = put(law, frozen)
        return draws, with_log_densities(self.cost, draws, frozen)


def with_numbers(law: Law, numbers: Mapping[sp.Basic, sp.Expr]) -> Law:
    """A name for a number, such as a first state, may mask an outcome or empty a count, as any other parent may."""
    if not numbers or numbers.keys().isdisjoint(law.free_symbols):
        return law
    law = put(law, numbers)
    is_empty = isinstance(single := one_copy(law), Binomial | Poisson) and single.args[0] == 0
    return copied_like(law, Bernoulli.of(sp.S.Zero)) if is_empty else law


def with_log_densities(expr: sp.Basic, draws: Draws, frozen: Mapping[sp.Symbol, sp.Symbol]) -> sp.Basic:
    """Writes out each `log_p` by the laws of the draws, with the `frozen` symbols renamed in them."""
    nodes, joint = expr.atoms(log_p), JOINT_LOG_P in expr.free_symbols
    if not (nodes or joint):
        return expr
    program = Program(draws)

    def one(bound: sp.Basic) -> sp.Expr:
        return put(finite_log_density(program.measures[bound], bound, program.null_paths), frozen)

    values = {node: one(program.entry_of[node.args[0]]) for node in nodes}
    if joint:
        values[JOINT_LOG_P] = sp.Add(*(program.total(bound, one(bound)) for bound in program.measures))
    return expr.xreplace(values)


def finite_log_density(law: Measure, x: sp.Basic, paths: NullPaths) -> sp.Expr:
    """The log-density, with 0·log 0 read as 0 wherever some outcomes may have no mass."""
    if isinstance(law, Density):
        return law.finite_log_density(x)
    if not law.discrete:
        return law.log_density(x)
    terms = sp.Add.make_args(law.log_density(x))
    density = sp.Add(*(term for term in terms if not is_undefined(term)))
    logs = (part for part in fn.eager_parts(density) if isinstance(part, sp.log))
    return density.xreplace({log: fn.log_mass(*log.args) for log in logs if paths.vanishing_factors(*log.args)})


def read_source(given: object, cost: object, normalised: Callable[[Measure], Measure], weight: object = None) -> Source:
    """`normalised` gives a measure its constant, where the user has left that out."""
    words = {**PROGRAM_WORDS, "log_prob": log_prob_word(normalised)}
    entries = given if isinstance(given, Mapping) else {"x": read_measure(given, words)}
    if len(entries) > ENTRIES:
        raise InputError(f"A program has at most {ENTRIES:,} entries; got {len(entries):,}.")
    keys = [_read_key(key) for key in entries]
    scope, parts, own = _Scope(name for names, _ in keys for name in names), list[sp.Expr](), own_symbols(cost)
    law: Law
    for key, (names, count), value in zip(entries, keys, entries.values(), strict=True):
        if _is_measure(value):
            measure = normalised(with_masked_density(read_measure(value, words), scope.draws))
            found = measure.parts_as_typed(names[0]) if isinstance(measure, Density) else measure.typed_parts
            if (law := with_named_masks(measure, scope.draws)) != measure:
                parts = list(parts_with_log_masks(parts, law))
            found, symbols = parts_with_log_masks(found, measure), set(measure.user_symbols)
        elif not isinstance(value, str | sp.Basic | Number):
            raise InputError(
                f"The entry for {key} is a measure such as 'Normal(0, 1)', or an expression; got {value!r}."
            )
        else:
            expr, found = read_typed(value, {**words, "where": MASK_WORDS["where"]})
            expr = with_masks_as_logs(expr)
            law, symbols = PointMass(_finite(expr, f"The definition of {key}", value)), own_symbols(value)
        scope.enter(names, count, law)
        parts += [*found, *scope.taken_parts()]
        own |= symbols | own_symbols(sp.Tuple(*key) if _is_symbols(key) else key)
    drawn = sum(not isinstance(law, PointMass) for law in scope.draws.values())
    if not 0 < drawn <= limits.VARIABLES:
        raise InputError(f"A problem has from 1 to {limits.VARIABLES} variables, each with a measure; got {drawn}.")
    if early := next((name for name, law in scope.draws.items() if _precedes_a_draw(name, law, scope.draws)), None):
        raise InputError(
            f"{early} uses log_p, the log-density of all the variables, before the last of them is drawn. "
            "Use log_p(z) for an earlier variable z."
        )
    expr, found = read_typed(cost, words)
    expr = scope.single(_finite(expr, "The cost", cost), "The cost")
    cost_parts, condition = tuple[sp.Expr, ...](), None
    if weight is not None:
        cost_parts = (*scope.taken_parts(), *(scope.part(part, "The cost") for part in found))
        condition, found = read_typed(weight, words)
        condition = scope.single(_finite(condition, "What is given", weight), "What is given")
        own |= own_symbols(weight)
    parts += [*found, *scope.taken_parts()]
    program = Program(scope.draws)
    parts = [scope.part(part, "The problem") for part in parts]
    in_doubt = program.ancestors(sp.Tuple(*parts, *cost_parts).free_symbols)
    expr = program.outside_gaps(expr, in_doubt)
    condition = None if condition is None else program.outside_gaps(condition, in_doubt)
    copied = in_doubt.intersection(program.plate_of)
    for name, law in scope.draws.items():
        if sums := law.atoms(Mean):
            scope.draws[name] = law.xreplace({mean: program.outside_gaps(mean, copied) for mean in sums})
    kept, cost_parts = (tuple(dict.fromkeys(map(program.outside_own_gaps, each))) for each in (parts, cost_parts))
    texts = (cost, weight, *(entries.values() if entries is given else [given]))
    return Source(scope.draws, expr, kept, frozenset(own), texts, condition, cost_parts, tuple(scope.infinite.items()))


def _finite(expr: sp.Expr, subject: str, given: object) -> sp.Expr:
    if expr.has(sp.nan, sp.zoo, sp.oo, -sp.oo, sp.I):
        raise InputError(f"{subject} must be finite and real; got {given}.")
    return expr


def _precedes_a_draw(name: sp.Basic, law: Law, draws: Draws) -> bool:
    if JOINT_LOG_P not in law.free_symbols:
        return False
    return not all(isinstance(later, PointMass) for later in list(draws.values())[list(draws).index(name) :])


def _is_symbols(key: object) -> bool:
    return isinstance(key, tuple | sp.Tuple) and all(isinstance(item, sp.Basic) for item in key)


def _is_measure(value: object) -> bool:
    """Families have capitalised names and functions do not, so a misspelt family is still taken for a measure."""
    if not isinstance(value, str):
        return isinstance(value, Measure)
    opening = value.strip().partition("(")[0].strip()
    name = opening if opening in FAMILIES else called_name(value) or ""
    return name[:1].isupper() or (name not in fn.WORDS and name.lower() in map(str.lower, FAMILIES))


def _read_key(key: object) -> tuple[tuple[sp.Symbol, ...], sp.Expr | None]:
    """The names that a key gives, and the number of copies that it asks for."""
    count, items = None, key if isinstance(key, tuple | sp.Tuple) else [key]
    if isinstance(key, str):
        copied = _COPIES.fullmatch(key)
        count, items = read(copied[2]) if copied else None, (copied[1] if copied else key).strip(" ()").split(",")
        items = [item if "[" not in item else None for item in items]
    names = tuple(read(item) if isinstance(item, str | sp.Symbol | sp.Indexed) else None for item in items)
    if not names or not all(isinstance(name, sp.Symbol) and name != JOINT_LOG_P for name in names):
        raise InputError(
            f"{key!r} cannot name a variable. Give each a name of its own, such as x1; "
            "'x1, x2' names a vector, 'z[K]' makes copies, and 'x1, x2[K]' makes copies of a vector."
        )
    if count is not None and count.is_number and not (count.is_Integer and 1 <= count <= limits.SAMPLES):
        raise InputError(f"The number of copies in {key!r} must be a whole number from 1 to {limits.SAMPLES:,}.")
    return names, count


class _Scope:
    """The entries that have been read so far, against which the next text is checked."""

    def __init__(self, names: Iterable[sp.Symbol], *, has_group: bool = False) -> None:
        self._has_group = has_group
        self.names: set[sp.Symbol] = set()
        for name in names:
            if name in self.names:
                raise InputError(f"{name} names two entries. Give each a name of its own, such as x1.")
            self.names.add(name)
        self.draws: Draws = {}
        self.plate_of: dict[sp.Symbol, Plate] = {}
        self.infinite: dict[sp.Basic, Extended] = {}
        self._entered: set[sp.Symbol] = set()
        self._parts: list[sp.Expr] = []

    def enter(self, names: tuple[sp.Symbol, ...], count: sp.Expr | None, law: Law) -> None:
        key = ", ".join(map(str, names))
        if early := (law.free_symbols & self.names) - self._entered:
            name = min(early, key=str)
            own = "its own name. Rename the parameter, or in a Density write the variable as x"
            later = f"{name} before its entry. A program is read in order, so put {name} first"
            raise InputError(f"The entry for {key} uses {own if name in names else later}.")
        law, where = _for_names(law, names), f"The entry for {key}"
        law = (
            PointMass(self._defined(names[0], law.value, where)) if type(law) is PointMass else self.summed(law, where)
        )
        if count is not None:
            count = self._count(count, key)
            plate = Plate(str(count), positive=True)
        plates = free_plates(law, self.plate_of)
        if len(plates) > 1 or (count is not None and plates - {plate}):
            raise InputError(f"The entry for {key} mixes copies of different numbers. Put one kind inside sum(...).")
        if isinstance(law, PointMass) and count is not None and not plates:
            raise InputError(f"The definition of {key} uses no copies, so it has none. Name it without [{count}].")
        if count is None and not isinstance(law, PointMass):
            self._refuse_copies(law, f"The measure of {key}", f", or give {key} as many copies")
        bound = sp.Tuple(*names) if getattr(law, "dimension", None) else names[0]
        self.draws[bound] = law if count is None or isinstance(law, PointMass) else Copies(law, count, plate)
        self.plate_of |= {name: each for each in (plates if count is None else [plate]) for name in names}
        self._entered.update(names)

    def _count(self, count: sp.Expr, key: str) -> sp.Expr:
        for name, law in reversed(self.draws.items() if count.free_symbols & self.names else {}.items()):
            count = put(count, {name: law.value}) if isinstance(law, PointMass) else count
        if count.free_symbols & self.names:
            raise InputError(f"The number of copies of {key} must be a whole number or a parameter; got {count}.")
        return count

    def _defined(self, name: sp.Symbol, value: sp.Expr, where: str) -> sp.Expr:
        """A definition may be infinite, if what uses it may."""
        logs = InfiniteLogs(self.draws, self.infinite)
        found = logs.extended(self._in_means(value, where))
        if found.finite != 1:
            self.infinite[name] = found
        self._parts += logs.parts
        return found.value

    def summed(self, expr: sp.Basic, where: str) -> sp.Basic:
        """The expression or law with its words over copies written out, and with no infinity."""
        return self._without_infinities(self._in_means(expr, where))

    def _without_infinities(self, expr: sp.Basic) -> sp.Basic:
        logs = InfiniteLogs(self.draws, self.infinite)
        expr = logs.finite(expr)
        self._parts += logs.parts
        return expr

    def part(self, part: sp.Expr, where: str) -> sp.Expr:
        """A part may be infinite. Whether that is in order was settled with the whole."""
        return InfiniteLogs(self.draws, self.infinite).extended(self._in_means(part, where)).value

    def taken_parts(self) -> list[sp.Expr]:
        """What the infinities of the texts since the last call need, as parts that may be undefined."""
        parts, self._parts = self._parts, []
        return [part for part in parts if not part.is_Rational]

    def _in_means(self, expr: sp.Basic, where: str) -> sp.Basic:
        """Checks each log_p(z), and writes each sum(e) as K·Mean(e, plate) and each max(e) as Largest(e, plate)."""
        for node in expr.atoms(log_p):
            (name,) = node.args
            if not any(name in components(x) for x, law in self.draws.items() if not isinstance(law, PointMass)):
                raise InputError(f"{where} holds {node}, but log_p takes the name of a random variable, as log_p(x).")

        def total(term: sp.Expr) -> sp.Expr:
            is_constant = not term.free_symbols & self.names
            plates = frozenset(self.plate_of.values()) if is_constant else free_plates(term, self.plate_of)
            if len(plates) != 1:
                fault = "copies of different numbers" if plates else "no copies. A key such as 'z[K]' makes them"
                raise InputError(f"{where} holds a sum of {quoted(term)}, which has {fault}.")
            law = next(law for law in self.draws.values() if isinstance(law, Copies) and law.plate in plates)
            return law.size * (term if is_constant else Mean(term, law.plate))

        def greatest(term: sp.Expr) -> sp.Expr:
            plates = free_plates(term, self.plate_of)
            if len(plates) > 1 or not (plates or self._has_group):
                fault = "copies of different numbers" if plates else "no copies. A key such as 'z[K]' makes them"
                raise InputError(f"{where} holds max or min of one argument, which has {fault}.")
            return Largest(term, *plates)

        def pool(term: sp.Expr) -> sp.Expr:
            is_over_group = self._has_group and not free_plates(term, self.plate_of)
            return pooled(term) if is_over_group else total(term)

        def product(factor: sp.Expr) -> sp.Expr:
            if not (self.plate_of or self._has_group):
                raise InputError(f"{where} holds prod, but there are no copies. A key such as 'z[K]' makes them.")
            factor = self._without_infinities(factor)
            return product_in_sums(factor, pool, is_positive=self._is_positive(factor))

        rules = {sum_over_copies: total, largest: greatest, pooled: pool, prod: product}
        if not expr.has(*rules):
            return expr
        return expr.replace(lambda node: type(node) in rules, lambda node: rules[type(node)](*node.args))

    def _is_positive(self, expr: sp.Expr) -> bool:
        """Whether its form and the supports of its variables show it to be."""
        laws = ((x, one_copy(law)) for x, law in self.draws.items() if x.is_Symbol and not isinstance(law, PointMass))
        atomic, known = variables_with_atoms(self.draws), {}
        for x, law in laws:
            if (low := law.support[0]).is_nonnegative:
                known[x] = low + (
                    sp.Dummy(nonnegative=True) if law.discrete or x in atomic else sp.Dummy(positive=True)
                )
        for name, law in self.draws.items():
            if isinstance(law, PointMass) and law.value.xreplace(known).is_extended_positive:
                known[name] = sp.Dummy(positive=True)
        return bool(expr.xreplace(known).is_extended_positive)

    def single(self, expr: sp.Expr, where: str) -> sp.Expr:
        """An expression that must have one value, not one for each copy."""
        expr = self.summed(expr, where)
        self._refuse_copies(expr, where, "")
        return expr

    def _refuse_copies(self, expr: sp.Basic, where: str, or_else: str) -> None:
        for name in sorted(expr.free_symbols & self.plate_of.keys(), key=str):
            if free_plates(expr, {name: self.plate_of[name]}):
                raise InputError(
                    f"{where} uses {name} outside sum(...), but {name} has a value for each of {self.plate_of[name]} "
                    f"copies. Write sum({name}) or the like{or_else}."
                )


def _for_names(law: Law, names: tuple[sp.Symbol, ...]) -> Law:
    """The law, once it is seen to have a component for each name. Several names make a Categorical one-hot."""
    wanted = getattr(law, "dimension", None) or 1
    if isinstance(law, Categorical) and len(names) > 1:
        law, wanted = OneHot.of(*law.args), len(law.args[0])
    if len(names) != wanted:
        subject = "A definition" if isinstance(law, PointMass) else str(law)
        example = f", as in the key '{', '.join(f'x{k + 1}' for k in range(min(wanted, 3)))}{', ...' * (wanted > 3)}'"
        raise InputError(
            f"{subject} takes {f'{wanted} names{example}' if wanted > 1 else 'one name'}; "
            f"got {len(names)}: {', '.join(map(str, names))}."
        )
    return law
