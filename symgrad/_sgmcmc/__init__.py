"""Stochastic-gradient samplers on linear regression: exact moments, runs, advice and derivations."""
