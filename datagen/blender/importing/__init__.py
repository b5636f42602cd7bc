"""Converting a model file into the prepared .blend file that is rendered."""
