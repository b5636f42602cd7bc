"""Training data: rendered tuples, photo pairs, augmentation and the loader."""
