"""What a medium must be able to typeset, and the constructions that all media share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from enum import Enum, auto

from symgrad._render.boxes import COMMA, INSIDE_WORD, Box, gap, joined, row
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
    def sign(self, characters: str) -> Box:
        """Digits, letters and mathematical signs chosen by this package, never by a user."""

    @abstractmethod
    def word(self, text: str) -> Box:
        """Any text, upright and inert."""

    @abstractmethod
    def letter(self, name: Name, exponent: Box | None = None) -> Box | None:
        """A decorated letter, or its power where the medium can set both scripts at once."""

    @abstractmethod
    def operator(self, sign: str, cost: int) -> Box:
        """A binary operator or a relation, before which a line may break."""

    @abstractmethod
    def space(self, cost: int, *, thin: bool = False) -> Box: ...

    @abstractmethod
    def times(self, left: Kind, right: Kind, *, explicit: bool) -> Box: ...

    @abstractmethod
    def slash(self) -> Box: ...

    @abstractmethod
    def fence(self, left: str, body: Box, right: str) -> Box: ...

    @abstractmethod
    def scripts(self, base: Box, low: Box | None = None, high: Box | None = None) -> Box | None: ...

    @abstractmethod
    def root(self, body: Box, *, bare: bool) -> Box | None:
        """A square root. A `bare` body is one number or letter."""

    @abstractmethod
    def big(self, sign: str, *, display: bool) -> Box:
        """The sign of an integral, a sum or a product."""

    def fraction(self, above: Box, below: Box, *, small: bool = False) -> Box | None:
        return None

    def overline(self, body: Box) -> Box | None:
        return None

    def array(self, rows: Sequence[Sequence[Box]], *, cases: bool) -> Box | None:
        return None

    def reference(self, number: int) -> Box:
        """The number of an equation."""
        return self.sign(f"({number})")

    def nothing(self) -> Box:
        """An empty base, for a script that comes before its letter."""
        return Box()

    def named(self) -> Box:
        """The equals sign after a keyword."""
        return self.sign("=")

    def comma(self, mark: str = ",") -> Box:
        return row(self.sign(mark), self.space(COMMA, thin=True))

    def listed(self, boxes: Iterable[Box]) -> Box:
        items = list(boxes)
        return joined(self.comma(), [item.deeper() for item in items] if len(items) > 1 else items)

    def call(self, head: Box, body: Box, brackets: str = "()") -> Box:
        fenced = self.fence(brackets[0], body, brackets[1])
        return row(head, fenced._replace(grouped=int(self.stacks and body.height >= 3)))

    def group(self, body: Box) -> Box:
        brackets = ("()", "[]", "{}")[body.grouped % 3]
        return self.fence(brackets[0], body, brackets[1])._replace(grouped=body.grouped + 1)

    def function(self, name: str) -> Box:
        return self.word(name)

    def digits(self, digits: str) -> Box:
        whole = self.sign(digits)
        if whole.width <= self.limit:
            return whole
        return joined(gap("", 0, INSIDE_WORD), (self.sign(digits[i : i + 5]) for i in range(0, len(digits), 5)))
