"""The passes that Cycles renders: one path-traced image and shadow per lighting, and geometry."""

import math
from collections.abc import Iterator

import bpy
import numpy as np

from datagen.blender.meshes import add_object
from datagen.blender.scene import BlenderScene
from datagen.dataset.shard import Passes
from datagen.dataset.shard_spec import ShardSpec
from datagen.geometry.shadow_map import ShadowMap
from shadeforge_core.imaging.color import FloatArray, LinearRGB
from shadeforge_core.imaging.transforms import safe_divide

# A shadow map has 4 times as many pixels as the figure, and projecting it averages most of them.
SHADOW_SAMPLE_FRACTION = 0.25
MIN_SHADOW_SAMPLES = 16


def path_trace_lightings(scene: BlenderScene, spec: ShardSpec) -> Iterator[Passes]:
    """Render `scene` once for each of `spec.lightings`."""
    is_glossy, view_layer = spec.settings.materials == "keep", scene.view_layer
    view_layer.use_pass_diffuse_direct = view_layer.use_pass_diffuse_indirect = is_glossy
    shadow_map = spec.create_shadow_map(scene.render_camera)
    shadow_catcher = ShadowCatcher(scene, shadow_map) if shadow_map else None
    for lighting in spec.lightings:
        floor_albedo = spec.read_floor_albedo(lighting)
        scene.set_lighting(lighting.files.light_path, lighting.yaw_deg, floor_albedo)
        passes = scene.render_passes()
        image, mask = passes["Combined"][..., :3], passes["Combined"][..., 3].clip(0, 1)
        albedo = LinearRGB(passes["Diffuse Color"])
        shadow = shadow_catcher.render_shadow_map() if shadow_catcher else None
        if is_glossy:
            shading = passes["Diffuse Direct"] + passes["Diffuse Indirect"]
            yield Passes(mask, albedo, LinearRGB(shading), LinearRGB(image), shadow)
        else:
            yield Passes(mask, albedo, LinearRGB(safe_divide(image, albedo)), shadow=shadow)


class ShadowCatcher:
    """Renders Cycles' shadow catcher pass through the panoramic camera of `shadow_map`."""

    def __init__(self, scene: BlenderScene, shadow_map: ShadowMap) -> None:
        self._scene, self._shadow_map = scene, shadow_map
        camera_data = bpy.data.cameras.new("shadow camera")
        camera_data.type, camera_data.panorama_type = "PANO", "EQUIRECTANGULAR"
        camera_data.latitude_min, camera_data.latitude_max = -math.pi / 2, 0
        camera_data.clip_start = shadow_map.viewpoint_height_m / 10
        camera_data.clip_end = scene.camera.data.clip_end
        self._camera = add_object(camera_data, "shadow camera")
        self._camera.parent = scene.pivot
        self._camera.location = (0, 0, shadow_map.viewpoint_height_m)
        self._camera.rotation_euler = scene.camera.rotation_euler

    def render_shadow_map(self) -> FloatArray:
        """Render the shadow under the current lighting, then restore the figure's camera."""
        scene, shadow_map, render = self._scene, self._shadow_map, self._scene.scene.render
        scene.scene.camera = self._camera
        render.resolution_x, render.resolution_y = shadow_map.column_count, shadow_map.row_count
        sample_count = int(scene.scene.cycles.samples * SHADOW_SAMPLE_FRACTION)
        with scene.override_samples(max(MIN_SHADOW_SAMPLES, sample_count)):
            shadow = render_shadow(scene)
        scene.scene.camera = scene.camera
        scene.set_camera(scene.render_camera)
        return shadow_map.filter_near_pole(shadow)


def render_shadow(scene: BlenderScene) -> FloatArray:
    """Return the fraction of the floor's light that the figure removes, in the active camera."""
    _set_shadow_catcher(scene, enabled=True)
    remaining_fraction = scene.render_passes()["Shadow Catcher"]
    _set_shadow_catcher(scene, enabled=False)
    return 1 - remaining_fraction


def _set_shadow_catcher(scene: BlenderScene, *, enabled: bool) -> None:
    scene.floor.is_shadow_catcher = scene.floor.visible_camera = enabled
    scene.view_layer.cycles.use_pass_shadow_catcher = enabled
    scene.figure.visible_camera = not enabled


def render_geometry(scene: BlenderScene, sample_count: int) -> FloatArray:
    """Return normals and depth in meters, (h, w, 4). Call this before `scene.set_lighting`.

    If `sample_count` equals that of the mask, both cover the same pixels.
    """
    view_layer, camera = scene.view_layer, scene.render_camera
    # Blender applies the pixel filter to the mist pass, as to the mask, but not to the depth pass.
    mist = scene.scene.world.mist_settings
    max_ray_length_m = np.linalg.norm(scene.vertices_m - camera.position_m, axis=1).max()
    mist.start, mist.falloff = 0, "LINEAR"
    mist.depth = max(4 * camera.distance_m, max_ray_length_m)
    with scene.override_samples(sample_count):
        view_layer.use_pass_normal = view_layer.use_pass_mist = True
        passes = scene.render_passes()
        view_layer.use_pass_normal = view_layer.use_pass_mist = False
    mask, normals = passes["Combined"][..., 3], passes["Normal"]
    ray_length_m = safe_divide(passes["Mist"][..., 0] - (1 - mask), mask) * mist.depth
    rows, columns = np.indices(mask.shape) + 0.5
    ray_slope = np.hypot(columns - camera.axis_px[0], rows - camera.axis_px[1]) / camera.focal_px
    unit_normals = safe_divide(normals, np.linalg.norm(normals, axis=2, keepdims=True))
    return np.dstack([unit_normals, ray_length_m / np.hypot(1, ray_slope)]).astype(np.float32)
