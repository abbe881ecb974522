"""Runs typed text plainly, in float64, with dual numbers for forward-mode derivatives.

A value is an array with a row for each path and a column for each copy, and is NaN where the text is undefined. A new
word is one entry of `WORDS`.
"""

import ast
import operator
from functools import cache, reduce

import numpy as np
from scipy import special

TIE = 4e-15  # a sum that cancels to this share of its terms is taken to be 0


class Dual:
    __array_ufunc__ = None  # so that an array on the left defers to these operators
    complement = None  # 1 − value, where that is known better than subtraction gives it

    def __init__(self, value, slope=0.0):
        self.value, self.slope = np.asarray(value, dtype=float), np.asarray(slope, dtype=float)

    def __neg__(self):
        return Dual(-self.value, -self.slope)

    def __add__(self, other):
        other = lift(other)
        total = self.value + other.value
        return Dual(np.where(abs(total) < TIE * abs(self.value), 0, total), self.slope + other.slope)

    def __sub__(self, other):
        other = lift(other)
        found = self + -other
        if not self.value.ndim and self.value == 1:
            found.value = found.value if other.complement is None else other.complement
            found.complement = other.value
        return found

    def __rsub__(self, other):
        return lift(other) - self

    def __mul__(self, other):
        other = lift(other)
        return Dual(self.value * other.value, self.slope * other.value + self.value * other.slope)

    def __truediv__(self, other):
        other = lift(other)
        ratio = np.where(other.value == 0, np.nan, self.value / other.value)
        return Dual(ratio, (self.slope - ratio * other.slope) / other.value)

    def __pow__(self, exponent):
        """For an exponent that does not depend on the parameter."""
        n = lift(exponent).value
        slope = np.where((n == 0) | (self.slope == 0), 0, n * self.value ** (n - 1) * self.slope)
        return Dual(np.where((self.value == 0) & (n < 0), np.nan, self.value**n) + 0 * (self.value + n), slope)

    __radd__, __rmul__ = __add__, __mul__


def lift(number):
    return number if isinstance(number, Dual) else Dual(number)


def elementwise(function, derivative=np.zeros_like):
    # A flat piece stays flat under a root, whose own derivative is infinite at 0.
    return lambda u: Dual(function(u.value), np.where(u.slope == 0, 0, derivative(u.value) * u.slope))


exp = elementwise(np.exp, np.exp)
log = elementwise(lambda u: np.log(np.where(u == 0, np.nan, u)), np.reciprocal)
sqrt = elementwise(np.sqrt, lambda u: 0.5 / np.sqrt(u))
absolute = elementwise(np.abs, np.sign)


def near_one(function, derivative, complement):
    def word(u):
        found = elementwise(function, derivative)(u)
        found.complement = complement(u.value)
        return found

    return word


def nan_like(array):
    """0, or NaN where it is. An infinite log-density is a number like any other."""
    return np.where(np.isnan(array), np.nan, 0)


def where(test, first, second):
    taken = test.value != 0
    return Dual(np.where(taken, first.value, second.value) + 0 * test.value, np.where(taken, first.slope, second.slope))


def entry(table, index):
    """Only the entry that is taken needs to be defined."""
    if isinstance(table[0], list):
        return [entry(list(column), index) for column in zip(*table, strict=True)]
    found = Dual(np.nan)
    for k, candidate in enumerate(table):
        found = where(Dual(index.value == k), candidate, found)
    return found


def total(u):
    """The sum over the copies, or over the group."""
    value, slope = np.broadcast_arrays(np.atleast_2d(u.value), u.slope)
    found = value.sum(axis=1, keepdims=True)
    tie = abs(found) < TIE * abs(value).sum(axis=1, keepdims=True)
    return Dual(np.where(tie, 0, found), slope.sum(axis=1, keepdims=True))


def product(u):
    value, slope = np.broadcast_arrays(np.atleast_2d(u.value), u.slope)
    return reduce(operator.mul, (Dual(value[:, [k]], slope[:, [k]]) for k in range(value.shape[1])))


def mean(u):
    return total(u) / np.atleast_2d(u.value).shape[1]


def variance(u, ddof):
    return total((u - mean(u)) ** 2) / (np.atleast_2d(u.value).shape[1] - ddof.value)


def gaps(watch, u):
    """Each copy less each other, as a list over the others."""
    value = np.atleast_2d(u.value)
    return [watch(Dual(value) - Dual(value[:, [k]])).value for k in range(value.shape[1])]


def rank(watch, u):
    return Dual(sum((gap > 0) + nan_like(gap) for gap in gaps(watch, u)))


