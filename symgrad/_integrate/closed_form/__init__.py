"""Closed forms from a table of integrals, without `sympy.integrate`.

`cases` solves a plan, `iterated` and `integrals` one expectation, and `sums` one under a discrete law. An integrand is
split into smooth `pieces`, expanded into `terms` and given to the `rules`. The algebra is in `field`, on `rational`
functions with known `signs`, and `tidy` writes the result.
"""
