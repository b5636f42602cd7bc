from tests.support.rendering import blender_worker

__all__ = ["blender_worker"]
