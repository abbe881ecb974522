"""The earlier home of `symgrad._probability.elimination`."""

from symgrad._probability.elimination import factors_of, parts, separate, summed

__all__ = ["factors_of", "parts", "separate", "summed"]
