"""The series of a quantity in one parameter: from its formula, by the delta method, or at a small scale."""
