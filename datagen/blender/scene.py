"""A shard's scene, mirrored into Blender: figure, floor, camera and environment map."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import bpy
import numpy as np

from datagen.blender.devices import select_device
from datagen.blender.figures.loading import load_figure
from datagen.blender.materials import FigureMaterial
from datagen.blender.meshes import add_object, get_rotated_vertices, reset_scene
from datagen.blender.nodes import Socket, add_node, set_surface_shader
from datagen.blender.output import enable_multilayer_output, render_multilayer
from datagen.dataset.errors import CorruptPanoramaError
from datagen.dataset.shard_spec import ShardSpec
from datagen.geometry.camera import RenderCamera
from datagen.transport.scene import FILTER_WIDTH_PX, MAX_BOUNCES, MAX_TRANSPARENT_LAYERS
from shadeforge_core.imaging.color import FloatArray
from shadeforge_core.workers.config import WorkerConfig

FLOOR_SIDE_M = 1000.0
MIN_FLOOR_ALBEDO = 1e-5  # A shadow catcher with albedo 0 records no shadow.
SENSOR_WIDTH_MM = 36.0

# Every setting that affects the pixels is explicit, because several defaults bias them.
CYCLES_SETTINGS = {
    "use_adaptive_sampling": False,
    "use_denoising": False,
    "sample_clamp_direct": 0.0,
    "sample_clamp_indirect": 0.0,
    "max_bounces": 12,
    "diffuse_bounces": MAX_BOUNCES,
    "glossy_bounces": 4,
    "transmission_bounces": 12,
    "volume_bounces": 0,
    "transparent_max_bounces": MAX_TRANSPARENT_LAYERS,
    "use_fast_gi": False,
    "use_light_tree": False,  # The world is the only light.
    "light_sampling_threshold": 0.0,
    "pixel_filter_type": "BLACKMAN_HARRIS",
    "filter_width": FILTER_WIDTH_PX,
    "film_exposure": 1.0,
    "sampling_pattern": "TABULATED_SOBOL",
    "use_auto_tile": False,
}


class BlenderScene:
    """Replaces Blender's current scene by that of `spec`. It is unlit until `set_lighting`."""

    def __init__(self, spec: ShardSpec, prepared_path: Path, worker_config: WorkerConfig) -> None:
        self.scene = scene = reset_scene()
        _configure_cycles(scene, spec)
        select_device(scene, worker_config)
        self.view_layer = scene.view_layers[0]
        self.view_layer.use_pass_diffuse_color = True

        color_seed = spec.pose_seed if spec.settings.recolour else None
        self.figure = load_figure(
            prepared_path,
            spec.model,
            pose_seed=spec.pose_seed,
            color_seed=color_seed,
            motion_path=spec.motion_path,
        )
        self.figure.rotation_euler = (0, 0, math.radians(spec.model_yaw_deg))
        self.figure.shadow_terminator_geometry_offset = 0.0
        self.vertices_m = get_rotated_vertices(self.figure).astype(np.float32)
        self.materials = [FigureMaterial(material) for material in self.figure.data.materials]
        if spec.settings.materials == "matte":
            for material in self.materials:
                material.use_diffuse_shader()

        self.render_camera = spec.fit_camera(self.vertices_m)
        self.camera = scene.camera = add_object(bpy.data.cameras.new("camera"), "camera")
        self.set_camera(self.render_camera)
        self.floor, self._floor_color = _add_floor()
        self.pivot = add_object(None, "pivot")
        """The parent of the objects that rotate relative to the environment map."""
        self._panorama_path: Path | None = None
        scene.world = bpy.data.worlds.new("panorama")
        scene.world.node_tree.nodes["Background"].inputs["Strength"].default_value = 0

    def set_camera(self, render_camera: RenderCamera) -> None:
        """Apply the resolution, intrinsics and position of `render_camera` to `self.camera`."""
        render, camera_data = self.scene.render, self.camera.data
        width, height = render_camera.width_px, render_camera.height_px
        render.resolution_x, render.resolution_y, render.resolution_percentage = width, height, 100
        camera_data.sensor_fit, camera_data.sensor_width = "HORIZONTAL", SENSOR_WIDTH_MM
        camera_data.lens = render_camera.focal_px / width * SENSOR_WIDTH_MM
        camera_data.shift_x = (width / 2 - render_camera.axis_px[0]) / width
        camera_data.shift_y = (render_camera.axis_px[1] - height / 2) / width
        camera_data.clip_start, camera_data.clip_end = render_camera.distance_m / 10, FLOOR_SIDE_M
        self.camera.location = render_camera.position_m
        self.camera.rotation_euler = (math.pi / 2, 0, 0)

    def set_lighting(self, panorama_path: Path, yaw_deg: float, floor_albedo: FloatArray) -> None:
        """Light the scene by a panorama whose azimuth `yaw_deg` is behind the figure."""
        if panorama_path != self._panorama_path:
            self._load_environment_map(panorama_path)
            self._floor_color.default_value = (*np.maximum(floor_albedo, MIN_FLOOR_ALBEDO), 1)
        # Rotating the world would make Cycles rebuild its importance map, so the objects rotate.
        self.figure.parent = self.camera.parent = self.pivot
        # Blender's world has azimuth 0 at +X, which is 90 degrees clockwise from our +Y.
        self.pivot.rotation_euler = (0, 0, math.radians(-90 - yaw_deg))

    @contextmanager
    def override_samples(self, sample_count: int) -> Iterator[None]:
        cycles = self.scene.cycles
        previous_count, cycles.samples = cycles.samples, sample_count
        try:
            yield
        finally:
            cycles.samples = previous_count

    def render_passes(self) -> dict[str, FloatArray]:
        """Render and return the enabled passes by Blender's names, each (h, w, channels)."""
        self.scene.update_tag()  # With persistent data, Cycles would ignore changed settings.
        return render_multilayer()

    def _load_environment_map(self, panorama_path: Path) -> None:
        world = self.scene.world
        nodes = world.node_tree.nodes
        if "panorama" not in nodes:
            _add_environment_nodes(world.node_tree)
        elif previous_image := nodes["panorama"].image:
            bpy.data.images.remove(previous_image)
        image = nodes["panorama"].image = bpy.data.images.load(str(panorama_path))
        if image.size[0] == 0:  # Cycles would render it as magenta.
            raise CorruptPanoramaError(f"{panorama_path} is corrupt: Blender cannot decode it.")
        image.colorspace_settings.name = "Linear Rec.709"
        world.cycles.sampling_method = "MANUAL"
        world.cycles.sample_map_resolution = image.size[0]
        self._panorama_path = panorama_path


