"""Errors that the user can correct. The command line prints each as one line."""


class UserError(Exception):
    """Base class. The message names the file or parameter, and the offending value."""


class InvalidArgumentError(UserError):
    """A parameter's value, or a combination of parameters, is invalid."""


class ConfigError(UserError):
    """A table of settings or a stored record fails validation."""


class InvalidFileError(UserError):
    """An input file cannot be used."""


class MissingFileError(InvalidFileError):
    """An input file does not exist."""


class CorruptFileError(InvalidFileError):
    """An input file is truncated or holds impossible values."""


class InvalidImageError(InvalidFileError):
    """An image cannot be decoded, or has an unsupported size or pixel format."""


class UnsupportedFormatError(InvalidFileError):
    """A file has a newer format version than this release reads."""


class LimitExceededError(UserError):
    """An input exceeds a documented size limit."""


class OutputPathError(UserError):
    """An output path is not writable, or holds data that must not be overwritten."""


class ResourceError(UserError):
    """The machine lacks a resource, so every job would fail in the same way."""


class BlenderUnavailableError(ResourceError):
    """The bpy package is not installed or cannot be imported."""


class DeviceUnavailableError(ResourceError):
    """A requested GPU is absent or unusable."""


class DiskFullError(ResourceError):
    """A file system or quota has no space left."""


def escape_control_characters(text: str) -> str:
    """Escape unprintable characters, so that names from foreign files cannot control a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
