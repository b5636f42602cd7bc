"""Reading torch's pickle-based file format without executing code from the file."""

import warnings
import zipfile
from pathlib import Path
from typing import Any

import torch

from shadeforge_core.errors import CorruptFileError, UserError


def load_tensor_file(path: Path, error_type: type[UserError] = CorruptFileError) -> dict[str, Any]:
    """Load a dictionary of tensors and plain values. Raise `error_type` for any other content."""
    with path.open("rb") as stream, warnings.catch_warnings(action="ignore"):
        try:
            if zipfile.is_zipfile(stream):
                _check_archive(zipfile.ZipFile(stream), path.stat().st_size)
            stream.seek(0)
            content = torch.load(stream, map_location="cpu", weights_only=True)
        except Exception:  # a corrupt pickle can raise nearly any exception type
            content = None
    if not isinstance(content, dict):
        raise error_type(f"{path} is corrupt, older than torch 1.6, or holds more than tensors.")
    return content


def _check_archive(archive: zipfile.ZipFile, file_size: int) -> None:
    """Reject compressed members and CRC mismatches. torch writes neither and checks for neither."""
    if sum(member.file_size for member in archive.infolist()) > file_size or archive.testzip():
        raise zipfile.BadZipFile
