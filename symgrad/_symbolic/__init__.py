"""Expressions: the parser, the registry of functions, conditions, inert nodes and recorded steps."""
