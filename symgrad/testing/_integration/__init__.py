"""The expectation of a black box. The `driver` sums and integrates over the draws that its `sources` present."""
