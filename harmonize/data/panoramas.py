"""Additional panoramas. They have no ground and no renders, and train only the light estimator."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from assets_manifest.groups import (
    get_asset_source_name,
    get_source_name,
    infer_location_group,
    infer_location_prefixes,
)
from datagen.dataset.errors import CorruptPanoramaError
from datagen.dataset.metadata import DatasetMetadata
from datagen.dataset.panorama_files import crop_visible_rows
from datagen.dataset.sampler import TupleSpec
from datagen.geometry.equirect import rotate_panorama
from datagen.geometry.perspective import compute_matching_panorama_width, extract_perspective_view
from datagen.ingest.config import MAX_TRAINING_PANORAMAS
from datagen.ingest.discovery import discover_sources, is_panorama
from datagen.ingest.duplicates import match_views
from datagen.ingest.panorama_analysis import compute_view_signature, estimate_exposure_ev
from harmonize.errors import PanoramaCountError
from shadeforge_core.errors import InvalidArgumentError, InvalidImageError
from shadeforge_core.hashing import compute_file_sha256
from shadeforge_core.imaging.color import FloatArray, LinearRGB
from shadeforge_core.imaging.transforms import resize_image
from shadeforge_core.workers.threads import map_threads

MAX_WIDTH_PX = 1024
ILLUMINATION_WIDTH_PX = 64
MAX_BACKDROP_VALUE = 100.0  # no augmentation scales a larger value back below white
READ_MEMORY_BYTES = 512 << 20  # decoding an 8k panorama


class PanoramaView(NamedTuple):
    """The linear images that take the role of a tuple's backdrop and illumination."""

    backdrop: LinearRGB
    illumination: LinearRGB


class _LoadedPanorama(NamedTuple):
    sha256: str
    visible_rows: NDArray[np.float16]
    illumination: FloatArray


class _HeldOutLocations:
    """The test and validation panoramas of a dataset, by the evidence that forms groups."""

    def __init__(self, metadata: DatasetMetadata) -> None:
        self._hashes: set[str] = set()
        self._names: set[str] = set()
        self._signatures = []
        for index, entry in enumerate(metadata.panoramas):
            asset = entry.asset
            if entry.validation or asset.split == "test":
                self._hashes.add(asset.sha256)
                self._names.add(asset.group_key)
                for name in (asset.id, get_asset_source_name(asset)):
                    self._names |= _list_location_names(name)
                with suppress(CorruptPanoramaError):  # training does not need the test files
                    illumination = metadata.get_panorama_files(index).read_illumination()
                    self._signatures.append(compute_view_signature(illumination))

    def matches_file(self, path: Path, sha256: str) -> bool:
        names = _list_location_names(get_source_name(path.absolute()))
        return sha256 in self._hashes or not names.isdisjoint(self._names)

    def matches_view(self, panorama: LinearRGB) -> bool:
        signatures = [*self._signatures, compute_view_signature(panorama)]
        return any(match_views(signatures, len(self._signatures)))


def _list_location_names(name: str) -> set[str]:
    return {infer_location_group(name), *infer_location_prefixes(name)[:1]}


class PanoramaCollection:
    """The panoramas in a directory, except those of locations that the dataset holds out."""

    def __init__(self, directory: Path, metadata: DatasetMetadata, view_height_px: int) -> None:
        camera = metadata.camera
        view_width_px = round(view_height_px * camera.width_px / camera.height_px)
        self._camera = replace(camera, width_px=view_width_px, height_px=view_height_px)
        self._held_out = _HeldOutLocations(metadata)
        paths = _list_panoramas(directory)
        loaded = list(map_threads(self._load_panorama, paths, READ_MEMORY_BYTES))
        self._panoramas = [panorama for panorama in loaded if panorama is not None]
        if not self._panoramas:
            raise InvalidArgumentError(
                f"`panoramas`: {directory} contains only locations that the dataset holds out."
            )
        self.hashes = [panorama.sha256 for panorama in self._panoramas]
        self.location_names = {
            name
            for path, panorama in zip(paths, loaded, strict=True)
            if panorama is not None
            for name in _list_location_names(get_source_name(path.absolute()))
        }
        self.excluded_count = len(paths) - len(self._panoramas)

    def __len__(self) -> int:
        return len(self._panoramas)

    def extract_view(self, index: int, light_yaw_deg: float, spec: TupleSpec) -> PanoramaView:
        """View panorama `index` with the camera of `spec`, `light_yaw_deg` behind its figure."""
        panorama, tuple_camera = self._panoramas[index], spec.placement.camera
        camera = replace(
            self._camera,
            fov_x_deg=tuple_camera.fov_x_deg,
            yaw_deg=light_yaw_deg + tuple_camera.yaw_deg - spec.yaw_deg,
            pitch_deg=tuple_camera.pitch_deg,
        )
        return PanoramaView(
            extract_perspective_view(LinearRGB(panorama.visible_rows.astype(np.float32)), camera),
            LinearRGB(rotate_panorama(panorama.illumination, light_yaw_deg)),
        )

    def _load_panorama(self, path: Path) -> _LoadedPanorama | None:
        """Return None if the panorama is held out."""
        from shadeforge_core.imaging.hdr_io import read_panorama  # imports OpenImageIO

        sha256 = compute_file_sha256(path)
        if self._held_out.matches_file(path, sha256):
            return None
        width_px = min(compute_matching_panorama_width(self._camera), MAX_WIDTH_PX)
        panorama = read_panorama(path, width_px)
        if not panorama.any():
            raise InvalidImageError(f"{path} is black. Remove it from `panoramas`.")
        if self._held_out.matches_view(panorama):
            return None
        panorama *= np.float32(2 ** estimate_exposure_ev(panorama))
        visible_rows = crop_visible_rows(panorama, self._camera).clip(max=MAX_BACKDROP_VALUE)
        illumination = resize_image(panorama, ILLUMINATION_WIDTH_PX, ILLUMINATION_WIDTH_PX // 2)
        return _LoadedPanorama(sha256, visible_rows.astype(np.float16), illumination)


def _list_panoramas(directory: Path) -> list[Path]:
    if not directory.is_dir():
        raise InvalidArgumentError(
            f"`panoramas`: {directory} is not a directory of .hdr or .exr files."
        )
    files, errors = discover_sources([directory])
    for path, error in errors.items():
        if is_panorama(path) or (path.is_dir() and path != directory):
            raise error
    paths = list(filter(is_panorama, files))
    if not 0 < len(paths) <= MAX_TRAINING_PANORAMAS:
        raise PanoramaCountError(
            f"`panoramas`: {directory} holds {len(paths):,} .hdr or .exr files, "
            f"expected 1 to {MAX_TRAINING_PANORAMAS:,}."
        )
    return paths
