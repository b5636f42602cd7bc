"""From a library of assets to a dataset of renders and training tuples."""
