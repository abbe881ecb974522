"""Closed-form rules, and the tidying of their results."""
