"""What a sampler does as its step size η tends to 0: series of its step, of its stationary law and of its formulas."""
