"""How good a model is, why it predicts what it does, and whether its inputs have moved."""
