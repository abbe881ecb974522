"""What every other package shares: errors, limits, the time limit, values and writing files."""
