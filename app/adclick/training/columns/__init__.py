"""Which columns may be features, and which rows belong together."""
