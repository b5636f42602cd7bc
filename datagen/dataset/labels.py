"""A tuple's camera, light and geometry labels.

Camera space has x to the right, y down and z forward. World space has the panorama's axes, with
+Z up, and its origin on the ground below the figure. The labels describe the scene, so they do not
depend on the sensor model.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import cv2
import numpy as np

from datagen.dataset.metadata import DatasetMetadata
from datagen.dataset.sampler import TupleSpec
from datagen.dataset.shard import ShardReader, Surface
from datagen.dataset.shard_spec import GRAY_FLOOR_ALBEDO
from datagen.geometry.camera import compute_camera_axes
from datagen.geometry.equirect import (
    angles_to_direction,
    compute_pixel_angles,
    compute_pixel_solid_angles,
    estimate_ground_albedo,
)
from datagen.geometry.placement import Placement
from datagen.transport.sky import split_sky
from shadeforge_core.imaging.color import FloatArray, compute_luminance
from shadeforge_core.imaging.transforms import Matrix, safe_divide

# Not None, which torch's DataLoader cannot collate.
NO_NORMALS, NO_DEPTH = np.empty((0, 0, 3), np.float32), np.empty((0, 0), np.float32)


class LightSummary(NamedTuple):
    """The light that a panorama and its floor cast on a figure, in world space."""

    sun_direction: Matrix
    sun_fraction: float
    moments: Matrix
    """(4, 4, channel): the integral of radiance times the outer product of (x, y, z, 1)."""


class Labeler:
    """Computes the labels of a dataset's tuples."""

    def __init__(self, metadata: DatasetMetadata) -> None:
        self._metadata = metadata
        self._light_summaries: dict[int, LightSummary] = {}

    def compute_labels(self, spec: TupleSpec) -> dict[str, Any]:
        """Return the camera and light fields of `Sample`, by name."""
        if spec.panorama not in self._light_summaries:
            self._light_summaries[spec.panorama] = summarize_light(self._metadata, spec.panorama)
        light = self._light_summaries[spec.panorama]
        camera_to_world = compute_camera_to_world(spec.placement)
        rotation = camera_to_world[:3, :3].T
        return {
            "source_panorama": self._metadata.get_render_info(spec.source).panorama.id,
            "camera_matrix": spec.placement.camera.intrinsics.astype(np.float32),
            "camera_to_world": camera_to_world.astype(np.float32),
            "sun_direction": (rotation @ light.sun_direction).astype(np.float32),
            "sun_fraction": light.sun_fraction,
            "spherical_harmonics": compute_spherical_harmonics(light.moments, rotation),
        }

    def project_geometry(
        self,
        spec: TupleSpec,
        surface: Surface,
        prefilter: Callable[[FloatArray], FloatArray],
        frame_mask: FloatArray,
    ) -> tuple[FloatArray, FloatArray]:
        """Return the normals and the depth in the frame, or empty arrays if they are not stored."""
        if not self._metadata.settings.geometry:
            return NO_NORMALS, NO_DEPTH
        with ShardReader(self._metadata.get_shard_path(spec.target.shard), surface) as reader:
            normals, depth_m = reader.read_geometry()
        if normals is None or depth_m is None:
            return NO_NORMALS, NO_DEPTH
        weights = surface[0] * (depth_m > 0)
        rotation = compute_camera_to_world(spec.placement)[:3, :3].T
        right, forward, up = compute_camera_axes(spec.yaw_deg) @ rotation.T
        normals = normals @ np.array([right, forward, up], np.float32)
        normals = warp_to_frame(prefilter(normals * weights[..., None]), spec)
        depth_m = warp_to_frame(prefilter(depth_m * weights), spec)
        weights = warp_to_frame(prefilter(weights), spec) * (frame_mask > 0)

        # The stored depth is along `forward`, and the figure may stand at another distance.
        inverse_intrinsics = np.linalg.inv(spec.placement.camera.intrinsics)
        foot_m = inverse_intrinsics @ spec.placement.ground_homography[:, 2]
        offset_m = foot_m @ forward - spec.render_camera.distance_m
        rows, columns = np.nonzero(weights)
        a, b, c = forward @ inverse_intrinsics
        forward_m = depth_m[rows, columns] / weights[rows, columns] + offset_m
        frame_depth_m, frame_normals = np.zeros_like(depth_m), np.zeros_like(normals)
        frame_depth_m[rows, columns] = forward_m / (a * (columns + 0.5) + b * (rows + 0.5) + c)
        vectors = normals[rows, columns]
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        frame_normals[rows, columns] = safe_divide(vectors, lengths)
        return frame_normals, frame_depth_m


