"""Importing files: matching each to a panorama by name, and storing its ground."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from annotate.errors import TooManyContoursError, WriteConflictError
from annotate.importers.labelme import LabelMeFile, extract_labelme_polygons
from annotate.importers.masks import read_mask_polygons
from annotate.polygons import Polygons
from annotate.store import is_automatic, replace_polygons
from assets_manifest.groups import slugify, strip_resolution
from assets_manifest.library import Library
from shadeforge_core.errors import InvalidFileError, MissingFileError, OutputPathError, UserError
from shadeforge_core.progress import track_progress
from shadeforge_core.workers.threads import submit_to_threads

EXTENSIONS = (".png", ".json")
BYTES_PER_FILE = 600 << 20  # for a 16k mask with four channels
NAME_SUFFIX_PATTERN = re.compile(r"(_(ground|masks?|labels?|json|hdr|exr))+$")


@dataclass
class ImportReport:
    imported_ids: list[str] = field(default_factory=list)
    unchanged_ids: list[str] = field(default_factory=list)
    errors: list[UserError] = field(default_factory=list)
    """One for each rejected file. The message names the file."""


class PanoramaNameIndex:
    """Finds the panorama that a file is named after, with or else without the resolution."""

    def __init__(self, library: Library) -> None:
        self._ids = library.panoramas.keys()
        self._ids_by_stem: dict[str, list[str]] = defaultdict(list)
        self._ids_by_base_name: dict[str, list[str]] = defaultdict(list)
        for panorama_id, panorama in library.panoramas.items():
            stem = slugify(Path(panorama.file).stem)
            self._ids_by_stem[stem].append(panorama_id)
            self._ids_by_base_name[strip_resolution(stem)].append(panorama_id)

    def find_panorama_id(self, path: Path, fallback_stem: str = "") -> str:
        for stem in filter(None, (path.stem, fallback_stem)):
            if stem in self._ids and stem not in self._ids_by_stem:
                return stem
            for name in (slugify(stem), NAME_SUFFIX_PATTERN.sub("", slugify(stem))):
                base_name = strip_resolution(name)
                matches = self._ids_by_stem.get(name) or self._ids_by_base_name.get(base_name, [])
                if stem in matches:
                    return stem
                if len(matches) > 1:
                    raise InvalidFileError(
                        f"{path} matches {' and '.join(matches)}. Name it after one id."
                    )
                if matches:
                    return matches[0]
        raise InvalidFileError(f"{path} matches no panorama of the library by name. Rename it.")


def import_ground(
    library: Library,
    paths: Sequence[Path],
    *,
    labels: Sequence[str] = ("ground",),
    overwrite: bool = False,
) -> ImportReport:
    """Store PNG masks and LabelMe files, or directories of them, as edited ground.

    Edited or accepted ground is replaced only with `overwrite`.
    """
    report, name_index, file_paths = ImportReport(), PanoramaNameIndex(library), _find_files(paths)
    library.get_writable_directory("ground")
    paths_by_id: dict[str, Path] = {}
    read_file = partial(_read_file, name_index=name_index, labels=labels)
    with (
        track_progress("Importing", len(file_paths)) as advance,
        submit_to_threads(read_file, file_paths, BYTES_PER_FILE) as futures,
    ):
        for path, future in zip(file_paths, futures, strict=True):
            try:
                panorama_id, polygons = future.result()
                if (first_path := paths_by_id.setdefault(panorama_id, path)) != path:
                    raise InvalidFileError(
                        f"{path} and {first_path} both annotate {panorama_id}. Import only one."
                    )
                is_changed = _store_polygons(library, panorama_id, polygons, overwrite, path)
                (report.imported_ids if is_changed else report.unchanged_ids).append(panorama_id)
            except UserError as error:
                report.errors.append(error)
            advance(1)
    return report


def _find_files(paths: Sequence[Path]) -> list[Path]:
    file_paths = []
    for path in paths:
        if not path.exists():
            raise MissingFileError(f"{path} does not exist. Check the path.")
        entries = sorted(path.rglob("[!.]*")) if path.is_dir() else [path]
        matches = [file for file in entries if file.suffix.lower() in EXTENSIONS and file.is_file()]
        if not matches:
            raise MissingFileError(f"{path} has no .png mask or LabelMe .json file.")
        file_paths += matches
    # LabelMe saves each file beside the annotated image, which is not a mask.
    labelme_stems = {path.with_suffix("") for path in file_paths if _is_labelme_file(path)}
    return [
        path
        for path in dict.fromkeys(file_paths)
        if _is_labelme_file(path) or path.with_suffix("") not in labelme_stems
    ]


def _is_labelme_file(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def _read_file(
    path: Path, name_index: PanoramaNameIndex, labels: Sequence[str]
) -> tuple[str, Polygons]:
    """Return the id of the file's panorama, and its ground."""
    try:
        if not _is_labelme_file(path):
            return name_index.find_panorama_id(path), read_mask_polygons(path)
        document = LabelMeFile.load(path)
        panorama_id = name_index.find_panorama_id(path, document.image_path.stem)
        return panorama_id, extract_labelme_polygons(document, labels, path)
    except TooManyContoursError as error:
        raise TooManyContoursError(f"{path}: {error}") from None
    except OSError as error:
        raise InvalidFileError(f"{path} cannot be read: {error.strerror}.") from None


def _store_polygons(
    library: Library, panorama_id: str, polygons: Polygons, overwrite: bool, source_path: Path
) -> bool:
    """Return False if the panorama already has these polygons."""
    ground = library.load_ground(panorama_id)
    if ground and not is_automatic(ground):
        if ground.polygons == polygons:
            return False
        if not overwrite:
            raise OutputPathError(
                f"{source_path}: {panorama_id} is already {ground.state}. `overwrite` replaces it."
            )
    try:
        replace_polygons(library, panorama_id, polygons, "edited", expected=ground)
    except WriteConflictError as error:
        raise WriteConflictError(f"{source_path}: {error}") from None
    return True
