"""Reads what users write: expression text and data files."""
