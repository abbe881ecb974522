"""The one unit of counted work. A limit in it means the same on any machine, under any load, unlike the time limit.

The unit is roughly a microsecond of a present-day core. Each method states what one of its steps costs in that unit,
and has a limit of its own, so that a long derivation takes nothing from the quadrature that follows it.
"""

MILLISECOND = 1000
SECOND = 1_000_000
