"""Errors and warnings of the harmonize package. Importing this module needs no torch."""

from shadeforge_core.errors import (
    InvalidArgumentError,
    InvalidFileError,
    InvalidImageError,
    MissingFileError,
    OutputPathError,
    UserError,
)


class InvalidWeightsError(InvalidFileError):
    """A weights file is corrupt, or its tensors do not match its model config."""


class UnfinishedRunError(MissingFileError):
    """A run directory has intermediate weights only."""


class PanoramaUnsupportedError(InvalidArgumentError):
    """A panorama or a light rotation was requested from a model that accepts neither."""


class NonFiniteOutputError(UserError):
    """A model's output contains NaN or infinity."""


class InvalidMaskError(InvalidImageError):
    """A mask is empty, differs in size from its image, or is a color photo."""


class PairingError(InvalidFileError):
    """An image has no counterpart by file name, or more than one."""


class OverwriteError(OutputPathError):
    """An output path refers to an input, or to a file that is not an earlier result."""


class UpstreamCheckpointError(InvalidWeightsError):
    """One of the SIDNet authors' checkpoint files is corrupt or holds other content."""


class PanoramaCountError(InvalidArgumentError):
    """A directory of additional training panoramas holds none, or too many."""


class ReferenceLayoutError(InvalidArgumentError):
    """Training was requested on captured references, which are not aligned with their inputs."""


class SegmentationWeightsError(UserError):
    """A segmentation model is neither stored locally nor downloadable, or is corrupt."""


class NoSubjectError(UserError):
    """No person was detected in a photo, or a selection covers no pixel."""


class PretrainedWeightsError(UserError):
    """The frozen features of a new model could not be downloaded."""


class InvalidNetworkError(InvalidArgumentError):
    """A user's network cannot be imported, was not named, or does not have the interface."""
