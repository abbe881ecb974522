"""What a medium must be able to typeset, and the constructions that all media share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from enum import Enum, auto

from symgrad._render.boxes import COMMA, INSIDE_WORD, LayoutBox, gap, joined, row
from symgrad._render.names import Name


class Kind(Enum):
    """How a factor behaves beside its neighbours."""

    NUMBER = auto()
    LETTER = auto()
    WORD = auto()
    GROUP = auto()
    ROOT = auto()
    CALL = auto()
    LETTER_CALL = auto()
    SCIENTIFIC = auto()  # a number with a power of ten
    RAISED = auto()  # it has an exponent that is not a whole number
    FRACTION = auto()
    OPEN = auto()  # it takes in whatever follows it, as a summation does


class Medium(ABC):
    """The terminal, or a dialect of TeX.

    Nothing that cannot be broken may be wider than `limit`. A method that returns None cannot keep to that, or has
    no such construction, and the caller writes the same thing in a form that breaks.
    """

    stacks = False  # whether one thing can be set above another

    def __init__(self, limit: float) -> None:
        self.limit = limit

    @abstractmethod
    def sign(self, characters: str) -> LayoutBox:
        """Digits, letters and mathematical signs chosen by this package, never by a user."""

    @abstractmethod
    def word(self, text: str) -> LayoutBox:
        """Any text, upright and inert."""

    @abstractmethod
    def letter(self, name: Name, exponent: LayoutBox | None = None) -> LayoutBox | None:
        """A decorated letter, or its power where the medium can set both scripts at once."""

    @abstractmethod
    def operator(self, sign: str, cost: int) -> LayoutBox:
        """A binary operator or a relation, before which a line may break."""

    @abstractmethod
    def space(self, cost: int, *, thin: bool = False) -> LayoutBox: ...

    @abstractmethod
    def times(self, left: Kind, right: Kind, *, explicit: bool) -> LayoutBox: ...

    @abstractmethod
    def slash(self) -> LayoutBox: ...

    @abstractmethod
    def fence(self, left: str, body: LayoutBox, right: str) -> LayoutBox: ...

    @abstractmethod
    def scripts(
        self, base: LayoutBox, low: LayoutBox | None = None, high: LayoutBox | None = None
    ) -> LayoutBox | None: ...

    @abstractmethod
    def root(self, body: LayoutBox, *, bare: bool) -> LayoutBox | None:
        """A square root. A `bare` body is one number or letter."""

    @abstractmethod
    def big(self, sign: str, *, display: bool) -> LayoutBox:
        """The sign of an integral, a sum or a product."""

    def fraction(self, above: LayoutBox, below: LayoutBox, *, small: bool = False) -> LayoutBox | None:
        return None

    def overline(self, body: LayoutBox) -> LayoutBox | None:
        return None

    def array(self, rows: Sequence[Sequence[LayoutBox]], *, cases: bool) -> LayoutBox | None:
        return None

    def reference(self, number: int) -> LayoutBox:
        """The number of an equation."""
        return self.sign(f"({number})")

    def nothing(self) -> LayoutBox:
        """An empty base, for a script that comes before its letter."""
        return LayoutBox()

    def named(self) -> LayoutBox:
        """The equals sign after a keyword."""
        return self.sign("=")

    def comma(self, mark: str = ",") -> LayoutBox:
        return row(self.sign(mark), self.space(COMMA, thin=True))

    def listed(self, boxes: Iterable[LayoutBox]) -> LayoutBox:
        items = list(boxes)
        return joined(self.comma(), [item.deeper() for item in items] if len(items) > 1 else items)

    def call(self, head: LayoutBox, body: LayoutBox, brackets: str = "()") -> LayoutBox:
        fenced = self.fence(brackets[0], body, brackets[1])
        return row(head, fenced._replace(grouped=int(self.stacks and body.height >= 3)))

    def group(self, body: LayoutBox) -> LayoutBox:
        brackets = ("()", "[]", "{}")[body.grouped % 3]
        return self.fence(brackets[0], body, brackets[1])._replace(grouped=body.grouped + 1)

    def function(self, name: str) -> LayoutBox:
        return self.word(name)

    def digits(self, digits: str) -> LayoutBox:
        whole = self.sign(digits)
        if whole.width <= self.limit:
            return whole
        return joined(gap("", 0, INSIDE_WORD), (self.sign(digits[i : i + 5]) for i in range(0, len(digits), 5)))
