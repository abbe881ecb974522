"""Integrates the user's own gradient code over the problem's measure, with no sampling.

`unrolling` writes the program out as scalar `variables`. `patterns` sums over a discrete group, and `problem_source`
hands anything else to the driver, with panels that end at its `features`. `code_moments` applies them to the
`user_code`, and `checks` is the public face. They work in float64 on a black box, and share no rule with the
integration that gives the true gradient.
"""
