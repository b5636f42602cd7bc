"""Errors specific to training."""

from shadeforge_core.errors import CorruptFileError, OutputPathError, UserError


class InvalidCheckpointError(CorruptFileError):
    """A checkpoint is corrupt, or belongs to another run."""


class RunLockedError(OutputPathError):
    """Another process is training in the run directory."""


class NonFiniteLossError(UserError):
    """The loss or the gradient norm is NaN or infinite."""
