"""The integrals that the rules rest on, as a derivation quotes them."""

import sympy as sp

from symgrad._integrate.closed_form.field import cdf
from symgrad._symbolic import functions as fn
from symgrad._symbolic.steps import Display, Prose, Section

_t, _a, _b, _c, _r, _s, _u, _w, _z = sp.symbols("t a b c r s u omega z", real=True)
_P, _Q, _R, _G = (sp.Function(name)(_t) for name in "PQRG")
_BELL = sp.exp(_b * _t - _a * _t**2)
_MASS = sp.sqrt(sp.pi / _a) * sp.exp(_b**2 / (4 * _a))
_LINE, _HALF, _UNIT = (_t, -sp.oo, sp.oo), (_t, 0, sp.oo), (_t, 0, 1)
_LOGS = "Differentiating in an exponent brings down the logarithm of its base."
_B = fn.gamma(_s) * fn.gamma(_r) / fn.gamma(_s + _r)


def _lemma(title: str, *blocks: Prose | Display) -> Section:
    return Section(Prose(f"Lemma: {title}"), blocks, key=title)


BY_PARTS = _lemma(
    "integration by parts",
    Prose(
        "For a polynomial {} and a quadratic {}, matching coefficients from the top gives a polynomial {} and a "
        "constant {} with {}. So {} is the derivative of {}, plus {}. A sine or cosine makes {} complex.",
        *(_P, _Q, _R, _c, sp.Eq(_P, sp.Function("R'")(_t) + sp.Function("Q'")(_t) * _R + _c, evaluate=False)),
        *(_P * sp.exp(_Q), _R * sp.exp(_Q), _c * sp.exp(_Q), _Q),
    ),
)
ELEMENTARY = _lemma(
    "elementary primitives",
    Prose(
        "For a polynomial {}, the product {} has a primitive {}, where the polynomial {} comes from matching "
        "coefficients. A sine or cosine makes {} complex.",
        *(_P, _P * sp.exp(_b * _t), _R * sp.exp(_b * _t), _R, _b),
    ),
)
GAUSSIAN = _lemma(
    "the Gaussian integral",
    Prose("The last factor below is 1 over the whole line. For {}, completing the square gives", _a > 0),
    Display(sp.Integral(_BELL, (_t, -sp.oo, _u)), _MASS * cdf((2 * _a * _u - _b) / sp.sqrt(2 * _a))),
)
GAUSSIAN_WAVE = _lemma(
    "the Gaussian integral of a wave",
    Prose("For {}, completing the square in the complex exponent gives", _a > 0),
    Display(
        sp.Integral(_BELL * sp.cos(_w * _t + _c), _LINE),
        sp.sqrt(sp.pi / _a) * sp.exp((_b**2 - _w**2) / (4 * _a)) * sp.cos(_b * _w / (2 * _a) + _c),
    ),
    Prose("and, on a half-line that starts at the centre,"),
    Display(
        sp.Integral(sp.exp(-_a * _t**2) * sp.sin(_w * _t), _HALF),
        sp.sqrt(sp.pi / _a) * sp.exp(-(_w**2) / (4 * _a)) * sp.erfi(_w / (2 * sp.sqrt(_a))) / 2,
    ),
)
GAUSSIAN_CDF = _lemma(
    "the Gaussian mean of a normal CDF",
    Prose("The chance that one normal variable lies below another gives"),
    Display(
        sp.Integral(cdf(_b * _t + _c) * sp.exp(-(_t**2) / 2), _LINE),
        sp.sqrt(2 * sp.pi) * cdf(_c / sp.sqrt(1 + _b**2)),
    ),
)
GAMMA = _lemma(
    "the Gamma integral",
    Prose("Let {} and {}. " + _LOGS, _s > 0, _b > 0),
    Display(sp.Integral(_t ** (_s - 1) * sp.exp(-_b * _t), _HALF), fn.gamma(_s) / _b**_s),
)
BETA = _lemma(
    "the Beta integral",
    Prose("Let {} and {}. " + _LOGS, _s > 0, _r > 0),
    Display(sp.Integral(_t ** (_s - 1) * (1 - _t) ** (_r - 1), _UNIT), _B),
)
KUMMER = _lemma(
    "Kummer's integral",
    Prose("For {} and {}, the Beta integral of each term of the exponential series gives", _s > 0, _r > 0),
    Display(
        sp.Integral(_t ** (_s - 1) * (1 - _t) ** (_r - 1) * sp.exp(_z * _t), _UNIT), _B * sp.hyper([_s], [_s + _r], _z)
    ),
)
STUDENT = _lemma(
    "the Beta integral on a half-line",
    Prose("Let {} and {}. " + _LOGS, _s > 0, _r > 0),
    Display(sp.Integral(_t ** (2 * _s - 1) * (1 + _t**2) ** (-_s - _r), _HALF), _B / 2),
)
GENERATING = _lemma(
    "generating functions",
    Prose(
        "Let {} be the mean of {}. Its derivative of order {} is the mean of {}. A sine or cosine makes {} complex.",
        *(
            _G,
            sp.exp(_t * sp.Symbol("x")),
            sp.Symbol("n"),
            sp.Symbol("x") ** sp.Symbol("n") * sp.exp(_t * sp.Symbol("x")),
            _t,
        ),
    ),
)
SPECIFICITY = (ELEMENTARY, BY_PARTS, GAUSSIAN, GAUSSIAN_WAVE, GAUSSIAN_CDF, GAMMA, BETA, KUMMER, STUDENT)
