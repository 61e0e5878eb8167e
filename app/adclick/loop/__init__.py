"""The loop: recording choices and feedback, learning from them, and what came of it."""
