"""Converting the format's images to shards and views. These functions run in worker processes."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from datagen.dataset.config import MAX_SIDE_PX
from datagen.dataset.imported import FIGURE_HEIGHT_M, find_foot_positions, get_view_path
from datagen.dataset.metadata import DatasetMetadata
from datagen.dataset.shard import Passes, ShardReader, find_passes_error, write_shard
from datagen.formats.errors import CorruptHighlightsError
from datagen.formats.illumharmony.layout import (
    RenderKey,
    ViewKey,
    convert_yaw,
    crop_with_padding,
    get_highlights_path,
)
from datagen.geometry.camera import CAMERA_HEIGHT_M, MARGIN_PX, RenderCamera
from shadeforge_core.archives import translate_read_errors
from shadeforge_core.atomic_io import write_bytes_atomic
from shadeforge_core.errors import InvalidImageError, UserError
from shadeforge_core.imaging.color import (
    SHADING_GRAY,
    DisplayRGB,
    FloatArray,
    LinearRGB,
    UInt8Image,
    to_linear,
)
from shadeforge_core.imaging.exr_io import decode_exr, encode_exr
from shadeforge_core.imaging.image_io import read_rgb8

# The format stores no camera distance, and the tuples of an imported dataset do not depend on it.
NOMINAL_DISTANCE_M = 5.0
MAX_DITHER_LEVEL = 2  # Blender dithers 8-bit files, so a mask is not exactly 0 around the figure
LINEAR_LUT = to_linear(DisplayRGB(np.linspace(0, 1, 256, dtype=np.float32)))
# Where the albedo is 0, compositing could not recover the shading from albedo x shading.
MIN_ALBEDO = LINEAR_LUT[8]


@dataclass(frozen=True)
class PanoramaImportJob:
    split_directory: Path
    panorama_index: int
    source_path: Path
    views: tuple[ViewKey, ...]


@dataclass(frozen=True)
class ShardImportJob:
    split_directory: Path
    shard_index: int
    renders: tuple[RenderKey, ...]
    albedo_path: str
    """Relative to `split_directory`."""
    render_camera: RenderCamera | None
    """Known if shadeforge exported the source."""


def read_source_image(path: Path, expected_size: tuple[int, int] | None = None) -> UInt8Image:
    return read_rgb8(path, max_side_px=MAX_SIDE_PX, expected_size=expected_size)


def import_panorama(metadata: DatasetMetadata, job: PanoramaImportJob) -> list[int]:
    """Store a panorama and its views, and return the yaws whose view has usable ground."""
    files, size = metadata.get_panorama_files(job.panorama_index), metadata.settings.frame_px
    width_px = metadata.get_panorama(job.panorama_index).width_px
    if not (files.is_complete() and files.matches_camera(metadata.camera, width_px)):
        files.write(job.source_path, 0.0, metadata.camera)
    ground_yaws_deg = []
    for view in job.views:
        pixels = read_source_image(job.split_directory / view.background_path, size)
        backdrop = _decode_linear(pixels, job.split_directory, view.background_path)
        ground_mask = _read_ground_mask(job.split_directory / view.ground_path, size)
        yaw_deg = convert_yaw(view.theta_deg)
        payload = encode_exr(np.dstack([backdrop, ground_mask]))
        write_bytes_atomic(get_view_path(metadata, job.panorama_index, yaw_deg), payload)
        if len(find_foot_positions(ground_mask)):
            ground_yaws_deg.append(yaw_deg)
    return ground_yaws_deg


def import_shard(metadata: DatasetMetadata, job: ShardImportJob) -> list[UserError]:
    """Write a shard. An unusable image's error is returned, so that other shards continue.

    It is in a list because `map_processes` raises a result that is itself an error.
    """
    try:
        camera, lightings = _convert_renders(job)
        spec = metadata.get_shard_spec(job.shard_index)
        write_shard(spec.path, spec.create_shard_info(camera, "imported", {}), lightings)
    except UserError as error:
        return [error]
    return []


def matches_stored_shard(metadata: DatasetMetadata, job: ShardImportJob) -> bool:
    """Return whether the job's images convert to the pixels of its existing shard."""
    try:
        camera, lightings = _convert_renders(job)
        with ShardReader(metadata.get_shard_path(job.shard_index)) as reader:
            return reader.info.framing == camera and all(
                _are_passes_close(passes, reader.read_passes(index))
                for index, passes in enumerate(lightings)
            )
    except UserError:
        return False


