"""Statistical models that a sampler can run on."""
