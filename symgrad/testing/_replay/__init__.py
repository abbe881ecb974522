"""Exact moments of code that draws for itself, by running it again and again with chosen draws.

An `adapter` for each library runs the unchanged code and takes its draws from a `tape`. `code_source` presents
those draws to the driver, with the `breaks` that the operations' `margins` and a `scan` show, and `expectation` chooses
between that and sampling. `differences` gives the true gradient, `causes` explains a bias, and `gradient_check` is
the public face.
"""
