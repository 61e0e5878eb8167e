"""Training: the steps from a checked table to a saved version."""
