"""The expectation over a program at one point, by a forward pass over its discrete states.

It is the forward algorithm of hidden Markov models, in an expectation semiring (Li and Eisner, 2009). `circuit` finds
what the state is and which sums need only their moments. `exact_values` computes with the states' values, `outcomes`
lists each law's, `trellis` finds the states that are reached, `propagation` carries the moments through them, and
`tail_bound` covers the paths that are dropped where a count has no end.
"""

from symgrad._base.errors import NoAnswer


class Unsuited(NoAnswer):
    """The forward pass does not cover the program or the point. Another method may."""


class TooManyStates(Unsuited):
    """The pass is past one of its limits."""