def _are_passes_close(converted: Passes, stored: Passes) -> bool:
    """Compare within the rounding of half floats, which is less than one 8-bit level."""
    return all(
        np.allclose(getattr(converted, name), getattr(stored, name), rtol=2e-3, atol=1e-6)
        for name in ("mask", "albedo", "shading", "image")
    )


def _convert_renders(job: ShardImportJob) -> tuple[RenderCamera, Iterator[Passes]]:
    directory = job.split_directory
    mask_path = directory / job.renders[0].pose.mask_path
    frame_mask = read_source_image(mask_path)[..., 0]
    frame_size = frame_mask.shape[1], frame_mask.shape[0]
    if not (binary_mask := frame_mask > 127).any():
        raise InvalidImageError(f"{mask_path} is empty. Replace it, or remove its lines.")
    camera = job.render_camera or _estimate_render_camera(binary_mask)
    if max(camera.size_px) > max(frame_size) + 2 * MARGIN_PX:
        raise InvalidImageError(f"{mask_path} is smaller than when it was exported. Export again.")
    mask_pixels = crop_with_padding(frame_mask, camera.corner_px, camera.size_px)
    if job.render_camera is None:
        mask_pixels = mask_pixels * (mask_pixels > MAX_DITHER_LEVEL)
    mask = np.float32(1 / 255) * mask_pixels
    alpha = np.dstack([mask] * 3)

    def read_layer(path: str) -> FloatArray:
        frame = read_source_image(directory / path, frame_size)
        pixels = crop_with_padding(frame, camera.corner_px, camera.size_px)
        return _decode_linear(pixels, directory, path)

    def read_lightings() -> Iterator[Passes]:
        for render in job.renders:
            shading = read_layer(render.shading_path) * (alpha > 0) / np.float32(SHADING_GRAY)
            # The image is stored too, since in the authors' release it is not albedo x shading.
            image = read_layer(render.image_path) * alpha
            passes = Passes(mask, albedo, LinearRGB(shading), LinearRGB(image))
            if reason := find_passes_error(passes):
                path = directory / render.image_path
                raise InvalidImageError(f"{path}: {reason}. Remove its lines.")
            yield passes

    albedo = LinearRGB(np.maximum(read_layer(job.albedo_path), MIN_ALBEDO) * alpha)
    return camera, read_lightings()


def _estimate_render_camera(binary_mask: NDArray[np.bool_]) -> RenderCamera:
    """Assume that the mask's bounding box is FIGURE_HEIGHT_M tall, as the authors' loaders do."""
    left, top, width, height = cv2.boundingRect(binary_mask.astype(np.uint8))
    pixels_per_m = height / FIGURE_HEIGHT_M
    return RenderCamera(
        distance_m=NOMINAL_DISTANCE_M,
        focal_px=pixels_per_m * NOMINAL_DISTANCE_M,
        width_px=width + 2 * MARGIN_PX,
        height_px=height + 2 * MARGIN_PX,
        axis_px=(MARGIN_PX + width / 2, MARGIN_PX + height - pixels_per_m * CAMERA_HEIGHT_M),
        corner_px=(left - MARGIN_PX, top - MARGIN_PX),
    )


def _read_ground_mask(path: Path, size: tuple[int, int]) -> NDArray[np.bool_]:
    """Read a placement mask at `size`. A missing file means that the view has no ground."""
    if not path.exists():
        return np.zeros(size[::-1], bool)
    pixels = read_source_image(path)[..., 0]
    return cv2.resize(pixels, size, interpolation=cv2.INTER_NEAREST_EXACT) > pixels.max() / 2


def _decode_linear(pixels: UInt8Image, split_directory: Path, image_path: str) -> FloatArray:
    """Linearize `pixels`, and restore clipped highlights if the export stored them."""
    linear = np.asarray(cv2.LUT(pixels, LINEAR_LUT), np.float32)
    if (path := get_highlights_path(split_directory, image_path)).exists():
        with translate_read_errors(path, CorruptHighlightsError):
            linear += np.nan_to_num(decode_exr(path.read_bytes())).clip(0) * (pixels == 255)
    return linear
