"""Ground proposals and imports, and the page where they are reviewed."""
