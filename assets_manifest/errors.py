"""Errors of asset libraries and downloads."""

from shadeforge_core.errors import InvalidFileError, UserError


class NotALibraryError(InvalidFileError):
    """A directory has no manifest."""


class AssetSourceError(InvalidFileError):
    """An asset's source file or sidecar is missing, unreadable, or differs from its hash."""


class DownloadError(UserError):
    """A request failed."""


class RetriesExhaustedError(DownloadError):
    """Every attempt of a request failed with a transient error."""


class UnexpectedResponseError(DownloadError):
    """A server's JSON response does not match the expected schema."""
