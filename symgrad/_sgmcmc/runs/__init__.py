"""Compiles a kernel, runs it in float64, and sums up its draws."""
