"""Reads data files and arrays."""
