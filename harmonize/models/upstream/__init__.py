"""The SIDNet authors' own design and checkpoints, kept for comparison with their results."""
