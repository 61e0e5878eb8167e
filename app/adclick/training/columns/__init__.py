"""Rules on which columns may be features."""
