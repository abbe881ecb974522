"""What every other package shares: errors, limits, symbolic nodes, recorded steps and values."""
