"""What is printed means what was computed: the output is read back by a parser that shares nothing with the writer."""

import random
import re

import mpmath
import pytest
import sympy as sp

from symgrad._render import latex, markdown, text
from symgrad._symbolic.functions import plain

SPELLINGS = {"μ": "mu", "σ": "sigma", "s₁": "s_1", "x⁺": "x^+"}
FUNCTIONS = {
    "Φ": mpmath.ncdf,
    "φ": mpmath.npdf,
    "arctan": mpmath.atan,
    "relu": lambda u: max(u, 0),
    "sigmoid": mpmath.sigmoid,
    **{name: getattr(mpmath, name) for name in ("exp", "sin", "cos", "tanh", "erfc", "erf")},
}
TOKEN = re.compile(rf"{'|'.join(FUNCTIONS)}|pow|learning_rate|V_g|s₁|x⁺|[0-9.]+|⁻?[⁰¹²³⁴-⁹]+|\S")
SMALL = str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "-0123456789")


class Reader:
    """Evaluates one-line mathematics by the school rules: powers, then products from the left, then sums."""

    def __init__(self, source, point):
        self.tokens, self.point = ["", *TOKEN.findall(source)[::-1]], point

    def take(self, *options):
        return self.tokens.pop() if self.tokens[-1] in options else None

    def whole(self):
        total = self.sum()
        assert self.tokens == [""]
        return total

    def sum(self):
        total = -self.product() if self.take("−") else self.product()
        while sign := self.take("+", "−"):
            total += self.product() * (1 if sign == "+" else -1)
        return total

    def product(self):
        total = self.power()
        while self.tokens[-1] not in ("", "+", "−", ")", "]", "}", ","):
            total = total / self.power() if self.take("·", "×", "/") == "/" else total * self.power()
        return total

    def exponent(self):
        if self.take("^"):
            return self.atom()
        return int(self.tokens.pop().translate(SMALL)) if re.match("[⁻⁰¹²³⁴-⁹]", self.tokens[-1]) else 1

    def power(self):
        return self.atom() ** self.exponent()

    def atom(self):
        token = self.tokens.pop()
        if token in "([{":
            inner = self.sum()
            assert self.take(")]}"["([{".index(token)])
            return inner
        if token == "pow":
            _, base, _, exponent, _ = self.take("("), self.sum(), self.take(","), self.sum(), self.take(")")
            return base**exponent
        if token in FUNCTIONS:
            exponent = self.exponent()
            return FUNCTIONS[token](self.atom()) ** exponent
        if token == "√":
            return mpmath.sqrt(self.atom())
        if token in "πe":
            return mpmath.pi if token == "π" else mpmath.e
        return mpmath.mpf(token) if token[0].isdigit() else self.point[SPELLINGS.get(token, token)]


def untex(source):
    """TeX's mathematics respelled on one line, with each group in brackets."""
    source = re.search(r"(?s)(?:\\begin\{flalign\*\}|\$\$)(.*)(?:\\end\{flalign\*\}|\$\$)", source)[1]
    for pattern, new in [
        (r"\\(?:begin|end)\{\w+\*?\}|\\[bB]igg?[lr]|\\q?quad|\\,|\\thinspace|\\cr|\\\\\*?|&|\{\}", " "),
        (r"\\textnormal\{([a-z]*)\\_([a-z]*)\}", r"\\mathrm{\1_\2}"),
        (r"\{\\text\{learning\}.*?\{rate\}\}", "learning_rate"),
        (r"\\(?:mathrm|textnormal)\{(\w+)\}", r"\1"),
        (r"s_\{1\}", "s₁"),
        (r"V_\{g\}", "V_g"),
        (r"x\^\{\+\}", "x⁺"),
        ("-", "−"),
    ]:
        source = re.sub(pattern, new, source)
    commands = {"mu": "μ", "sigma": "σ", "pi": "π", "Phi": "Φ", "varphi": "φ", "times": "×", "cdot": "·", "sqrt": "√"}
    commands |= {"lbrace": "(", "rbrace": ")", "frac": "÷", "tfrac": "÷"}
    source = re.sub(r"\\([A-Za-z]+)", lambda found: commands.get(found[1], found[1]), source)
    while "{" in source:
        source, count = re.subn(r"÷\{([^{}]*)\}\{([^{}]*)\}", r"((\1)/(\2))", source)
        if not count:
            source = re.sub(r"(?<![÷}])\{([^{}]*)\}", r"(\1)", source)
    return source


READINGS = {
    "text": lambda expr: text(expr, 60),
    "latex": lambda expr: untex(latex(expr, 234, fragment=True)),
    "markdown": lambda expr: untex(markdown(expr)),
}


@pytest.mark.parametrize("form", READINGS)
def test_printed_form_has_the_value_of_the_expression(form, random_formula):
    for seed in range(80):
        expr, rng = random_formula(seed, 3), random.Random(seed)
        values = {symbol: sp.Rational(rng.randint(20, 150), 97) for symbol in sorted(expr.free_symbols, key=str)}
        source = READINGS[form](expr)
        with mpmath.workdps(80):
            expected = mpmath.mpf(plain(expr).xreplace({s: v.evalf(80) for s, v in values.items()}).evalf(80))
            found = Reader(source, {s.name: mpmath.mpf(v.p) / v.q for s, v in values.items()}).whole()
            assert mpmath.almosteq(found, expected, 1e-30, 1e-50), (seed, source)
