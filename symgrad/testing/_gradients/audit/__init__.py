"""Integrates the user's own gradient code over the problem's measure, with no sampling."""
