"""Inspecting model and panorama files, and adding them to a library."""
