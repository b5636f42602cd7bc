"""`shadeforge segment`."""

from pathlib import Path

from harmonize.config import Device
from harmonize.photos.config import Selection
from shadeforge_core.errors import InvalidArgumentError, OutputPathError, escape_control_characters


def run_segment(
    photo: Path,
    mask: Path,
    /,
    point: tuple[float, float] | None = None,
    box: tuple[float, float, float, float] | None = None,
    cutout: Path | None = None,
    overwrite: bool = False,
    device: Device = "auto",
) -> None:
    """Write the mask of the main person in a photo, or of what a point or box selects.

    The first run downloads two models from Hugging Face (320 MB).

    Args:
        photo: A photo of any size.
        mask: The image to write: white on the subject, with soft edges.
        point: x and y of a pixel of the subject, in the upright photo.
        box: Left, top, right and bottom of the subject, in pixels.
        cutout: Also write the subject on transparency, without the old background's color in its
            edges, for `apply --position`.
        overwrite: Replace any existing file. By default only earlier results are replaced.
        device: The device that runs the models.
    """
    from harmonize.photos.files import encode_photo, get_output_format, read_photo
    from harmonize.photos.matting import extract_cutout
    from harmonize.photos.overwriting import check_outputs_replaceable
    from harmonize.photos.photo import Photo
    from harmonize.photos.segmentation import Segmenter
    from harmonize.photos.selection import SubjectSelector, check_selection
    from shadeforge_core.atomic_io import check_writable, write_bytes_atomic
    from shadeforge_core.resources import retain_freed_memory

    selection = Selection.parse({"points": (point,) if point else (), "box": box}, "segment")
    if cutout and cutout.resolve() == mask.resolve():
        raise InvalidArgumentError(f"--cutout and MASK are both {mask}. Give two paths.")
    if cutout and get_output_format(cutout) == "JPEG":
        raise OutputPathError(f"{cutout} needs transparency, which JPEG lacks. Write a .png.")
    source = read_photo(photo)
    check_selection(selection, source)
    output_paths = [mask, cutout] if cutout else [mask]
    for path in output_paths:
        get_output_format(path)
        check_writable(path)
    if not overwrite:
        check_outputs_replaceable(output_paths, [photo])

    retain_freed_memory()
    coverage = SubjectSelector(Segmenter(device=device), source).compute_coverage(selection)
    results = {mask: Photo.from_channels(str(mask), coverage)}
    if cutout:
        results[cutout] = extract_cutout(source, coverage)
    for path, result in results.items():
        write_bytes_atomic(path, encode_photo(result, path))
        print(escape_control_characters(f"Wrote {path}."))
