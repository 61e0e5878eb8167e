"""Measures of a model: its metrics and their intervals, what it earns, and input drift."""
