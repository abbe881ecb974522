"""Turns the recorded steps of a closed form into a document that is fit to print."""
