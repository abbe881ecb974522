"""Models: a prior, a likelihood and data, with their gradients, their modes and the moments of their posterior."""
