"""Procedural assets, described without Blender: built-in figures and panorama scenes."""
