"""Moment recursions, which close where the update is affine and the gradient is linear."""
