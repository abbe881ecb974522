"""Runs a program forwards along every path of its discrete variables, at given quantiles of its continuous ones."""

import ast
from collections import Counter
from functools import cache
from itertools import combinations_with_replacement, product
from math import factorial, prod

import numpy as np

from .interpreter import WORDS, Dual, add_up, elementwise, interpret, log, parse, total
from .laws import CONTINUOUS, DISCRETE, LAST_COUNT, Discrete, log_prob

MOST_CELLS = 3_000_000
LAWS = DISCRETE | CONTINUOUS
COST_WORDS = {
    **WORDS,
    **{name: lambda watch, *args, name=name, **keys: (name, LAWS[name](*args, **keys)) for name in LAWS},
    "log_prob": lambda watch, measure, x: log_prob_of(watch, measure, x),
}
LOG_MASS_WORDS = COST_WORDS | {
    "log": lambda watch, u: elementwise(np.log, np.reciprocal)(watch(u))
}  # log(0) is no mass
SIGN_CODES = np.random.default_rng(0).integers(1, 2**24, 1009)


class NoVerdict(Exception):
    """The oracle cannot tell, so the case is not judged."""


def log_prob_of(watch, measure, x):
    """A mass is known here at whole numbers alone, and so without the slope that autodiff gives its formula."""
    found = log_prob(watch, *measure, x)
    if isinstance(measure[1], Discrete) and np.any((x.slope != 0) & np.isfinite(found.value)):
        raise NoVerdict
    return found


def family(text):
    """The name of the measure that an entry draws from, or None for a definition."""
    node = parse(text)
    return node.func.id if isinstance(node, ast.Call) and node.func.id in LAWS else None


def names_and_copies(key, at):
    names, _, copies = key.rstrip("]").partition("[")
    return names.split(", "), int(at.get(copies, copies or 1))


def dimension(entries, at, group=1):
    """How many uniform numbers the continuous variables need."""
    keys = [names_and_copies(key, at) for key, text in entries.items() if family(text) in CONTINUOUS]
    return group * sum(len(names) * copies for names, copies in keys)


@cache
def patterns(outcomes, copies, exchangeable):
    """The joint outcomes of the copies, and how many each stands for. Exchangeable copies are taken in sorted order."""
    if not exchangeable:
        return np.array(list(product(range(outcomes), repeat=copies))), 1.0
    found = list(combinations_with_replacement(range(outcomes), copies))
    orders = [factorial(copies) / prod(map(factorial, Counter(pattern).values())) for pattern in found]
    return np.array(found), np.array(orders)


