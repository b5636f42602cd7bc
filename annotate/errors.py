"""Errors and warnings of ground annotation. Importing this module is cheap."""

from shadeforge_core.errors import LimitExceededError, UserError


class BackboneUnavailableError(UserError):
    """The backbone's weights are not cached and cannot be downloaded."""


class BackboneUnavailableWarning(UserWarning):
    """The color method replaces the model method."""


class NoPanoramasError(UserError):
    """The library has nothing to annotate."""


class TooManyContoursError(LimitExceededError):
    """A mask has too many regions and holes to trace."""


class WriteConflictError(UserError):
    """Another writer changed the annotation after this writer read it."""