def larger(watch, first, second=None):
    """Of two, or else of the copies. At a tie the derivative is shared evenly."""
    if second is None:
        is_top = Dual(rank(watch, -first).value == 0)
        return Dual(
            np.atleast_2d(first.value).max(axis=1, keepdims=True), (total(first * is_top) / total(is_top)).slope
        )
    gap = watch(first - second).value
    share = (1 + np.sign(gap)) / 2
    value = np.where(gap > 0, first.value, second.value) + nan_like(gap)
    return Dual(value, share * first.slope + (1 - share) * second.slope)


def smaller(watch, *arguments):
    return -larger(watch, *(-u for u in arguments))


def rounding(function, jump=0.0):
    """For a function that jumps at `jump` and at each whole number from there."""

    def word(watch, u):
        watch(Dual(np.sin(np.pi * (u.value - jump))))
        return Dual(function(u.value))

    return word


def smooth(function):
    return lambda watch, *arguments, **options: function(*arguments, **options)


def rough_at_zero(function):
    return lambda watch, u: function(watch(u))


# A word is called with `watch` first, and hands it each quantity at whose zeros the word is not smooth.
WORDS = {
    "exp": smooth(exp),
    "sin": smooth(elementwise(np.sin, np.cos)),
    "atan": smooth(elementwise(np.arctan, lambda u: 1 / (1 + u**2))),
    "tanh": smooth(near_one(np.tanh, lambda u: np.cosh(u) ** -2, lambda u: 2 * special.expit(-2 * u))),
    "sigmoid": smooth(
        near_one(special.expit, lambda u: special.expit(u) * special.expit(-u), lambda u: special.expit(-u))
    ),
    "log": rough_at_zero(log),
    "sqrt": rough_at_zero(sqrt),
    "abs": rough_at_zero(absolute),
    "relu": rough_at_zero(elementwise(lambda u: np.maximum(u, 0), lambda u: 1.0 * (u > 0))),
    "step": rough_at_zero(elementwise(lambda u: (u > 0) + 0 * u)),
    "sign": rough_at_zero(elementwise(np.sign)),
    "max": larger,
    "min": smaller,
    "rank": rank,
    "floor": rounding(np.floor),
    "ceil": rounding(np.ceil),
    "round": rounding(np.round, 0.5),
    "logsumexp": smooth(lambda u: log(total(exp(u)))),
    "prod": smooth(product),
    "clip": lambda watch, u, low, high: smaller(watch, larger(watch, u, low), high),
    "where": smooth(where),
    "stop": smooth(lambda u: Dual(u.value)),
    "sum": smooth(total),
    "mean": smooth(mean),
    "var": smooth(variance),
    "std": lambda watch, u, ddof: sqrt(watch(variance(u, ddof))),
}
ARITHMETIC = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
RELATIONS = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}


@cache
def parse(text):
    """An expression, or a list of the statements of a text that names its parts."""
    statements = ast.parse(text).body
    return statements if statements[1:] else statements[0].value


def interpret(node, names, watch, words):
    """The value of a parsed text. `names` holds a Dual for each name, and for each `log_p(name)` under that text."""

    def value(part):
        return interpret(part, names, watch, words)

    match node:
        case [ast.Expr(value=last)]:
            return value(last)
        case [ast.Assign(targets=[ast.Name(id=name)], value=part), *rest]:
            return interpret(rest, names | {name: value(part)}, watch, words)
        case ast.Constant(value=number):
            return Dual(number)
        case ast.Name(id=name):
            return names[name]
        case ast.List(elts=entries):
            return list(map(value, entries))
        case ast.Subscript(value=table, slice=index):
            return entry(value(table), value(index))
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -value(operand)
        case ast.BinOp(left=left, op=ast.Div(), right=right):
            return value(left) / watch(value(right))
        case ast.BinOp(left=left, op=ast.Mod(), right=right):
            return value(left) - value(right) * words["floor"](watch, value(left) / value(right))
        case ast.BinOp(left=left, op=ast.Pow(), right=right):
            return watch(value(left)) ** value(right)
        case ast.BinOp(left=left, op=operation, right=right):
            return ARITHMETIC[type(operation)](value(left), value(right))
        case ast.Compare(left=left, ops=[relation], comparators=[right]):
            gap = watch(value(left) - value(right)).value
            return Dual(RELATIONS[type(relation)](gap, 0) + nan_like(gap))
        case ast.Call(func=ast.Name(id="log_p"), args=[ast.Name(id=name)]):
            return names[f"log_p({name})"]
        case ast.Call(func=ast.Name(id=word), args=arguments, keywords=options):
            return words[word](watch, *map(value, arguments), **{each.arg: value(each.value) for each in options})
    raise NotImplementedError(ast.unparse(node))


def add_up(terms):
    return reduce(operator.add, terms, Dual(0))
