"""A canonical form: a sum of kernels, each an exponential times roots times one wave, with rational coefficients.

Expressions that are equal by the laws of powers, logarithms and products of sines get the same form, so they cancel.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import sympy as sp

from symgrad._integrate.closed_form.rational import Fraction, NoRule, Powers, Ring
from symgrad._integrate.closed_form.signs import SignOfNumber, Signs
from symgrad._integrate.closed_form.work import spend
from symgrad._symbolic import functions as fn
from symgrad._symbolic.conditions import Condition, Relation
from symgrad._symbolic.nodes import distinct
from symgrad._symbolic.sums_of_products import gathered

UsualSign = Callable[[Fraction], int | None]  # decides only which way round a factor is written

_WRITTEN_OUT = 200  # a larger power stays whole
_RECURRED = 8  # a Bessel function up to this order is written in those of orders 0 and 1
_SHIFTED = (fn.gamma, fn.polygamma, fn.uppergamma)
_REDUCED = (sp.sinh, sp.cosh, fn.mills, fn.mirrored, fn.normal_cdf)  # so that they cancel against their parts
_NOT_REAL = (sp.re, sp.im, sp.arg, sp.atan2, sp.Derivative, sp.Subs)


class TranscendentalFactor(NamedTuple):
    """exp(exponent)·Π base**power·wave: the part of a term that is not a rational function."""

    exponent: sp.Expr
    roots: tuple[tuple[sp.Expr, sp.Expr], ...]
    wave: sp.Expr

    @property
    def expr(self) -> sp.Expr:
        return sp.exp(self.exponent) * sp.Mul(*(fn.power(*root) for root in self.roots)) * self.wave


def cdf(v: sp.Expr) -> sp.Expr:
    """The standard normal Φ(v), which stands for erf and erfc too."""
    return fn.normal_mass(-sp.oo, v)


class Field:
    """A field of rational functions, whose generators are symbols and the functions of them that it has met.

    It reads expressions into fractions, given `facts` that are positive. What it relies on in doing so is added to
    `provisos`: that a radicand of unknown sign is not negative, since √k·√k is k from then on; and that the switch of a
    jump is not zero, since a fact may turn out to hold only weakly, on the border of a case.
    """

    def __init__(
        self, facts: Iterable[sp.Expr], sign_of_number: SignOfNumber, provisos: list[Condition] | None = None
    ) -> None:
        self.ring, self.provisos = Ring(), list[Condition]()
        self.signs = Signs(self.ring, sign_of_number)
        self._read: dict[sp.Expr, Fraction] = {}
        self._written: dict[str, sp.Expr] = {}
        self._exps: dict[int, Fraction] = {}
        self._roots: dict[int, tuple[Fraction, Fraction]] = {}
        self._logs: dict[int, sp.Expr] = {}
        self._waves: dict[int, Fraction] = {}
        self._lowest: dict[tuple[object, ...], int] = {}
        for fact in facts:
            if fact.is_Symbol:
                self.signs.declare_positive(self.ring.index(fact))
            else:
                self.signs.assume(self.of(fact))
        self.provisos = [] if provisos is None else provisos

    def rely_on(self, value: Fraction, relation: Relation) -> None:
        if value.number is None and (proviso := Condition(self.expr(value), relation)) not in self.provisos:
            self.provisos.append(proviso)

    def read(self, expr: sp.Expr) -> Fraction:
        """Like `of`, but first meets the lowest of Γ(a), Γ(a + 1), ..., so that the others are written in it."""
        nodes = [
            (node.args[node.func is fn.polygamma].expand(), node)
            for node in distinct(expr)
            if isinstance(node, _SHIFTED)
        ]
        for _, node in sorted(nodes, key=lambda pair: (pair[0].as_coeff_Add()[0], sp.default_sort_key(pair[1]))):
            self.of(node)
        return self.of(expr)

    def of(self, expr: sp.Expr) -> Fraction:
        if expr not in self._read:
            spend(30)
            self._read[expr] = self._convert(expr)
        return self._read[expr]

    def expr(self, value: Fraction) -> sp.Expr:
        """The fraction, factored."""
        if value.key not in self._written:
            number, factors = self.oriented(value)
            self._written[value.key] = sp.Mul(number, *(self.ring.flat(factor) ** n for factor, n in factors))
        return self._written[value.key]

    def oriented(
        self, value: Fraction, usual_sign: UsualSign | None = None
    ) -> tuple[sp.Rational, list[tuple[Fraction, int]]]:
        """The factors, each turned to be positive, or else as SymPy would leave it."""
        number, factors = value.factors()
        for position, (factor, n) in enumerate(factors):
            if len(factor.top) > 1:
                sign = (usual_sign or self.signs.of_polynomial)(factor)
                if sign == -1 or (sign is None and self._reads_as_negative(factor)):
                    number, factors[position] = number * (-1) ** (n % 2), (-factor, n)
        return number, factors

    def _reads_as_negative(self, polynomial: Fraction) -> bool:
        """Most of its terms are negative. SymPy, which is slow to build it, is asked only to break a tie."""
        balance = sum(1 if coefficient > 0 else -1 for coefficient in polynomial.top.coeffs())
        return balance < 0 if balance else self.ring.flat(polynomial).could_extract_minus_sign()

    def normal(self, value: Fraction) -> Fraction:
        """The same value, with products of exponentials, roots and waves multiplied out."""
        if not self._special(value):
            return value
        return self.ring.sum(self.of_kernel(kernel) * c for kernel, c in self.terms(value).items())

    def of_kernel(self, kernel: TranscendentalFactor) -> Fraction:
        result = self.exp(self.of(kernel.exponent)) * self.of(kernel.wave)
        for base, exponent in kernel.roots:
            result *= self._root(self.of(base), self.of(exponent))
        return result

    def argument(self, expr: sp.Expr) -> sp.Expr:
        return self.expr(self.normal(self.of(expr)))

    def _convert(self, node: sp.Expr) -> Fraction:
        if node.is_Rational:
            return self.ring.constant(node)
        if node.is_Add:
            return self.ring.sum(map(self.of, node.args))
        if node.is_Mul:
            result = self.of(node.args[0])
            for arg in node.args[1:]:
                result *= self.of(arg)
            return result
        if isinstance(node, sp.Pow | fn.held_power):
            return self.power(self.of(node.args[0]), self.of(node.args[1]))
        if node is sp.E or isinstance(node, sp.exp | fn.held_exp):
            return self.exp(self.of(node.args[0] if node.args else sp.S.One))
        if isinstance(node, sp.log | fn.held_log):
            return self.log(self.of(node.args[0]))
        if node.is_Symbol or node.is_NumberSymbol:
            return self.ring.generator(node)
        if not node.is_Function or isinstance(node, _NOT_REAL):
            raise NoRule
        return self._function(node)

    def _function(self, node: sp.Expr) -> Fraction:
        u = node.args[0]
        if isinstance(node, sp.erf | sp.erfc):
            return 2 * self._odd(cdf, sp.sqrt(2) * u) - 1 if isinstance(node, sp.erf) else 2 - self.of(1 + sp.erf(u))
        if isinstance(node, fn.normal_mass):
            low, high = (self.of(sp.sign(v) / 2 + sp.S.Half) if v.is_infinite else self._odd(cdf, v) for v in node.args)
            return high - low
        if isinstance(node, _REDUCED) and (reduced := fn.entry_of(node).reduced):
            return self.of(reduced(*node.args))
        if isinstance(node, fn.besseli) and u.is_Integer and 1 < u <= _RECURRED:
            z = node.args[1]
            return self.of(fn.besseli(u - 2, z) - 2 * (u - 1) * fn.besseli(u - 1, z) / z)
        if isinstance(node, fn.sigmoid):
            return self._odd(fn.sigmoid, u)
        if isinstance(node, fn.Kink) and (side := self.signs.of(self.normal(self.of(node.switch)))) is not None:
            if side and (node.jumps or isinstance(node, fn.corner | fn.delta)):
                self.rely_on(self.of(node.switch), "!=")
            return self.of(node.branch(side))
        if isinstance(node, sp.hyper):
            return self.ring.generator(node)
        if (own := fn.internal(node)) != node:
            return self.of(own)
        canonical = node.func(*map(self.argument, node.args))
        if canonical != node and (canonical.func != node.func or canonical in self._read):
            return self.of(canonical)
        if isinstance(canonical, _SHIFTED):
            return self._shifted(canonical)
        index = self.ring.index(canonical)
        if isinstance(canonical, sp.sin | sp.cos):
            self._waves[index] = self.of(canonical.args[0])
        elif isinstance(canonical, fn.loggamma):
            self._logs[index] = fn.gamma(*canonical.args)
        elif isinstance(canonical, fn.RealFunction) and canonical.is_extended_positive:
            self.signs.declare_positive(index)
        return self.ring.generator(canonical)

    def _odd(self, function: Callable[[sp.Expr], sp.Expr], argument: sp.Expr) -> Fraction:
        """A function from 0 to 1 with f(−u) = 1 − f(u). At a number it is kept on its small side."""
        u = self.argument(argument)
        if u == 0:
            return self.ring.constant(sp.S.Half)
        flipped = self.signs.of(self.of(u)) == 1 if u.is_number else u.could_extract_minus_sign()
        meaning = function(self.argument(-u) if flipped else u)
        value = self.ring.generator(meaning)
        self.signs.declare_positive(self.ring.index(meaning))
        self.signs.assume(1 - value)
        return 1 - value if flipped else value

    def _shifted(self, node: sp.Expr) -> Fraction:
        position = int(node.func is fn.polygamma)
        a, others = self.of(node.args[position]), node.args[:position] + node.args[position + 1 :]
        shift = _whole_part(a)
        family = (node.func, (a - shift).key, others)
        if not 0 < shift - self._lowest.setdefault(family, shift) <= _WRITTEN_OUT:
            if not position and self.signs.of(a) == 1:
                self.signs.declare_positive(self.ring.index(node))
            return self.ring.generator(node)
        below = self.expr(a - 1)
        lower = self.of(node.func(*others[:position], below, *others[position:]))
        if position:
            return lower + self.of((-1) ** others[0] * sp.factorial(others[0]) / below ** (others[0] + 1))
        return lower * (a - 1) + (self.of(fn.power(others[0], below) * sp.exp(-others[0])) if others else 0)

    def exp(self, argument: Fraction) -> Fraction:
        argument, result = self.normal(argument), self.ring.constant(1)
        parts = argument.collect(self._logs)
        linear = all(len(powers) < 2 and all(n == 1 for _, n in powers) for powers in parts)
        polynomial = not set(argument.denominator.generators) & set(self._logs)
        if polynomial and linear:
            argument = parts.pop((), self.ring.constant(0))
            for ((index, _),), exponent in parts.items():
                result *= self.power(self.of(self._logs[index]), exponent)
        elif polynomial:
            for index in set(argument.generators) & set(self._logs):  # exp(log K + q) is K·exp(q)
                slope = parts.get(((index, 1),))
                if slope and slope.number is None and 0 < abs(n := _whole_part(slope)) <= _WRITTEN_OUT:
                    argument -= self.ring.monomial(((index, 1),)) * n
                    result *= self.of(self._logs[index]) ** n
        if not argument:
            return result
        whole = [(argument, sp.S.One)]
        for piece, c in (
            [(self.ring.monomial(m), c) for m, c in argument.monomials()] if argument.bottom.is_one() else whole
        ):
            n = c.p if abs(c.p) <= _WRITTEN_OUT else int(sp.sign(c))
            piece = piece * self.ring.constant(c / n)
            if self.expr(piece).could_extract_minus_sign():
                piece, n = -piece, -n
            index = self.ring.index(sp.exp(self.expr(piece), evaluate=False))
            self._exps[index] = piece
            self.signs.declare_positive(index)
            result *= self.ring.monomial(((index, 1),)) ** n
        return result

    def _positive_parts(self, value: Fraction, relation: Relation) -> list[tuple[Fraction, int]]:
        """Positive factors, with exponents, of a value that has to be positive for its root or logarithm to be real."""
        number, factors = self.normal(value).factors()
        primes = sp.factorrat(abs(number), limit=100) if max(abs(number.p), number.q) < 10**40 else {abs(number): 1}
        parts, unknown = [(self.ring.constant(p), int(n)) for p, n in primes.items() if p != 1], []
        sign = int(sp.sign(number))
        for factor, n in factors:
            if known := self.signs.of_polynomial(factor):
                parts.append((factor * known, n))
                sign *= known ** abs(n)
            else:
                unknown.append((factor, n))
        if len(unknown) == 1 and unknown[0][1] % 2 and sign:
            self.rely_on(unknown[0][0] * sign, relation)
            return [*parts, (unknown[0][0] * sign, unknown[0][1])]
        if sign < 1 and not (unknown and sign):
            raise NoRule
        rest = self.ring.constant(sign)
        for factor, n in unknown:
            rest *= factor**n
        if sign < 0 or any(n % 2 for _, n in unknown):
            self.rely_on(rest, relation)
        return [*parts, (rest, 1)] if unknown else parts

    def _single(self, value: Fraction) -> int | None:
        generators = value.generators
        return generators[0] if len(generators) == 1 and not value - self.ring.monomial(((generators[0], 1),)) else None

    def power(self, base: Fraction, exponent: Fraction) -> Fraction:
        n = exponent.number
        if n is not None and n.is_Integer:
            if abs(n) <= _WRITTEN_OUT or not base:
                return base ** int(n)
            if self.signs.of(base) != 1:
                return self.ring.generator(fn.power(self.expr(base), n))
        if not base and self.signs.of(exponent) == 1:
            return base
        result = self.ring.constant(1)
        for part, multiple in self._positive_parts(base, ">=" if self.signs.of(exponent) == 1 else ">"):
            index = self._single(part)
            if index in self._exps:
                result *= self.exp(self._exps[index] * exponent * multiple)
            else:
                inner, own = self._roots[index] if index in self._roots else (part, self.ring.constant(1))
                result *= self._root(inner, own * exponent * multiple)
        return result

    def _root(self, base: Fraction, exponent: Fraction) -> Fraction:
        whole = _whole_part(exponent) if abs(_whole_part(exponent)) <= _WRITTEN_OUT else 0
        if not (rest := self.normal(exponent - whole)):
            return base**whole
        meaning = fn.held_power(self._radicand(base), self.expr(rest))
        self._roots[self.ring.index(meaning)] = base, rest
        self._read[meaning] = self.ring.generator(meaning)
        if self.signs.of(base) == 1:
            self.signs.declare_positive(self.ring.index(meaning))
        self.ring.meanings[self.ring.index(meaning)] = fn.power(*meaning.args)
        return base**whole * self._read[meaning]

    def _radicand(self, base: Fraction) -> sp.Expr:
        """1 − a² stays whole under a root, since the signs of its factors are not known."""
        whole = base.bottom.is_one() and len(base.top) == 2 and base.top.term_content().is_constant()
        return self.ring.flat(base) if whole else self.expr(base)

    def log(self, value: Fraction) -> Fraction:
        total = self.ring.constant(0)
        for part, multiple in self._positive_parts(value, ">"):
            index = self._single(part)
            if index in self._exps:
                total += self._exps[index] * multiple
            elif index in self._roots:
                total += self.log(self._roots[index][0]) * self._roots[index][1] * multiple
            else:
                base = self.expr(part)
                meaning = fn.held_log(base) if base.is_number else sp.log(base, evaluate=False)
                self._logs[self.ring.index(meaning)] = base
                total += self.ring.generator(meaning) * multiple
        return total

    def _special(self, value: Fraction) -> list[int]:
        return [i for i in value.generators if i in self._exps or i in self._roots or i in self._waves]

    def terms(self, value: Fraction) -> dict[TranscendentalFactor, Fraction]:
        """The coefficient of each kernel. What stands in a sum in the denominator stays in the coefficients."""
        if not (special := self._special(value)):
            return {TranscendentalFactor(sp.S.Zero, (), sp.S.One): value} if value else {}
        shared = Fraction(value.bottom.term_content())
        stuck = set((value.denominator / shared).generators) - set(self._roots)
        stuck |= set(shared.generators) & set(self._waves)
        below = tuple((i, n) for i, n in shared.monomials()[0][0] if i in special and i not in stuck)
        parts = (value * self.ring.monomial(below)).collect(set(special) - stuck)
        terms = gathered(
            (kernel, coefficient * factor)
            for powers, coefficient in parts.items()
            for kernel, factor in self._kernels((*powers, *((i, -n) for i, n in below)))
        )
        return {kernel: coefficient for kernel, coefficient in terms.items() if coefficient}

    def _kernels(self, powers: Powers) -> list[tuple[TranscendentalFactor, Fraction]]:
        exponent = self.expr(self.normal(self.ring.sum(self._exps[i] * n for i, n in powers if i in self._exps)))
        totals = gathered(
            (self._radicand(self._roots[i][0]), self._roots[i][1] * n) for i, n in powers if i in self._roots
        )
        factor, roots = self.ring.constant(1), []
        for written, total in sorted(totals.items(), key=lambda item: sp.default_sort_key(item[0])):
            whole = _whole_part(total) if abs(_whole_part(total)) <= _WRITTEN_OUT else 0
            factor *= self.of(written) ** whole
            if total - whole:
                roots.append((written, self.expr(total - whole)))
        waves = {sp.S.One: sp.S.One}
        for i in (i for i, n in powers if i in self._waves for _ in range(n)):
            waves = self._times_wave(waves, i)
        return [(TranscendentalFactor(exponent, tuple(roots), wave), factor * self.of(c)) for wave, c in waves.items()]

    def _times_wave(self, waves: dict[sp.Expr, sp.Expr], index: int) -> dict[sp.Expr, sp.Expr]:
        """Turns each product of two waves into a sum."""
        new, terms = self.ring.meanings[index], []
        for wave, weight in waves.items():
            angle = self.of(wave.args[0]) if wave.args else self.ring.constant(0)
            sines = isinstance(wave, sp.sin), isinstance(new, sp.sin)
            for side in (1, -1):
                function = sp.sin if sum(sines) == 1 else sp.cos
                sign = (-side if sines[0] else side) if sines[1] else 1
                product = function(self.expr(angle + self._waves[index] * side))
                number, rest = product.as_independent(sp.sin, sp.cos, as_Add=False)
                terms.append((rest, sign * weight * number / 2))
        return {wave: weight for wave, weight in gathered(terms).items() if weight != 0}

    def collected(self, value: Fraction) -> sp.Expr:
        return sp.Add(*(kernel.expr * self.expr(coefficient) for kernel, coefficient in self.terms(value).items()))


def _whole_part(value: Fraction) -> int:
    """The floor of the constant term, where the denominator is a single term: 1 for (a + 1)/a or a + 3/2."""
    if len(value.bottom) > 1:
        return 0
    constant = dict(value.monomials()).get(value.denominator.monomials()[0][0], sp.S.Zero)
    return int(constant.p // constant.q)
