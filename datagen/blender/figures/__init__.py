"""Human figures: building the built-in ones, and loading, posing and recoloring any model."""
