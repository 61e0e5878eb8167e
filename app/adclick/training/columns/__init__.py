"""Rules on which columns may be features, and on which rows belong together."""
