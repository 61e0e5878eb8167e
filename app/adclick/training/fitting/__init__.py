"""From rows to weights: the inputs, the design, the search for a shape, and the solvers."""
