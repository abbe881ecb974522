"""Reads the name of a symbol as a letter with decorations, and keeps distinct symbols looking distinct."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import sympy as sp

from symgrad._render.characters import ACCENTS, GREEK, LOWERED

_SPELLED = {source[1:]: char for char, (source, _) in GREEK.items()} | {"epsilon": "ε", "lamda": "λ", "ell": "ℓ"}
_LETTER = f"(?:{'|'.join(sorted(_SPELLED, key=len, reverse=True))}|[A-Za-zℓ{''.join(GREEK)}])"
_MARKS = r"(?:\^[-+*T]|['′⁺⁻]){0,3}"
_NAME = re.compile(
    f"(?P<prefix>[∇∂]²?)?(?P<letter>{_LETTER})(?P<accent>[{''.join(a for a in ACCENTS if ACCENTS[a][1])}])?"
    f"(?P<early>{_MARKS})(?:(?P<digits>[0-9]{{1,6}})|(?P<low>[{''.join(LOWERED.values())}]{{1,6}})"
    f"|_(?P<index>{_LETTER}|[A-Za-z0-9]{{1,4}}|[0-9a-z]{{1,3}}[,+-][0-9a-z]{{1,3}}))?(?P<late>{_MARKS})"
)
_PLAIN = str.maketrans({small: char for char, small in LOWERED.items()} | {"-": "−"})
_MARK = str.maketrans({"^": None, "'": "′", "⁺": "+", "⁻": "−", "-": "−", "*": "∗"})


class Name(NamedTuple):
    """How a symbol looks. A `word` is shown as text, exactly as its `stem` spells it."""

    stem: str
    word: bool = False
    low: str = ""
    marks: str = ""
    accent: str = ""
    prefix: str = ""


@lru_cache(maxsize=4096)
def read_name(spelling: str) -> Name:
    found = _NAME.fullmatch(unicodedata.normalize("NFD", spelling).replace("µ", "μ"))
    if not found:
        return as_word(spelling)
    index = found["digits"] or found["low"] or found["index"] or ""
    return Name(
        _SPELLED.get(found["letter"], found["letter"]),
        low=_SPELLED.get(index, index).translate(_PLAIN),
        marks=(found["early"] + found["late"]).translate(_MARK),
        accent=found["accent"] or "",
        prefix=found["prefix"] or "",
    )


def as_word(spelling: str) -> Name:
    """Quotation marks keep a name such as `a+b` from being read as a formula."""
    return Name(spelling if spelling.isidentifier() else f"“{spelling}”", word=True)


def distinct_names(formulas: Iterable[sp.Basic]) -> dict[sp.Symbol, Name]:
    """A name for every symbol of one document.

    Of two spellings with one look, such as `x1` and `x_1`, the longer is shown as it is spelled. A Dummy takes
    primes only where it meets another symbol of its look, since unrelated sums and integrals reuse their variables.
    """
    names: dict[sp.Symbol, Name] = {}
    rivals: dict[sp.Symbol, set[sp.Symbol]] = defaultdict(set)
    has_pi = False
    for formula in formulas:
        nodes = list(_nodes(formula))
        has_pi = has_pi or any(node is sp.pi for node in nodes)
        alike = defaultdict(list)
        for node in nodes:
            if isinstance(node, sp.Symbol):
                alike[names.setdefault(node, read_name(node.name))].append(node)
        for group in (set(group) for group in alike.values() if len(group) > 1):
            scopes = [formula, *(node.args[0] for node in nodes if getattr(node, "bound_symbols", None))]
            for scope in scopes:
                met = {s for s in group if not s.is_Dummy} | (group & scope.free_symbols)
                for symbol in met:
                    rivals[symbol] |= met - {symbol}
    owners = {Name("π"): "π"} if has_pi else {}
    for symbol in sorted((s for s in names if not s.is_Dummy), key=lambda s: (len(s.name), s.name)):
        if owners.setdefault(names[symbol], symbol.name) != symbol.name:
            names[symbol] = as_word(symbol.name)
    settled = {symbol for symbol in names if not symbol.is_Dummy}
    for dummy in sorted((s for s in rivals if s.is_Dummy), key=lambda s: s.dummy_index):
        name = own = names[dummy]
        taken = {names[rival] for rival in rivals[dummy] & settled}
        while name in taken or (name != own and name in owners):
            name = name._replace(marks=name.marks + "′")
        names[dummy] = name
        settled.add(dummy)
    return names


def _nodes(formula: sp.Basic) -> Iterator[sp.Basic]:
    seen, waiting = set(), [formula]
    while waiting:
        node = waiting.pop()
        if isinstance(node, sp.Basic) and node not in seen:
            seen.add(node)
            waiting += node.args
            yield node
