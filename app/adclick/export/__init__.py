"""A model in forms that score without adclick."""
