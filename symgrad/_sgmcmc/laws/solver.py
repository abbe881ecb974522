"""A solver answers the questions that it has a method for, and declines the others."""

from collections.abc import Callable
from typing import Any, ClassVar, NoReturn, TypeVar

from symgrad._sgmcmc.kernels.kernel import Kernel
from symgrad._sgmcmc.laws.questions import ChainQuestion
from symgrad._sgmcmc.refusals import NoMethod

T = TypeVar("T")
Method = TypeVar("Method", bound=Callable[..., Any])


def answers(kind: type[ChainQuestion[Any]]) -> Callable[[Method], Method]:
    """Marks the method of a solver that answers such questions. Their fields are its keyword arguments."""

    def mark(method: Method) -> Method:
        method.answers = kind  # type: ignore[attr-defined]
        return method

    return mark


class Solver:
    """Answers questions about one kernel, under the precision lock and the time limit.

    A method may still decline, by raising `BeyondSolver`.

    Attributes:
        obstacle: Why it has no exact results at all, as the start of a sentence; empty if it has some.
    """

    obstacle = ""
    _methods: ClassVar[dict[type, str]]

    def __init_subclass__(cls) -> None:
        members = {name: getattr(cls, name) for name in dir(cls)}
        cls._methods = {member.answers: name for name, member in members.items() if hasattr(member, "answers")}

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel

    def answer(self, question: ChainQuestion[T]) -> T:
        if type(question) not in self._methods:
            self._decline(question.subject)
        return getattr(self, self._methods[type(question)])(**vars(question))

    def _decline(self, what: str) -> NoReturn:
        raise NoMethod(f"No method here gives {what} for {self.kernel.description()}. Sample the chain instead.")
