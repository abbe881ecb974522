"""How far elimination reaches. Every bound is a count, so that a refusal does not depend on the machine."""

from symgrad._base.errors import NoAnswer


class OutOfReach(NoAnswer):
    """The variables cannot be eliminated. With numbers in place of the parameters, they may yet be."""