def _configure_cycles(scene: bpy.types.Scene, spec: ShardSpec) -> None:
    scene.render.engine = "CYCLES"
    for name, value in CYCLES_SETTINGS.items():
        setattr(scene.cycles, name, value)
    scene.cycles.samples = spec.settings.samples
    # A reference render with more samples must not correlate with the render that it checks.
    scene.cycles.seed = spec.pose_seed ^ spec.settings.samples
    scene.render.film_transparent = scene.render.use_persistent_data = True
    scene.render.use_compositing = scene.render.use_sequencer = False
    enable_multilayer_output(scene)


def _add_floor() -> tuple[bpy.types.Object, Socket]:
    """Add a diffuse floor that camera rays do not hit. Return it and its color input."""
    half_side_m = FLOOR_SIDE_M / 2
    signs = (-1, -1), (1, -1), (1, 1), (-1, 1)
    mesh = bpy.data.meshes.new("floor")
    mesh.from_pydata([(x * half_side_m, y * half_side_m, 0) for x, y in signs], [], [(0, 1, 2, 3)])
    material = bpy.data.materials.new("floor")
    shader = add_node(material.node_tree, "BsdfDiffuse")
    set_surface_shader(material.node_tree, shader)
    mesh.materials.append(material)
    floor = add_object(mesh, "floor")
    floor.visible_camera = False
    return floor, shader.node.inputs["Color"]


def _add_environment_nodes(tree: bpy.types.NodeTree) -> None:
    """Connect an environment texture node, named "panorama", to the world's background."""
    background_inputs = tree.nodes["Background"].inputs
    # Nearest-neighbor lookup matches the importance map exactly. Interpolation spreads a sun into
    # cells with a low sampling probability, which lowers the PSNR by up to 18 dB.
    color = add_node(tree, "TexEnvironment", name="panorama", interpolation="Closest")
    tree.links.new(color, background_inputs["Color"])
    # The floor occludes the lower hemisphere. A strength of 0 there avoids wasted light samples.
    direction_z = add_node(tree, "SeparateXYZ", add_node(tree, "TexCoord")).node.outputs["Z"]
    is_above_horizon = add_node(tree, "Math", direction_z, 0.0, operation="GREATER_THAN")
    tree.links.new(is_above_horizon, background_inputs["Strength"])
