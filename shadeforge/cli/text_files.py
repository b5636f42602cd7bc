"""The reports and tables that commands write."""

from pathlib import Path

from shadeforge_core.atomic_io import check_writable, write_bytes_atomic
from shadeforge_core.errors import OutputPathError

HTML_EXTENSIONS = (".html", ".htm")


def check_output_file(argument_name: str, path: Path | None, extensions: tuple[str, ...]) -> None:
    """Require one of `extensions`, so that a misplaced argument cannot overwrite weights."""
    if path is None:
        return
    if path.suffix.lower() not in extensions:
        raise OutputPathError(f"{argument_name}: {path} does not end in {extensions[0]}.")
    check_writable(path)


def write_text(path: Path, text: str) -> None:
    write_bytes_atomic(path, text.encode(errors="replace"))  # file names need not be UTF-8
