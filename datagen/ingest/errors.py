"""Errors and warnings of asset ingestion."""

from collections.abc import Iterator
from contextlib import contextmanager

from shadeforge_core.errors import ResourceError, UserError


class EmptySplitWarning(UserWarning):
    """A split has no models or no panoramas."""


class SplitDirectoryWarning(UserWarning):
    """Files of a directory named train or test were assigned to the other split."""


class UnknownLicenseWarning(UserWarning):
    """Assets have no recorded license."""


@contextmanager
def prefix_errors(context: object) -> Iterator[None]:
    """Prepend "context: " to a UserError's message. A ResourceError is not specific to it."""
    try:
        yield
    except ResourceError:
        raise
    except UserError as error:
        raise type(error)(f"{context}: {error}") from None
