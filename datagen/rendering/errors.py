"""The errors of rendering."""

from shadeforge_core.errors import MissingFileError, ResourceError, UserError


class LibraryNotFoundError(MissingFileError):
    """The library that a dataset was planned from has moved."""


class ModelChangedError(UserError):
    """A model's geometry differs from its stored renders."""


class RenderFailedError(UserError):
    """Some shards could not be rendered."""


class SlurmError(UserError):
    """Slurm rejected a request, or its queue conflicts with the request."""


class SlurmUnavailableError(ResourceError):
    """Slurm's commands are not on PATH."""


class ContainerImageError(MissingFileError):
    """An Apptainer image does not exist."""
