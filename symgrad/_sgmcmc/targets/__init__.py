"""Models that samplers run on: their densities, and the exact moments of their gradients over batches."""
