"""Cameras, equirectangular panoramas, ground polygons, placement and shadow map coordinates."""
