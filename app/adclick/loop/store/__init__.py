"""Recorded predictions and their outcomes."""
