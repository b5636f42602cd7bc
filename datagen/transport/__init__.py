"""Relighting a captured pose, without Blender."""
