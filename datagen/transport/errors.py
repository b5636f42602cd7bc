"""The errors of the transport engine. Importing them is fast."""

from shadeforge_core.errors import ResourceError


class SystemLibraryError(ResourceError):
    """A system library that Dr.Jit needs, libLLVM or libatomic, is missing or too old."""
