"""Checks of samplers, from their draws."""
