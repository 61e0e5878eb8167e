"""Scoring a whole file, and writing tables."""
