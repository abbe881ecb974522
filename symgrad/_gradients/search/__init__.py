"""Searches along one parameter: for changes of sign, and for optima."""
