"""Errors specific to evaluation."""

from shadeforge_core.errors import MissingFileError


class MissingOutputError(MissingFileError):
    """The directory of another method's outputs lacks the image for an example."""
