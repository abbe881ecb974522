"""Samplers. Each only builds one symbolic update."""
