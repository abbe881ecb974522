"""The documents that are made of a chain: its report, its formulas and a solution sheet."""
