"""Stochastic-gradient samplers on any posterior: exact moments, true laws, runs, advice and derivations."""
