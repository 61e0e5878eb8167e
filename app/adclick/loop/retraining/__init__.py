"""Updating the current model from recorded feedback."""
