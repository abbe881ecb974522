"""Estimators against each other: tables, rankings and crossovers."""
