"""Iterated integrals by fixed rules on whole arrays: over several variables, or at all points of a sweep at once."""

from symgrad._integrate.quadrature.cubature.breaks import UnknownBreaks
from symgrad._integrate.quadrature.cubature.domination import HIGHEST, dominated
from symgrad._integrate.quadrature.cubature.refinement import Cubature

__all__ = ["HIGHEST", "Cubature", "UnknownBreaks", "dominated"]
