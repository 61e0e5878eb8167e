"""From a checked table to a saved version."""