def compute_camera_to_world(placement: Placement) -> Matrix:
    camera = placement.camera
    right, forward, up = compute_camera_axes(camera.yaw_deg, camera.pitch_deg)
    transform = np.eye(4)
    transform[:3, :3] = np.column_stack([right, -up, forward])
    transform[:3, 3] = -np.linalg.solve(camera.projection, placement.ground_homography[:, 2])
    return transform


def summarize_light(metadata: DatasetMetadata, panorama: int) -> LightSummary:
    from datagen.dataset.light_analysis import find_sun  # scipy is slow to import

    files = metadata.get_panorama_files(panorama)
    illumination = files.read_illumination()
    height, width = illumination.shape[:2]
    directions = angles_to_direction(*compute_pixel_angles(width))
    flux = illumination * compute_pixel_solid_angles(width)[..., None]
    sky_flux, sky_directions = flux[: height // 2], directions[: height // 2]

    # The render's floor replaces the panorama's lower half.
    is_gray = metadata.settings.floor == "grey"
    albedo = GRAY_FLOOR_ALBEDO if is_gray else estimate_ground_albedo(illumination)
    floor_radiance = albedo * np.einsum("hwc,hw->c", sky_flux, sky_directions[..., 2]) / np.pi
    flux[height // 2 :] = floor_radiance * compute_pixel_solid_angles(width)[height // 2 :, None]
    homogeneous = np.insert(directions, 3, 1, axis=2).reshape(-1, 4)
    products = (homogeneous[:, :, None] * homogeneous[:, None]).reshape(-1, 16)
    moments = (products.T @ flux.reshape(-1, 3)).reshape(4, 4, 3)

    # sky.npz locates the sun more precisely, but reading tuples must not require it.
    sky = files.read_sky() if files.sky_path.exists() else split_sky(illumination)
    if sun := find_sun(sky):
        direction = angles_to_direction(sun.azimuth_deg, sun.elevation_deg)
        return LightSummary(direction, sun.flux_fraction, moments)
    power = compute_luminance(sky_flux.astype(np.float32)).astype(np.float64)
    direction = np.einsum("hw,hwd->d", power, sky_directions)
    direction[2] += 1e-30  # the sky may be black
    return LightSummary(direction / np.linalg.norm(direction), 0.0, moments)


def compute_spherical_harmonics(moments: Matrix, rotation: Matrix) -> FloatArray:
    """Return the (9, channel) coefficients of the light of `moments`, rotated by `rotation`."""
    transform = np.eye(4)
    transform[:3, :3] = rotation
    rotated = np.einsum("ai,bj,ijc->abc", transform, transform, moments)
    return np.einsum("kab,abc->kc", _get_harmonic_basis(), rotated).astype(np.float32)


@cache
def _get_harmonic_basis() -> Matrix:
    """Return the real harmonics of bands 0 to 2, as quadratic forms of (x, y, z, 1)."""
    x, y, z, one = np.eye(4)
    outer = np.outer
    forms = [
        outer(one, one),
        *(np.sqrt(3) * outer(axis, one) for axis in (y, z, x)),
        np.sqrt(15) * outer(x, y),
        np.sqrt(15) * outer(y, z),
        np.sqrt(5) / 2 * (3 * outer(z, z) - outer(one, one)),
        np.sqrt(15) * outer(x, z),
        np.sqrt(15) / 2 * (outer(x, x) - outer(y, y)),
    ]
    return np.array(forms) / np.sqrt(4 * np.pi)


def warp_to_frame(layer: FloatArray, spec: TupleSpec) -> FloatArray:
    """Resample a layer that covers the render, at any resolution."""
    x_scale, y_scale = np.divide(spec.render_camera.size_px, layer.shape[1::-1])
    # OpenCV has pixel centers at integer coordinates.
    to_render = np.array([[x_scale, 0, x_scale / 2], [0, y_scale, y_scale / 2], [0, 0, 1]])
    from_frame = np.array([[1, 0, -0.5], [0, 1, -0.5], [0, 0, 1]])
    homography = from_frame @ spec.placement.homography @ to_render
    size = spec.placement.camera.size_px
    return np.asarray(cv2.warpPerspective(layer, homography, size), np.float32)
