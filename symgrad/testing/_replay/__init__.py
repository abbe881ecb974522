"""Exact moments of code that draws for itself, by running it again and again with chosen draws.

An `adapter` for each library runs the unchanged code and takes its draws from a `tape`. `expectation` chooses the
tapes: every path of discrete draws, and the nodes of a `line_integral` for each continuous one. `differences` gives the
true gradient, `causes` explains a bias, and `gradient_check` is the public face.
"""
