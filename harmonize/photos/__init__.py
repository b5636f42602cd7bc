"""Harmonizing photos of any size, bit depth and color profile. `pipeline` is the entry point."""
