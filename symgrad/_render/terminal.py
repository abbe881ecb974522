"""Mathematics on one line of Unicode. Widths are columns."""

import re
import unicodedata

from rich.cells import cell_len

from symgrad._render.boxes import INSIDE_WORD, PRODUCT, SLASH, LayoutBox, atom, enclosed, gap, joined, row
from symgrad._render.characters import LOWERED, RAISED, visible
from symgrad._render.medium import Kind, Medium
from symgrad._render.names import Name

_TIGHT_LEFT = {Kind.NUMBER, Kind.LETTER, Kind.GROUP}
_TIGHT_RIGHT = {Kind.LETTER, Kind.GROUP, Kind.ROOT}
_ONE_THING = re.compile(r"(?:[^\W\d_]|∞)[₀-₉ᵢⱼₖₘₙₜ′⁺⁻]*|[0-9]+")
_MARKS = str.maketrans({"+": "⁺", "−": "⁻", "T": "ᵀ"})


class Terminal(Medium):
    def sign(self, characters: str) -> LayoutBox:
        return atom(characters, cell_len(characters))

    def word(self, text: str) -> LayoutBox:
        text = visible(text)
        if cell_len(text) <= self.limit:
            return self.sign(text)
        return joined(gap("", 0, INSIDE_WORD), (self.sign(text[i : i + 2]) for i in range(0, len(text), 2)))

    def letter(self, name: Name, exponent: LayoutBox | None = None) -> LayoutBox | None:
        if exponent is not None:
            return None
        stem = unicodedata.normalize("NFC", name.prefix + name.stem + name.accent)
        if all(char in LOWERED for char in name.low):
            index = "".join(LOWERED[char] for char in name.low)
        else:
            index = f"_{name.low}" if name.low.isalnum() else f"_({name.low})"
        return self.sign(stem + index + name.marks.translate(_MARKS))

    def operator(self, sign: str, cost: int) -> LayoutBox:
        return gap(f" {sign} ", len(sign) + 2, cost, f"{sign} ", len(sign) + 1)

    def space(self, cost: int, *, thin: bool = False) -> LayoutBox:
        return gap(" ", 1, cost)

    def times(self, left: Kind, right: Kind, *, explicit: bool) -> LayoutBox:
        tight = left in _TIGHT_LEFT and right in _TIGHT_RIGHT
        if (tight or (left, right) == (Kind.NUMBER, Kind.LETTER_CALL)) and not explicit:
            return gap("", 0, PRODUCT if Kind.GROUP in (left, right) else 3 * PRODUCT, "· ", 2)
        return gap("·", 1, PRODUCT, "· ", 2)

    def slash(self) -> LayoutBox:
        return gap("/", 1, SLASH, "/ ", 2)

    def fence(self, left: str, body: LayoutBox, right: str) -> LayoutBox:
        return enclosed(self.sign(left), body, self.sign(right), self.limit)

    def scripts(self, base: LayoutBox, low: LayoutBox | None = None, high: LayoutBox | None = None) -> LayoutBox:
        parts = [base]
        if low is not None:
            tight = low.source.replace(" ", "")
            small = len(tight) <= 8 and all(char in LOWERED for char in tight)
            parts.append(self.sign("".join(LOWERED[char] for char in tight)) if small else self._marked("_", low))
        if high is not None:
            small = bool(re.fullmatch("−?[0-9]{1,8}|T", high.source))
            parts.append(self.sign("".join(RAISED[char] for char in high.source)) if small else self._marked("^", high))
        return row(*parts)._replace(grouped=base.grouped)

    def _marked(self, mark: str, script: LayoutBox) -> LayoutBox:
        alone = _ONE_THING.fullmatch(script.source)
        return row(self.sign(mark), script if alone else self.fence("(", script.deeper(), ")"))

    def root(self, body: LayoutBox, *, bare: bool) -> LayoutBox:
        return row(self.sign("√"), body) if bare else self.call(self.sign("√"), body)

    def big(self, sign: str, *, display: bool) -> LayoutBox:
        return self.sign(sign)
