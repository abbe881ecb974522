"""How a solver declines a question, so that the next one is asked."""

from symgrad._base.errors import NoAnswer


class BeyondSolver(NoAnswer):
    """This solver cannot answer, though another may. If none can, the refusal of the highest `rank` is shown."""

    rank = 1


class NoMethod(BeyondSolver):
    """This solver does not take such questions at all."""

    rank = 0


class ShortOfDigits(BeyondSolver):
    """This solver has an answer, to fewer digits."""

    rank = 2
