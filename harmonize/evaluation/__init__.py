"""Scoring harmonization methods on rendered datasets and on directories of images."""
