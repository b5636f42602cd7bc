"""Which existing files a result may replace without `overwrite`. Importing needs no torch."""

from collections.abc import Iterable
from pathlib import Path

from harmonize.errors import OverwriteError
from harmonize.photos.files import is_own_result
from harmonize.photos.layers import get_layer_paths


def check_outputs_replaceable(
    output_paths: Iterable[Path], inputs: Iterable[Path | None], *, with_layers: bool = False
) -> None:
    """Raise OverwriteError unless each output is new, empty, or an earlier result.

    One of `inputs`, or a file in one, is never replaceable, by whichever link it is reached.
    """
    input_ids = {
        _get_file_id(path)
        for input_path in filter(None, inputs)
        for path in (input_path, *input_path.glob("*"))
        if path.is_file()
    }
    for output_path in output_paths:
        for path in (output_path, *(get_layer_paths(output_path) if with_layers else ())):
            resolved = path.resolve()  # `new/../a.png` exists as soon as `new` is created
            if not (resolved.is_file() and resolved.stat().st_size):
                continue
            is_input = _get_file_id(resolved) in input_ids
            # Layers have no tag of their own. They belong to the result next to them.
            if is_input or not is_own_result(output_path.resolve()):
                reason = "is an input" if is_input else "exists, and is not a shadeforge result"
                raise OverwriteError(
                    f"{path} {reason}. Choose another output path, or set `overwrite`."
                )


def _get_file_id(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
