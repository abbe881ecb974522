"""Decides whether an expectation is finite, from the integrand's singular points and its growth."""