class Paths:
    """All paths of positive mass, for each row of `quantiles`. A path of no mass is dropped as soon as it arises.

    Slopes are taken in `wrt`, and the continuous draws follow it if they are `moving`. The draws of a group are run as
    copies of the whole program.
    """

    def __init__(self, entries, at, quantiles, *, wrt=None, moving=False, group=1):
        self.names = {name: Dual(value, name == wrt) for name, value in at.items()} | {"inf": Dual(np.inf)}
        self.row = np.arange(len(quantiles))
        self.mass = np.ones(len(quantiles))
        self.signature = np.zeros(len(quantiles))  # changes wherever a watched quantity changes its sign
        self.invalid = np.zeros(len(quantiles), bool)  # some law is not a measure
        self.cut = np.zeros(len(quantiles), bool)  # at the last value that is kept of an endless support
        self._quantiles, self._watched, self._exchangeable = quantiles, 0, True
        drawn = {}
        for key, text in entries.items():
            names, copies = names_and_copies(key, at)
            if family(text) in DISCRETE:
                self._draw_discrete(names, text, copies * group)
            elif family(text) == "Density":
                self._draw_weighted(key, text, moving)
            elif family(text):
                self._draw_continuous(names, text, copies * group, moving)
            else:
                self.names[key] = self.value(text)
                continue
            drawn[f"log_p({names[0]})"] = family(text)
            self._exchangeable &= copies * group == 1
        terms = {name: self.names[name] if group > 1 else total(self.names[name]) for name in drawn}
        self.names["log_p"] = add_up(terms.values())
        self.names["discrete_log_p"] = add_up(terms[name] for name in drawn if drawn[name] in DISCRETE)

    def value(self, text):
        return interpret(parse(text), self.names, self._watch, COST_WORDS)

    def _watch(self, u):
        self._watched += 1
        if u.value.ndim:
            codes = SIGN_CODES.take(7 * self._watched + np.arange(u.value.shape[1]), mode="wrap")
            self.signature = self.signature + (1.0 * (u.value > 0) - (u.value < 0)) @ codes
        return u

    def _law(self, text):
        call = parse(text)
        options = {
            each.arg: interpret(
                each.value, self.names, self._watch, LOG_MASS_WORDS if each.arg == "logits" else COST_WORDS
            )
            for each in call.keywords
        }
        if call.func.id in ("Mass", "Density"):
            arguments = [lambda x: interpret(call.args[0], self.names | {"x": x}, self._watch, LOG_MASS_WORDS)]
        else:
            arguments = [interpret(argument, self.names, self._watch, COST_WORDS) for argument in call.args]
        law = LAWS[call.func.id](*arguments, **options)
        for margin in law.margins:
            self.invalid |= ~np.atleast_2d(self._watch(margin).value >= 0).all(axis=1)
        return law

    def _draw_continuous(self, names, text, copies, moving):
        law = self._law(text)
        used, self._quantiles = np.hsplit(self._quantiles, [law.dimension * copies])
        draws = law.quantile(*np.hsplit(used[self.row], law.dimension))
        for name, draw in zip(names, draws, strict=True):
            self.names[name] = self._watch(draw if moving else Dual(draw.value))
            self.invalid |= np.isnan(draw.value).any(axis=1)
        for_each_copy = Dual(np.zeros_like(draws[0].value))  # a uniform's density does not take the draws' shape
        self.names[f"log_p({names[0]})"] = law.log_density(*(self.names[name] for name in names)) + for_each_copy

    def _draw_weighted(self, name, text, moving):
        if moving:
            raise NoVerdict
        law = self._law(text)
        used, self._quantiles = np.hsplit(self._quantiles, [1])
        self.names[name] = x = law.low + (law.high - law.low) * used[self.row]
        self.names[f"log_p({name})"] = log_density = law.log_density(x)
        density = np.exp(log_density.value[:, 0])
        self.invalid |= np.isnan(density)
        self.mass *= np.nan_to_num(density, nan=1) * (law.high - law.low).value
        self._keep(np.flatnonzero(self.mass))

    def _draw_discrete(self, names, text, copies):
        law = self._law(text)
        if (
            not len(self.row)
            or len(self.row) * copies * law.last > MOST_CELLS
            or (law.last + 1) ** min(copies, 4) > 5000
        ):
            raise NoVerdict
        shape = (len(self.row), copies)
        masses = np.stack(
            [np.broadcast_to(law.mass(Dual(law.first + x)).value, shape) for x in range(law.last + 1)], axis=2
        )
        excess = masses.sum(axis=2) - 1
        self.invalid |= ~((excess < 1e-12) & ((excess > -1e-12) | (law.last == LAST_COUNT))).all(axis=1)
        if law.last == LAST_COUNT and (excess[~self.invalid] < -1e-9).any():
            raise NoVerdict
        masses[self.invalid] = np.arange(law.last + 1) == 0  # the path goes on, so that its mass is counted
        outcomes, orders = patterns(law.last + 1, copies, self._exchangeable)
        if len(self.row) * outcomes.size > MOST_CELLS:
            raise NoVerdict
        joint = orders * masses[:, np.arange(copies), outcomes].prod(axis=2)
        parent, pattern = np.nonzero(joint)
        self._keep(parent)
        self.mass *= joint[parent, pattern]
        x = Dual(law.first + outcomes[pattern])
        self.cut |= (abs(x.value) == LAST_COUNT + law.first).any(axis=1)
        self.names[f"log_p({names[0]})"] = log(self._law(text).mass(x))
        self.names |= {name: Dual(x.value == k) for k, name in enumerate(names)} if names[1:] else {names[0]: x}

    def _keep(self, index):
        def rows(array):
            return array[index] if array.ndim else array

        self.row, self.mass, self.signature, self.invalid, self.cut = map(
            rows, (self.row, self.mass, self.signature, self.invalid, self.cut)
        )
        self.names = {name: Dual(rows(u.value), rows(u.slope)) for name, u in self.names.items()}
