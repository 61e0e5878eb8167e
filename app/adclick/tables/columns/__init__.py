"""Each kind of column, read from its cells and checked."""
