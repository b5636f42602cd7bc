"""Harmonizing files and directories.

Importing this module needs no torch, so that invalid inputs are reported before it is loaded.
"""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from harmonize.errors import PairingError
from harmonize.photos.config import OutputFormat, Placement
from harmonize.photos.cutouts import paste_cutout
from harmonize.photos.files import (
    IMAGE_EXTENSIONS,
    MAX_WORKING_BYTES,
    encode_photo,
    get_output_format,
    read_photo,
)
from harmonize.photos.layers import get_layer_paths, write_layers
from harmonize.photos.masks import decode_mask, is_probably_inverted
from harmonize.photos.pairing import get_single_path, group_images_by_stem, split_role
from harmonize.photos.photo import Composite
from shadeforge_core.atomic_io import check_writable, write_bytes_atomic
from shadeforge_core.errors import (
    InvalidArgumentError,
    MissingFileError,
    OutputPathError,
    UserError,
)
from shadeforge_core.progress import track_progress
from shadeforge_core.workers.threads import map_threads

if TYPE_CHECKING:
    from harmonize.photos.pipeline import PhotoPipeline

logger = logging.getLogger(__name__)

ROLE_WORDS = {"mask": "mask", "composite": "composite"}


class PhotoJob(NamedTuple):
    """A composite and its mask or, with `placement`, a cut-out and its background."""

    foreground_path: Path
    counterpart_path: Path
    output_path: Path
    placement: Placement | None = None

    def load_composite(self) -> Composite:
        """Read the inputs, and check that the output format can store the result."""
        photo, counterpart = read_photo(self.foreground_path), read_photo(self.counterpart_path)
        if self.placement:
            composite = paste_cutout(photo, counterpart, self.placement)
        else:
            composite = Composite(photo, decode_mask(photo, counterpart))
        get_output_format(self.output_path, composite.photo)
        if not self.placement and is_probably_inverted(composite.mask):
            logger.warning(
                "%s is white along its whole border. Invert it if the figure is the black part.",
                self.counterpart_path,
            )
        return composite


def create_jobs(
    foreground: Path,
    counterpart: Path,
    output: Path,
    *,
    placement: Placement | None = None,
    output_format: OutputFormat | None = None,
) -> tuple[list[PhotoJob], list[UserError]]:
    """Return the jobs for files or directories, and an error for each image without a job."""
    for path in (foreground, counterpart):
        if not path.exists():
            raise MissingFileError(f"{path} does not exist. Check the path.")
    extension = f".{output_format or 'png'}"
    if not (foreground.is_dir() or counterpart.is_dir()):
        if output.is_dir():
            output = output / (foreground.stem + extension)
        elif output_format:
            raise InvalidArgumentError(
                f"`format` applies to an output directory. Give {output} that extension instead."
            )
        get_output_format(output)
        check_writable(output)
        return [PhotoJob(foreground, counterpart, output, placement)], []

    if output.is_file() or (output.suffix.lower() in IMAGE_EXTENSIONS and not output.is_dir()):
        raise OutputPathError(f"{output} is a file name, expected a directory like the input.")
    jobs: list[PhotoJob] = []
    errors: list[UserError] = []
    for pair in _pair_inputs(foreground, counterpart):
        if isinstance(pair, PairingError):
            errors.append(pair)
        else:
            stem = pair[0 if foreground.is_dir() else 1].stem
            jobs.append(PhotoJob(*pair, output / (stem + extension), placement))
    if not (jobs or errors):
        raise PairingError(f"{foreground} holds only masks. Give the directory of the composites.")
    # An output path that is a directory fails only its own job.
    if job := next((job for job in jobs if not job.output_path.is_dir()), None):
        check_writable(job.output_path)
    return jobs, errors


def write_result(
    pipeline: "PhotoPipeline",
    composite: Composite,
    output_path: Path,
    *,
    with_layers: bool = False,
    keep_metadata: bool = False,
) -> None:
    photo, prediction, _ = pipeline.harmonize(composite)
    write_bytes_atomic(output_path, encode_photo(photo, output_path, keep_metadata=keep_metadata))
    if with_layers:
        write_layers(get_layer_paths(output_path), prediction, pipeline.options.strength)


def run_jobs(
    pipeline: "PhotoPipeline",
    jobs: Sequence[PhotoJob],
    *,
    with_layers: bool = False,
    keep_metadata: bool = False,
) -> list[UserError]:
    """Run all `jobs` in threads, and return one error for each that failed."""

    def run_job(job: PhotoJob) -> UserError | None:
        try:
            write_result(
                pipeline,
                job.load_composite(),
                job.output_path,
                with_layers=with_layers,
                keep_metadata=keep_metadata,
            )
        except OSError as error:
            return UserError(f"{error.filename or job.output_path}: {error.strerror or error}.")
        except UserError as error:
            return error
        return None

    errors = []
    with track_progress("Harmonizing", len(jobs)) as advance:
        for job_error in map_threads(run_job, jobs, MAX_WORKING_BYTES):
            if job_error:
                errors.append(job_error)
            advance(1)
    return errors


def _pair_inputs(foreground: Path, counterpart: Path) -> Iterator[tuple[Path, Path] | PairingError]:
    """Pair two directories by file name, or one file with each other image of a directory."""
    if foreground.is_dir() and counterpart.is_dir():
        yield from _pair_directories(foreground, counterpart)
        return
    directory, file = (
        (foreground, counterpart) if foreground.is_dir() else (counterpart, foreground)
    )
    for paths in _group_images(directory).values():
        try:
            if not (paths[0].exists() and paths[0].samefile(file)):
                path = get_single_path(paths)
                yield (path, file) if foreground.is_dir() else (file, path)
        except PairingError as error:
            yield error


def _pair_directories(
    image_directory: Path, mask_directory: Path
) -> Iterator[tuple[Path, Path] | PairingError]:
    """In a directory that holds both, only a role word in the name marks a mask."""
    is_shared = image_directory.samefile(mask_directory)
    images = _group_images(image_directory)
    masks: dict[str, list[Path]] = {}
    for stem, paths in _group_images(mask_directory).items():
        name, role = split_role(stem, ROLE_WORDS)
        if role == "mask" or not is_shared:
            masks.setdefault(name, []).extend(paths)
            if is_shared:
                del images[stem]
    for stem, paths in images.items():
        try:
            path = get_single_path(paths)
            if not (mask_paths := masks.get(split_role(stem, ROLE_WORDS)[0])):
                raise PairingError(
                    f"{path} has no match in {mask_directory}. Add {path.stem}_mask.png there."
                )
            yield path, get_single_path(mask_paths)
        except PairingError as error:
            yield error


def _group_images(directory: Path) -> dict[str, list[Path]]:
    if not (groups := group_images_by_stem(directory)):
        raise MissingFileError(
            f"{directory} holds no images. Give the directory that directly contains them."
        )
    return groups
