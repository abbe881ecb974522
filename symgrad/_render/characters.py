"""Unicode characters as TeX, with their widths in points in 10 pt Computer Modern, rounded up."""

import re
import unicodedata
from string import ascii_letters


def _table(entries: str) -> dict[str, tuple[str, float]]:
    words = iter(entries.split())
    return {char: (source, float(width)) for char, source, width in zip(words, words, words, strict=True)}


GREEK = _table(r"""
    α \alpha 6.5  β \beta 6.2  γ \gamma 5.8  δ \delta 4.9  ε \varepsilon 4.7  ϵ \epsilon 4.1  ζ \zeta 5.2  η \eta 5.4
    θ \theta 5  ϑ \vartheta 6  ι \iota 3.6  κ \kappa 5.8  λ \lambda 5.9  μ \mu 6.1  ν \nu 5.6  ξ \xi 4.9  π \pi 6.1
    ρ \rho 5.2  ϱ \varrho 5.2  σ \sigma 6.1  ς \varsigma 4.5  τ \tau 5.6  υ \upsilon 5.8  φ \varphi 6.6  ϕ \phi 6
    χ \chi 6.3  ψ \psi 6.9  ω \omega 6.6  Γ \Gamma 6.3  Δ \Delta 8.4  Θ \Theta 7.8  Λ \Lambda 7  Ξ \Xi 6.7  Π \Pi 7.5
    Σ \Sigma 7.3  Υ \Upsilon 7.8  Φ \Phi 7.3  Ψ \Psi 7.8  Ω \Omega 7.3
""")
MATH = GREEK | _table(r"""
    − - 7.8  + + 7.8  = = 7.8  < < 7.8  > > 7.8  ≤ \le 7.8  ≥ \ge 7.8  ≠ \ne 7.8  ≈ \approx 7.8  ∼ \sim 7.8
    ≡ \equiv 7.8  ∝ \propto 7.8  ± \pm 7.8  ∓ \mp 7.8  × \times 7.8  · \cdot 2.8  ⋅ \cdot 2.8  ∞ \infty 10
    ∂ \partial 5.9  ∇ \nabla 8.4  ∈ \in 6.7  ∉ \notin 6.7  → \to 10  ← \leftarrow 10  ↦ \mapsto 10  ⇒ \Rightarrow 10
    ≪ \ll 10  ≫ \gg 10  ⊗ \otimes 7.8  ∘ \circ 5  ∪ \cup 6.7  ∩ \cap 6.7  ⊂ \subset 7.8  √ \surd 8.4  ∫ \int 8.4
    ∑ \sum 12.3  ∏ \prod 11.2  … \ldots 15  ⋯ \cdots 15  ℓ \ell 4.2  𝔼 \mathbb{E} 6.7  ℝ \mathbb{R} 7.3
    ℕ \mathbb{N} 7.3  ℤ \mathbb{Z} 6.7  ℙ \mathbb{P} 6.2  𝟙 \mathbf{1} 5.8  ‖ \Vert 5  ⟨ \langle 3.9  ⟩ \rangle 3.9
    ½ \tfrac{1}{2} 6.4  ¼ \tfrac{1}{4} 6.4  ¾ \tfrac{3}{4} 6.4  µ \mu 6.1  ⊤ \top 7.8  ∗ \ast 5  ✓ \checkmark 8.4
""")
_ITALIC_WIDTHS = """
    5.3 4.3 4.4 5.3 4.7 6 5.2 5.8 3.5 4.7 5.6 3.2 8.8 6.1 4.9 5.1 4.9 4.8 4.7 3.7 5.8 5.3 7.5 5.8 5.3 5.1
    7.5 8.1 7.9 8.6 8 7.9 7.9 9.2 5.2 6.6 9.3 6.9 10.8 9.2 8 7.9 8.1 7.7 6.8 7.3 8 8.1 10.9 9.1 8.1 7.6
"""
_ITALIC = dict(zip(ascii_letters, map(float, _ITALIC_WIDTHS.split()), strict=True))
_UPRIGHT = {
    char: width
    for chars, width in {
        "il.,:;!'`[]|": 2.8,
        "fj -": 3.4,
        "rstI()": 4,
        "cez": 4.5,
        "ago0123456789/*?$\\{}^~_": 5,
        'bdhknpquvxySJ"': 5.6,
        "wBCEFLPTZ": 7.3,
        "m%#": 8.4,
        "M": 9.2,
        "W": 10.3,
    }.items()
    for char in chars
}
_TEXT = _table(r"""
    \ \textbackslash{} 5  { \{ 5  } \} 5  $ $\$$ 5  & \& 7.8  # \# 8.4  % \% 8.4  _ \_ 7.8  ^ \textasciicircum{} 6
    ~ \textasciitilde{} 6  < $<$ 7.8  > $>$ 7.8  | $|$ 2.8  " \texttt{"} 5.3  ` {`} 2.8  [ {[} 2.8  ] {]} 2.8
    – \textendash{} 5  — \textemdash{} 10  ‘ {`} 2.8  ’ {'} 2.8  “ {``} 5  ” {''} 5  ß \ss{} 5  ø \o{} 5  Ø \O{} 7.8
    æ \ae{} 7.3  Æ \AE{} 9.1  œ \oe{} 7.8  ł \l{} 3.4  Ł \L{} 6.3  … \dots{} 13.4  ° $^\circ$ 4.6
""")
# A combining mark, as an accent in text and in mathematics.
ACCENTS = {
    "\u0300": ("`", "grave"),
    "\u0301": ("'", "acute"),
    "\u0302": ("^", "hat"),
    "\u0303": ("~", "tilde"),
    "\u0304": ("=", "bar"),
    "\u0306": ("u", "breve"),
    "\u0307": (".", "dot"),
    "\u0308": ('"', "ddot"),
    "\u030a": ("r", "mathring"),
    "\u030c": ("v", "check"),
    "\u0327": ("c", ""),
}
RAISED = dict(zip("0123456789+−=()nijkT", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁼⁽⁾ⁿⁱʲᵏᵀ", strict=True))
LOWERED = dict(zip("0123456789+−=ijkmnt", "₀₁₂₃₄₅₆₇₈₉₊₋₌ᵢⱼₖₘₙₜ", strict=True))
_SCRIPTS = {
    **{small: ("^", char) for char, small in RAISED.items()},
    **{small: ("_", char) for char, small in LOWERED.items()},
    "′": ("^", r"\prime "),
    "″": ("^", r"\prime\prime "),
}
_CLUSTER = re.compile(
    "|".join(
        [
            *(f"[{''.join(small for small, (s, _) in _SCRIPTS.items() if s == side)}]+" for side in "^_"),
            f".[{''.join(ACCENTS)}]?",
        ]
    ),
    re.DOTALL,
)


def math_character(char: str) -> tuple[str, float]:
    """A character in mathematics. A control word ends in a space, so that a letter may follow it."""
    if char in MATH:
        source, width = MATH[char]
        return source + " " * source[-1].isalpha(), width
    return char, _ITALIC.get(char) or upright_width(char)


def upright_width(text: str) -> float:
    return sum(_UPRIGHT.get(char, 7.9) for char in text)


def visible(text: str) -> str:
    """The text on one line, with its control and invisible characters spelled out."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else " " if char.isspace() else _code(char) for char in text)


def _code(char: str) -> str:
    return f"[U+{ord(char):04X}]"


def tex_text(text: str) -> tuple[str, float]:
    """Any text as inert ASCII for TeX's text mode, in either font encoding, and its width."""
    parts: list[str] = []
    total, in_math = 0.0, False
    for cluster in _CLUSTER.findall("".join(map(_decomposed, visible(text)))):
        source, width, math = _cluster(cluster)
        if math and cluster[0] in _SCRIPTS and (not in_math or parts[-1].endswith("}")):
            source = "{}" + source
        parts.append("$" * (math != in_math) + source)
        total, in_math = total + width, math
    source = re.sub("-(?=-)", "-{}", "".join(parts)) + "$" * in_math
    return re.sub(r"(\\[A-Za-z]+) (?=[$^_])", r"\1", source), total


def _decomposed(char: str) -> str:
    parts = unicodedata.normalize("NFD", char)
    return parts if len(parts) == 2 and parts[1] in ACCENTS and (parts[0] in _ITALIC or parts[0] in GREEK) else char


def _cluster(cluster: str) -> tuple[str, float, bool]:
    char, mark = cluster[0], cluster[1:]
    if char in _SCRIPTS:
        inner = "".join(_SCRIPTS[small][1] for small in cluster).replace("−", "-")
        return (
            f"{_SCRIPTS[char][0]}{{{inner}}}",
            0.5 + sum(4 if _SCRIPTS[c][1].isdigit() else 7.2 for c in cluster),
            True,
        )
    if mark and char in _ITALIC:
        return f"\\{ACCENTS[mark][0]}{{{char}}}", max(5, upright_width(char)), False
    if mark and char in GREEK and ACCENTS[mark][1]:
        return f"\\{ACCENTS[mark][1]}{{{GREEK[char][0]}}}", GREEK[char][1] + 1, True
    if not mark:
        if char in _TEXT:
            return *_TEXT[char], False
        if char.isascii():
            return char, upright_width(char), False
        if char in MATH:
            source, width = MATH[char]
            return source + " " if char in GREEK else f"{{{source}}}", width, True
    codes = "".join(map(_code, cluster))
    return f"{{{codes}}}", upright_width(codes), False
