"""Advice on the step size, the friction, the burn-in and a budget."""
