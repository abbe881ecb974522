"""Solvers for a chain's exact moments."""
