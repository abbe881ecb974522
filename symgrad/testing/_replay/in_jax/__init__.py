"""Replay of JAX code: `samplers` marks its draws, `program` compiles it, and `keys` answers the draws from a tape."""
