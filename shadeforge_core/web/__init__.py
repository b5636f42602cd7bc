"""Serving a page to a browser on this machine."""
