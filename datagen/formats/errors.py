"""Errors of export and import."""

from shadeforge_core.errors import CorruptFileError, UserError


class RestrictedAssetsError(UserError):
    """An export would show assets that are not redistributable."""


class NoTuplePairsError(UserError):
    """A format needs two targets for each pose, and no pose has them."""


class CorruptHighlightsError(CorruptFileError):
    """An optional highlights file of an IllumHarmony export cannot be read."""
