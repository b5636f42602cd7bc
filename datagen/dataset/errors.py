"""Errors and warnings about datasets."""

from pathlib import Path

from shadeforge_core.errors import CorruptFileError, InvalidFileError, UserError


class NotADatasetError(InvalidFileError):
    """A directory has no dataset.json."""


class ImportedDatasetError(UserError):
    """An operation needs 3D models, which an imported dataset does not have."""


class EmptyPlanError(UserError):
    """A library has no split with both a model and a panorama."""


class SplitLeakError(UserError):
    """A group has assets in both the train and the test split."""


class FrozenTestTuplesError(UserError):
    """A plan would change test tuples that are already rendered."""


class CorruptPlanError(CorruptFileError):
    """plan.npz is missing or corrupt."""


class CorruptPanoramaError(CorruptFileError):
    """One of a dataset's panorama files is missing or corrupt."""


class CorruptImportError(CorruptFileError):
    """An imported dataset's test list or one of its views is missing or corrupt."""


class CorruptShardError(CorruptFileError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(path, reason)
        self.path = path
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.path} is corrupt ({self.reason})."


class NoGroundWarning(UserWarning):
    """Some panoramas have no ground, and so cannot be the background of a tuple."""


class NoShadowsError(UserError):
    """Ground shadows were requested from a dataset that stores none."""


class EmptySplitError(UserError):
    """A split has no tuples, or nothing to show."""


class NoSplitAssetsError(EmptySplitError):
    """A split lacks a model or a panorama."""


class NoRendersError(EmptySplitError):
    """No shard is rendered yet."""


class NoGroundError(EmptySplitError):
    """No render of a split has ground in its view."""
