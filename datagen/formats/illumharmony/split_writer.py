"""Converting shards and panoramas to the image files of one split directory."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from assets_manifest.schema import Split
from datagen.dataset.imported import read_view
from datagen.dataset.metadata import DatasetMetadata
from datagen.dataset.shard import ShardReader
from datagen.formats.illumharmony.layout import (
    PANORAMA_DIRECTORY_NAME,
    RenderKey,
    ViewKey,
    convert_yaw,
    crop_with_padding,
    get_highlights_path,
)
from datagen.geometry.camera import Camera, RenderCamera
from datagen.geometry.equirect import direction_to_angles
from datagen.geometry.ground import build_ground_shape, is_on_ground
from datagen.geometry.perspective import compute_matching_panorama_width, extract_perspective_view
from shadeforge_core.atomic_io import write_bytes_atomic
from shadeforge_core.imaging.color import (
    SHADING_GRAY,
    FloatArray,
    LinearRGB,
    UInt8Image,
    quantize,
    to_display,
)
from shadeforge_core.imaging.exr_io import encode_exr
from shadeforge_core.imaging.image_io import encode_image
from shadeforge_core.imaging.transforms import resize_image, safe_divide

COARSE_GRID_WIDTH = 160


@dataclass(frozen=True)
class SplitWriter:
    """Writes the missing files of train/ or test/. Public methods return whether there were any."""

    directory: Path
    split: Split
    metadata: DatasetMetadata
    camera: Camera

    def write_renders(self, shard_index: int, renders: Mapping[int, RenderKey]) -> bool:
        """Write `renders`, keyed by lighting index, and the mask and albedo of their pose."""
        pose = next(iter(renders.values())).pose
        is_pose_missing = self._is_any_missing(pose.mask_path, pose.albedo_path)
        missing_renders = {
            index: render
            for index, render in renders.items()
            if self._is_any_missing(render.image_path, render.shading_path)
        }
        if not missing_renders and not is_pose_missing:
            return False
        with ShardReader(self.metadata.get_shard_path(shard_index)) as reader:
            render_camera = reader.info.framing
            mask, albedo = reader.read_surface()
            alpha = np.dstack([mask] * 3)
            if is_pose_missing:
                self._write_linear(pose.albedo_path, safe_divide(albedo, alpha), render_camera)
                self._write_pixels(pose.mask_path, quantize(alpha), render_camera)
            for lighting_index, render in missing_renders.items():
                passes = reader.read_passes(lighting_index, shadow=False)
                image = safe_divide(passes.image, alpha)
                self._write_linear(render.image_path, image, render_camera)
                shading = passes.shading * (alpha > 0) * SHADING_GRAY
                self._write_linear(render.shading_path, shading, render_camera)
        return True

    def write_panorama(
        self, panorama_index: int, name: str, yaws_deg: Sequence[int], width_px: int
    ) -> bool:
        """Write a panorama at `width_px`, and the background and ground mask of each yaw."""
        views = {yaw_deg: ViewKey(name, convert_yaw(yaw_deg)) for yaw_deg in yaws_deg}
        missing_yaws_deg = [
            yaw_deg
            for yaw_deg, view in views.items()
            if self._is_any_missing(view.background_path, view.ground_path)
        ]
        panorama_path = f"{PANORAMA_DIRECTORY_NAME}/{name}.exr"
        if not missing_yaws_deg and not self._is_any_missing(panorama_path):
            return False
        panorama = self.metadata.get_panorama_files(panorama_index).read_light()
        resized = resize_image(panorama, width_px // 2 * 2, width_px // 2)
        write_bytes_atomic(self.directory / panorama_path, encode_exr(resized, half=False))
        if self.metadata.is_imported:
            images = self._read_stored_views(panorama_index, missing_yaws_deg)
        else:
            images = self._extract_views(panorama_index, missing_yaws_deg, panorama)
        for yaw_deg, (backdrop, ground_mask) in zip(missing_yaws_deg, images, strict=True):
            self._write_linear(views[yaw_deg].background_path, backdrop)
            self._write_pixels(views[yaw_deg].ground_path, ground_mask * np.uint8(255))
        return True

    def _read_stored_views(
        self, panorama_index: int, yaws_deg: Sequence[int]
    ) -> Iterator[tuple[FloatArray, NDArray[np.bool_]]]:
        for yaw_deg in yaws_deg:
            view = read_view(self.metadata, panorama_index, yaw_deg)
            yield view[..., :3], view[..., 3] > 0.5

    def _extract_views(
        self, panorama_index: int, yaws_deg: Sequence[int], panorama: LinearRGB
    ) -> Iterator[tuple[FloatArray, NDArray[np.bool_]]]:
        if not yaws_deg:
            return
        source = self.metadata.get_panorama_files(panorama_index).read_backdrop()
        covered_elevation_deg = 360 * source.shape[0] / source.shape[1]
        if covered_elevation_deg < self.camera.fov_y_deg:  # it was cropped for a narrower camera
            width = min(panorama.shape[1], compute_matching_panorama_width(self.camera))
            source = LinearRGB(resize_image(panorama, width, width // 2))
        ground = self.metadata.get_ground(panorama_index)
        assert ground is not None  # only views with ground are targets
        shape = build_ground_shape(ground.polygons)
        for yaw_deg in yaws_deg:
            backdrop = extract_perspective_view(source, replace(self.camera, yaw_deg=yaw_deg))
            yield backdrop, _rasterize_ground(shape, self.camera, yaw_deg)

    def _is_any_missing(self, *paths: str) -> bool:
        return not all((self.directory / path).exists() for path in paths)

    def _write_linear(
        self, path: str, image: FloatArray, render_camera: RenderCamera | None = None
    ) -> None:
        if self.split == "test" and image.max() > 1:
            highlights = encode_exr(np.maximum(image - 1, 0))
            write_bytes_atomic(get_highlights_path(self.directory, path), highlights)
        self._write_pixels(path, quantize(to_display(LinearRGB(image))), render_camera)

    def _write_pixels(
        self, path: str, pixels: UInt8Image, render_camera: RenderCamera | None = None
    ) -> None:
        """With `render_camera`, `pixels` are its crop, and are padded to the full frame."""
        if render_camera:
            left, top = render_camera.corner_px
            pixels = crop_with_padding(pixels, (-left, -top), self.metadata.settings.frame_px)
        output_path = self.directory / path
        write_bytes_atomic(output_path, encode_image(pixels, output_path.suffix))


def _rasterize_ground(shape: shapely.Geometry, camera: Camera, yaw_deg: int) -> NDArray[np.bool_]:
    """Return a view's ground mask. Tests a coarse grid, then every pixel near an edge."""
    azimuth, elevation = _compute_lower_half_angles(camera)
    height, width = azimuth.shape
    step = max(1, camera.width_px // COARSE_GRID_WIDTH)

    def upsample_grid(grid: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return grid.repeat(step, 0).repeat(step, 1)[:height, :width]

    coarse_mask = is_on_ground(shape, azimuth[::step, ::step] + yaw_deg, elevation[::step, ::step])
    gradient = cv2.morphologyEx(coarse_mask.view(np.uint8), cv2.MORPH_GRADIENT, np.ones((3, 3)))
    mask, is_near_edge = upsample_grid(coarse_mask), upsample_grid(gradient > 0)
    mask[is_near_edge] = is_on_ground(
        shape, azimuth[is_near_edge] + yaw_deg, elevation[is_near_edge]
    )
    return np.pad(mask, ((camera.height_px - height, 0), (0, 0)))


@lru_cache(maxsize=1)
def _compute_lower_half_angles(camera: Camera) -> tuple[NDArray[np.floating], NDArray[np.floating]]:
    """Return the azimuth and elevation, in degrees, of a level view's pixels below the horizon."""
    y, x = np.mgrid[(camera.height_px + 1) // 2 : camera.height_px, : camera.width_px] + 0.5
    points = np.dstack([x, y, np.ones_like(x)])
    return direction_to_angles(points @ np.linalg.inv(camera.projection).T)
