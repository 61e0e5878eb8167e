"""What the card says of a model and its table, beyond the test."""
