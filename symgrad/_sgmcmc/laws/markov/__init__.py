"""The whole law of a chain on any posterior, as the fixed point of its Markov transition operator."""
