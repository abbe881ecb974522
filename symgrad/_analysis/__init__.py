"""Joins algebra, numbers and display into the objects that users hold."""
