"""Transition kernels: an update, a batching scheme, a schedule and a preconditioner."""
