"""Infrastructure that every package shares. It knows nothing about assets, datasets or models."""
