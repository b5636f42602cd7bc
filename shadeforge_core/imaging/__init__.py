"""Color conversion, image files, resampling and compositing."""
