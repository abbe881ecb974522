"""Variable elimination: reduces the expectation over a program to integrals over a few independent variables."""

from symgrad._probability.elimination.reach import OutOfReach
from symgrad._probability.independence import factors_of, parts, separate, summed

__all__ = ["OutOfReach", "factors_of", "parts", "separate", "summed"]
