"""What a model is, with no file and no HTTP: its inputs, its terms, and their sum."""
