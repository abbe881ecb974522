"""Integrates the user's own gradient code over the problem's measure, with no sampling.

`unrolling` writes the program out as scalar `variables`. `patterns` sums over a discrete group, and `nested_quadrature`
integrates anything else, with panels that end at the problem's `features`. `code_moments` applies them to the
`user_code`, and `checks` is the public face. They work in float64 on a black box, and share no rule with the
integration that gives the true gradient.
"""
