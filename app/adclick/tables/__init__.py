"""A user's file, turned into a checked table."""
