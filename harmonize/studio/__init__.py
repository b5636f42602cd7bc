"""The studio: a page for placing a cut-out on a background and harmonizing it."""
