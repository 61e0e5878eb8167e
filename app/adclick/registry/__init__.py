"""Model folders: the card, saving and loading, and the current version."""
