"""Errors of `datagen.procedural`."""

from shadeforge_core.errors import UserError


class SceneRenderError(UserError):
    """The worker failed while it rendered a procedural scene."""
