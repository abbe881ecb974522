"""Gradient estimators. Each only builds an expression."""
