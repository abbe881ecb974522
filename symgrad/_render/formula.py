"""Writes sums, products, quotients and powers in a medium."""

from collections.abc import Mapping, Sequence

import sympy as sp

from symgrad._render import terms
from symgrad._render.boxes import SUM, LayoutBox, row
from symgrad._render.characters import LOWERED
from symgrad._render.constructs import applied, construct, is_statement
from symgrad._render.constructs.typesetter import Part
from symgrad._render.medium import Kind, Medium
from symgrad._render.names import Name, read_name
from symgrad._render.normal import with_cdf
from symgrad._render.numerals import numeral, spell
from symgrad._render.terms import Factor, SignedProduct

# These take a whole exponent before their argument, as in cos²(x).
_TRIGONOMETRIC = (sp.sin, sp.cos, sp.tan, sp.sinh, sp.cosh, sp.tanh)


class Writer:
    """Typesets the formulas of one document. A `display` formula may stack fractions; any other uses slashes.

    `special` collects the letters that were used for special functions, for the document to explain.
    """

    def __init__(self, medium: Medium, names: Mapping[sp.Symbol, Name], special: set[str]) -> None:
        self.medium, self.names, self.special = medium, names, special
        self._done: dict[tuple[sp.Basic, bool], LayoutBox] = {}
        letters = {name.stem for name in names.values() if not name.word}
        self._density = not letters & {"φ", "ϕ"}
        # Before a bracket, these would be read as functions.
        self._function_letters = {medium.sign(letter).source for letter in "fΓΦφψ"}
        # Beside a symbol `ab`, the product of a and b needs its dot.
        self._dotted = not medium.stacks and any(name.word and set(name.stem) <= letters for name in names.values())

    def write(self, expr: sp.Basic, display: bool = False) -> LayoutBox:
        if isinstance(expr, int):  # a node that does not convert its arguments may hold one
            expr = sp.Integer(expr)
        if (expr, display) not in self._done:
            self._done[expr, display] = (
                construct(self, expr, display)[0] if is_statement(expr) else self._sum(expr, display)
            )
        return self._done[expr, display]

    def operand(self, expr: sp.Basic, display: bool) -> LayoutBox:
        """The expression, in brackets if it is a sum or starts with a minus."""
        box, parts = self.write(expr, display), self._terms(expr)
        return self.medium.group(box) if len(parts) > 1 or parts[0].negative else box

    def name(self, name: Name) -> Part:
        if name.word:
            return row(self.medium.word(name.stem), *[self.medium.word(name.marks)] * bool(name.marks)), Kind.WORD
        box = self.medium.letter(name)
        assert box is not None
        return box, Kind.LETTER

    def _terms(self, expr: sp.Expr) -> list[SignedProduct]:
        parts = [terms.read_term(term, density=self._density) for term in sp.Add.make_args(with_cdf(expr))]
        parts = terms.order_terms(parts) if len(parts) > 1 else parts
        return [terms.without_minus(parts[0]), *parts[1:]]

    def _sum(self, expr: sp.Expr, display: bool) -> LayoutBox:
        medium = self.medium
        boxes: list[LayoutBox] = []
        parts = self._terms(expr)
        for term in parts:
            if boxes:
                boxes.append(medium.operator("−" if term.negative else "+", SUM))
            elif term.negative:
                boxes.append(medium.sign("−"))
            alone = len(parts) == 1 and not term.negative and term.coefficient == 1 and len(term.factors) == 1
            if alone and term.factors[0][1] == 1 and term.factors[0][0].is_Add:
                return self.write(term.factors[0][0], display)
            boxes.append(self._term(term, display))
        return row(*boxes)

    def _term(self, term: SignedProduct, display: bool) -> LayoutBox:
        coefficient = term.coefficient
        decimal = coefficient.is_Float or ((not term.factors or _is_long(coefficient)) and spell(coefficient))
        top, bottom = (coefficient, sp.S.One) if decimal else coefficient.as_numer_denom()
        above: list[Factor] = [(top, sp.S.One)] * (top != 1)
        below: list[Factor] = [(bottom, sp.S.One)] * (bottom != 1)
        for base, power in term.factors:
            if power.is_Rational and power < 0 and base.is_commutative:
                below.append((base, -power))
            else:
                above.append((base, power))
        if below and display and (stacked := self._stacked(above, below)):
            return stacked
        # An integral stays out of the quotient.
        if below and above and isinstance(above[-1][0], sp.Integral) and above[-1][1] == 1:
            constant = self._term(term._replace(factors=tuple(f for f in term.factors if f != above[-1])), display)
            return self._product([(self.medium.group(constant), Kind.GROUP), self._factor(above[-1], display)])
        # On one line, s^(−5/2) is lighter than a further denominator.
        awkward = [(base, power) for base, power in below if not power.is_Integer and power != sp.S.Half]
        if awkward:
            above = sorted(above + [(base, -power) for base, power in awkward], key=terms.factor_key)
            below = [factor for factor in below if factor not in awkward]
        parts = self._parts(above, display)
        if not below:
            return self._product(parts)
        numerator = self.medium.group(self._product(parts)) if parts[-1][1] is Kind.OPEN else self._product(parts)
        parts = self._parts(below, display)
        denominator = self._product(parts)
        if len(parts) > 1 or parts[0][1] in (Kind.OPEN, Kind.SCIENTIFIC):
            denominator = self.medium.group(denominator)
        return row(numerator, self.medium.slash(), denominator)

    def _stacked(self, above: list[Factor], below: list[Factor]) -> LayoutBox | None:
        """A built-up fraction, with exponentials, operators and whatever is too wide for it set after it."""
        medium, denominator = self.medium, self._side(below)
        if medium.fraction(denominator, denominator) is None:
            return None
        heavy = (
            terms.FUNCTION if any(terms.factor_class(f) in range(terms.FUNCTION, terms.OPERATOR) for f in below) else 0
        )
        inside = [f for f in above if terms.factor_class(f) < (terms.OPERATOR if heavy else terms.EXPONENTIAL)]
        if not inside and len(above) == 1 and terms.factor_class(above[0]) < terms.OPERATOR:
            inside = above if self._side(above).width < 50 else []
        light = [f for f in inside if terms.factor_class(f) <= terms.ROOT]
        for kept in (inside, light, []):
            if any(_is_tall(base) for base, _ in kept) and kept != light:
                continue
            numerator = self._side(kept)
            small = all(base.is_Integer and base < 100 and power == 1 for base, power in kept + below)
            if fraction := medium.fraction(numerator, denominator, small=small):
                after = [factor for factor in above if factor not in kept]
                return self._product([(fraction, Kind.FRACTION), *(self._factor(f, True) for f in after)])
        return None

    def _side(self, factors: Sequence[Factor]) -> LayoutBox:
        if len(factors) == 1 and factors[0][1] == 1:
            return self.write(factors[0][0])
        return self._product(self._parts(factors, False))

    def _parts(self, factors: Sequence[Factor], display: bool) -> list[Part]:
        return [self._factor(factor, display) for factor in factors] or [(self.medium.sign("1"), Kind.NUMBER)]

    def _product(self, parts: Sequence[Part]) -> LayoutBox:
        boxes: list[LayoutBox] = []
        before = Kind.NUMBER
        for i, (box, kind) in enumerate(parts):
            if kind is Kind.OPEN and i < len(parts) - 1:
                box, kind = self.medium.group(box), Kind.GROUP
            if boxes:
                last = boxes[-1].pieces[-1].source
                explicit = (
                    (self._dotted and before is kind is Kind.LETTER)
                    or (before is Kind.LETTER and kind is Kind.GROUP and last in self._function_letters)
                    or ("_" in last and not last.endswith("}"))
                )
                starts = Kind.NUMBER if box.pieces[0].source[:1].isdecimal() else kind
                boxes.append(self.medium.times(before, starts, explicit=explicit))
            boxes.append(box)
            before = kind
        return row(*boxes)

    def _factor(self, factor: Factor, display: bool) -> Part:
        base, power = factor
        medium = self.medium
        if power == 1:
            return self._base(base, display)
        if power == sp.S.Half:
            bare = bool(base.is_Integer and 0 < base < 10**6) or base is sp.pi or self._is_letter(base)
            if root := medium.root(self.write(base, display and not base.is_number), bare=bare):
                return root, Kind.ROOT
        if raised := self._power(base, power, display):
            return raised if power.is_Integer and not base.is_Number else (raised[0], Kind.RAISED)
        arguments = medium.listed([self.write(base, display), self.write(power, display)])
        return medium.call(medium.word("pow"), arguments), Kind.CALL

    def _power(self, base: sp.Expr, power: sp.Expr, display: bool) -> Part | None:
        """The base with a superscript, unless the exponent is too wide for one."""
        medium, exponent = self.medium, self.write(power)
        box, kind = self._base(base, display)
        if isinstance(base, _TRIGONOMETRIC) and power.is_Integer and 1 < power < 100:
            head = medium.scripts(medium.function(type(base).__name__), high=exponent)
            return applied(self, head, base.args, display) if head else None
        if isinstance(base, sp.Symbol) and kind is Kind.LETTER and (both := medium.letter(self._look(base), exponent)):
            return both, kind
        if isinstance(base, sp.Symbol):
            closed = not self._look(base).marks and not (medium.stacks and self._look(base).low)
        elif kind is Kind.NUMBER or isinstance(base, sp.Indexed):
            closed = "^" not in box.source
        else:
            closed = kind in (Kind.GROUP, Kind.CALL, Kind.LETTER_CALL, Kind.LETTER) and not isinstance(base, sp.exp)
            closed = closed and not (kind is Kind.LETTER and "^" in box.source) and base is not sp.E
        if not closed:
            box, kind = medium.group(box), Kind.GROUP
        raised = medium.scripts(box, high=exponent)
        return (raised, kind) if raised else None

    def _base(self, base: sp.Basic, display: bool) -> Part:
        medium = self.medium
        if isinstance(base, sp.Symbol):
            return self.name(self._look(base))
        if (base.is_Rational or base.is_Float) and base >= 0 and (spelling := spell(base)):
            return numeral(medium, spelling), Kind.SCIENTIFIC if "e" in spelling else Kind.NUMBER
        if base.is_Add or base.is_Mul or base.is_Pow or base.is_Rational or base.is_Float or terms.is_rewritten(base):
            return medium.group(self.write(base, display)), Kind.GROUP
        box, kind = construct(self, base, display)
        return (medium.group(box), Kind.GROUP) if is_statement(base) and not base.is_Matrix else (box, kind)

    def _look(self, symbol: sp.Symbol) -> Name:
        return self.names.get(symbol) or read_name(symbol.name)

    def _is_letter(self, expr: sp.Basic) -> bool:
        return isinstance(expr, sp.Symbol) and not self._look(expr).word and set(self._look(expr).low) <= set(LOWERED)


def _is_long(coefficient: sp.Rational) -> bool:
    """0.2025x reads better than 81x/400, but x/200 better than 0.005x."""
    return bool(coefficient.q >= (10**7 if coefficient.p == 1 else 100))


def _is_tall(base: sp.Basic) -> bool:
    """Whether a bracket holds what would be cramped in a numerator."""
    if not base.is_Add:
        return False
    factors = [factor.as_base_exp() for term in base.args for factor in sp.Mul.make_args(term)]
    return any(
        b is sp.E or (p.is_Rational and p < 0) or terms.factor_class((b, p)) == terms.OPERATOR or _is_tall(b)
        for b, p in factors
    )
