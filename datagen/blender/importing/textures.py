"""Locating, validating, packing and sampling a model's textures."""

import io
import re
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path

import bpy
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from datagen.blender.meshes import (
    get_face_areas,
    get_material_indices,
    get_triangles,
    read_property,
)
from datagen.blender.nodes import (
    Socket,
    get_principled_node,
    iterate_nodes,
    list_upstream_images,
    list_upstream_nodes,
    remove_links,
)
from datagen.ingest.config import MAX_TEXTURE_PX
from datagen.ingest.texture_search import find_referenced_file, get_base_name
from shadeforge_core.errors import InvalidFileError
from shadeforge_core.imaging.color import DISPLAY_GAMMA

MAX_PACKED_SIDE_PX = 2048
# glTF's alpha cutoff consists of these Math operations, and maps an alpha of 1 to 1.
ALPHA_CUTOFF_OPERATIONS = ("LESS_THAN", "SUBTRACT", "ROUND")
PLACEHOLDER_COLOR = (0.5, 0.5, 0.5, 0.5)  # An opaque alpha map would be unlinked unreported.
OPAQUE_BIT_DEPTHS = (8, 24, 96)  # gray, RGB and float RGB
MIN_OPAQUE_ALPHA = 0.9
MIN_OPAQUE_AREA_FRACTION = 0.15
MIN_TILE_FACE_FRACTION = 0.005  # Fewer faces than this may overlap a tile that does not exist.
UDIM_TOKEN = "<UDIM>"
UDIM_PATTERN = re.compile(r"(?i)<udim>|(?<=[._])1\d{3}(?=\.\w+$)")
Image.MAX_IMAGE_PIXELS = None  # MAX_TEXTURE_PX is the limit in this process.


class _TextureError(Enum):
    """Values are a description, and a hint in which {0} is "it" or "them"."""

    MISSING = "missing", "Put {0} in the model's directory, or in its textures subdirectory."
    TOO_LARGE = f"over {MAX_TEXTURE_PX:,} px a side", "Scale {0} down."
    CORRUPT = "damaged or unreadable", "Download {0} again, or convert {0} to PNG."


@dataclass
class LoadedTextures:
    paths: dict[bpy.types.Image, list[Path]] = field(default_factory=dict)
    """The files of each usable image. An embedded image has none."""
    errors: dict[bpy.types.Image, _TextureError] = field(default_factory=dict)


def load_textures(meshes: list[bpy.types.Mesh], source_path: Path) -> LoadedTextures:
    """Locate and validate the images of `meshes`. An unusable one becomes a gray placeholder."""
    textures = LoadedTextures()
    for image, uv_centers in _collect_uv_centers(meshes).items():
        is_embedded = image.packed_files or image.source == "GENERATED"
        paths = [] if is_embedded else _relink_image(image, source_path, uv_centers)
        if paths is None:
            textures.errors[image] = _TextureError.MISSING
        elif _read_max_side_px(image, paths) > MAX_TEXTURE_PX:
            textures.errors[image] = _TextureError.TOO_LARGE
        elif not image.size[0] or any(map(_is_truncated_jpeg, paths)):
            textures.errors[image] = _TextureError.CORRUPT
        else:
            textures.paths[image] = paths
    for image in textures.errors:
        image.name = get_base_name(image.filepath) or image.name  # Generated images have no path.
        image.generated_width = image.generated_height = 1
        image.source, image.generated_type = "GENERATED", "BLANK"
        image.generated_color = PLACEHOLDER_COLOR
    return textures


def resolve_alpha(meshes: list[bpy.types.Mesh], suffix: str, warnings: list[str]) -> None:
    """Decide which texture channels are opacity, for a model file with the given `suffix`."""
    materials = list(dict.fromkeys(material for mesh in meshes for material in mesh.materials))
    nodes = [node for material in materials for node in iterate_nodes(material.node_tree)]
    for node in nodes:
        if node.type == "BSDF_PRINCIPLED":
            if suffix in (".obj", ".fbx"):
                _select_alpha_channel(node)
            if _is_opaque(node.inputs["Alpha"]):
                _make_opaque(node)
    if suffix == ".fbx":
        _unlink_spare_alpha(meshes, warnings)
    for node in nodes:
        # Cycles multiplies the color by an alpha channel that no shader reads.
        is_alpha_unused = node.type == "TEX_IMAGE" and [
            output.is_linked for output in node.outputs
        ] == [True, False]
        is_straight = is_alpha_unused and node.image and node.image.alpha_mode == "STRAIGHT"
        if is_straight and _has_transparent_pixels(node.image):
            node.image.alpha_mode = "CHANNEL_PACKED"


def has_transparency(material: bpy.types.Material) -> bool:
    return any(
        node.type == "BSDF_TRANSPARENT"
        or (
            node.type == "BSDF_PRINCIPLED"
            and (node.inputs["Alpha"].is_linked or node.inputs["Alpha"].default_value < 1)
        )
        for node in iterate_nodes(material.node_tree)
    )


def pack_textures(
    materials: list[bpy.types.Material], textures: LoadedTextures, warnings: list[str]
) -> list[Path]:
    """Embed the textures of the simplified `materials`, and return the paths that they came from.

    An unusable color or alpha texture is an error. Any other is unlinked with a warning.
    """
    nodes = [get_principled_node(material) for material in materials]
    sockets = [socket for node in nodes for socket in node.inputs]
    images = list_upstream_images(*sockets)
    errors = {image: textures.errors[image] for image in images if image in textures.errors}
    required_sockets = [node.inputs[name] for node in nodes for name in ("Base Color", "Alpha")]
    _report_texture_errors(errors, list_upstream_images(*required_sockets), warnings)
    for socket in sockets:
        if any(image in errors for image in list_upstream_images(socket)):
            remove_links(socket)
    for node in nodes:
        if _is_opaque(node.inputs["Alpha"]):
            _make_opaque(node)
    usable_images = [image for image in images if image in textures.paths]
    for image in usable_images:
        _pack_image(image)
    return [path for image in usable_images for path in textures.paths[image]]


def compute_face_colors(mesh: bpy.types.Mesh) -> NDArray[np.float64]:
    """Return linear colors (f, 3) from the nearest texture or attribute behind each base color."""
    colors, material_indices = np.zeros((len(mesh.polygons), 3)), get_material_indices(mesh)
    for index, material in enumerate(mesh.materials):
        base_color = get_principled_node(material).inputs["Base Color"]
        face_mask = material_indices == index
        colors[face_mask] = base_color.default_value[:3]
        for node in list_upstream_nodes(base_color):
            if node.type == "TEX_IMAGE" and node.image and mesh.uv_layers:
                texels = _sample_image(node.image, _compute_uv_centers(mesh)[face_mask])
                colors[face_mask] = texels[:, :3] ** (1 if node.image.is_float else DISPLAY_GAMMA)
                break
            # The glTF importer reads a color attribute with the generic Attribute node.
            name = getattr(node, "layer_name", None) or getattr(node, "attribute_name", "")
            if attribute := mesh.color_attributes.get(name):
                values = read_property(attribute.data, "color", 4)[:, :3]
                corners = values[get_triangles(mesh)] if attribute.domain == "POINT" else values
                colors[face_mask] = corners.reshape(-1, 3, 3)[face_mask].mean(1)
                break
    return colors


def get_absolute_path(data_block: bpy.types.Image | bpy.types.Library) -> Path:
    return Path(bpy.path.abspath(data_block.filepath, library=data_block.library))


def read_pixels(image: bpy.types.Image) -> NDArray[np.float32]:
    """Return (h, w, channels) in the file's encoding, with the bottom row first."""
    pixels = np.empty((image.size[1], image.size[0], image.channels), np.float32)
    image.pixels.foreach_get(pixels.ravel())
    return pixels


def _compute_uv_centers(mesh: bpy.types.Mesh) -> NDArray[np.float32]:
    """Return the mean texture coordinates (f, 2) of each face, or zeros if there are none."""
    uv_layer = next((layer for layer in mesh.uv_layers if layer.active_render), None)
    if uv_layer is None:
        return np.zeros((len(mesh.polygons), 2), np.float32)
    loop_starts = read_property(mesh.polygons, "loop_start", 1, np.int32)[:, 0]
    uv_sums = np.add.reduceat(read_property(uv_layer.uv, "vector", 2), loop_starts)
    corner_counts = np.diff(loop_starts, append=len(mesh.loops))
    return np.asarray(np.nan_to_num(uv_sums / corner_counts[:, None]), np.float32)


def _collect_uv_centers(meshes: list[bpy.types.Mesh]) -> dict[bpy.types.Image, list[NDArray]]:
    """Return each image that the surfaces depend on, with the UV centers of its faces."""
    centers_by_image: dict[bpy.types.Image, list[NDArray]] = {}
    for mesh in meshes:
        uv_centers, material_indices = _compute_uv_centers(mesh), get_material_indices(mesh)
        for index, material in enumerate(mesh.materials):
            output = material.node_tree.get_output_node("CYCLES")
            for image in list_upstream_images(*output.inputs) if output else ():
                centers_by_image.setdefault(image, []).append(uv_centers[material_indices == index])
    return centers_by_image


def _sample_image(image: bpy.types.Image, uv: NDArray[np.float32]) -> NDArray[np.float32]:
    x, y = (uv % 1 * (np.array(image.size) - 1)).round().astype(int).T
    return read_pixels(image)[y, x]


def _report_texture_errors(
    errors: dict[bpy.types.Image, _TextureError],
    required_images: list[bpy.types.Image],
    warnings: list[str],
) -> None:
    """Raise for an error in `required_images`, and append a warning for each other error type."""
    for error_type in _TextureError:
        images = [image for image, error in errors.items() if error is error_type]
        if not images:
            continue
        example = min(images, key=lambda image: image not in required_images)
        name = example.name
        state, hint = error_type.value
        if len(images) == 1:
            description, pronoun = f"a texture that is {state} ({name})", "it"
        else:
            description, pronoun = (
                f"{len(images)} textures that are {state} (first: {name})",
                "them",
            )
        if example in required_images:
            raise InvalidFileError(f"the model needs {description}. {hint.format(pronoun)}")
        warnings.append(f"the model renders without {description}. Its base color is unaffected.")


def _relink_image(
    image: bpy.types.Image, source_path: Path, uv_centers: list[NDArray]
) -> list[Path] | None:
    """Reload `image` from its files near `source_path`. Return them, or None if one is missing."""
    stored_path = str(get_absolute_path(image))
    tile_template = UDIM_PATTERN.sub(UDIM_TOKEN, stored_path)
    is_declared_tiled = UDIM_TOKEN.lower() in stored_path.lower()
    if image.source == "TILED":
        tiles = [tile.number for tile in image.tiles]
    else:  # OBJ and FBX files name a pattern or the first tile, and the UVs select the tiles.
        tiles = _find_used_tiles(np.vstack(uv_centers)) if UDIM_TOKEN in tile_template else []
    paths = [
        path
        for tile in tiles
        if (path := find_referenced_file(source_path, tile_template.replace(UDIM_TOKEN, str(tile))))
    ]
    if len(paths) == len(tiles) > (0 if is_declared_tiled else 1):
        image.source = "TILED"
        name = paths[0].name.replace(str(tiles[0]), UDIM_TOKEN)
        image.filepath = str(paths[0].with_name(name))
        image.reload()
        for tile in [tile for tile in image.tiles if tile.number not in tiles]:
            image.tiles.remove(tile)
        return paths
    if path := find_referenced_file(source_path, stored_path):
        image.filepath = str(path)
        image.reload()
        return [path]
    return None


def _find_used_tiles(uv_centers: NDArray[np.float32]) -> list[int]:
    columns, rows = np.floor(uv_centers).clip(0, (9, 99)).astype(int).T
    tiles, face_counts = np.unique(1001 + columns + 10 * rows, return_counts=True)
    return [int(tile) for tile in tiles[face_counts > MIN_TILE_FACE_FRACTION * len(uv_centers)]]


def _read_max_side_px(image: bpy.types.Image, paths: list[Path]) -> int:
    """Read the size from the file headers, because `image.size` decodes the pixels."""
    is_generated = image.source == "GENERATED"
    sides_px = [image.generated_width, image.generated_height] if is_generated else []
    packed_streams = [io.BytesIO(entry.packed_file.data) for entry in image.packed_files]
    for source in packed_streams or paths:
        with suppress(OSError, ValueError), Image.open(source) as header:
            sides_px += header.size
    return max(sides_px, default=0)


def _is_truncated_jpeg(path: Path) -> bool:
    """Blender loads a truncated JPEG without an error, and fills the missing rows with gray."""
    if path.suffix.lower() not in (".jpg", ".jpeg"):
        return False
    try:
        with Image.open(path) as image:
            image.draft("L", (1, 1))
            image.load()
    except OSError:
        return True
    return False


def _pack_image(image: bpy.types.Image) -> None:
    scale = MAX_PACKED_SIDE_PX / max(image.size)
    if scale < 1 and image.source == "FILE":
        image.scale(*(max(1, round(side_px * scale)) for side_px in image.size))
        is_linearized = image.is_float and not image.colorspace_settings.is_data
        image.pack()
        if is_linearized:  # It is packed as linear EXR, but keeps the color space of its file.
            image.colorspace_settings.name = "Linear Rec.709"
    elif not image.packed_files and image.source != "GENERATED":
        image.pack()


def _select_alpha_channel(principled: bpy.types.Node) -> None:
    """Choose the opacity map's channel by its content, because FBX and OBJ do not specify it."""
    alpha = principled.inputs["Alpha"]
    if alpha.links and _is_single_image_node(node := alpha.links[0].from_node):
        is_color_map = node.image in list_upstream_images(principled.inputs["Base Color"])
        channel = "Alpha" if is_color_map or _has_transparent_pixels(node.image) else "Color"
        principled.id_data.links.new(node.outputs[channel], alpha)


def _unlink_spare_alpha(meshes: list[bpy.types.Mesh], warnings: list[str]) -> None:
    """Ignore the alpha of the color textures if it would leave almost nothing opaque.

    Blender's FBX importer takes every such channel for opacity, but games also store gloss in it.
    """
    areas: dict[bpy.types.Node, NDArray[np.float64]] = {}  # opaque and total, for each BSDF
    opaque_area = 0.0
    for mesh in meshes:
        face_areas, material_indices = get_face_areas(mesh), get_material_indices(mesh)
        for index, material in enumerate(mesh.materials):
            principled, face_mask = get_principled_node(material), material_indices == index
            images = list_upstream_images(principled.inputs["Alpha"])
            if not images or images != list_upstream_images(principled.inputs["Base Color"]):
                opaque_area += float(face_areas[face_mask].sum())
                continue
            alphas = _sample_image(images[0], _compute_uv_centers(mesh)[face_mask])[:, -1]
            area = (
                np.array([alphas > MIN_OPAQUE_ALPHA, np.ones_like(alphas)]) @ face_areas[face_mask]
            )
            areas[principled] = areas.get(principled, 0) + area
    spare_areas = {
        node: total
        for node, (opaque, total) in areas.items()
        if opaque < MIN_OPAQUE_AREA_FRACTION * total
    }
    total_area = opaque_area + sum(total for _, total in areas.values())
    if sum(spare_areas.values()) > total_area / 2:
        for node in spare_areas:
            _make_opaque(node)
        warnings.append(
            "the alpha of the color texture would make the model translucent, and is ignored. "
            "If it is opacity, export the model as .glb."
        )


def _make_opaque(principled: bpy.types.Node) -> None:
    remove_links(principled.inputs["Alpha"])
    principled.inputs["Alpha"].default_value = 1


def _is_opaque(alpha: Socket) -> bool:
    """Detect a link to an alpha channel that is 1 everywhere, which would only slow rendering."""
    while alpha.links:
        node, output = alpha.links[0].from_node, alpha.links[0].from_socket
        if _is_single_image_node(node):
            return output.name == "Alpha" and not _has_transparent_pixels(node.image)
        if node.type != "MATH" or node.operation not in ALPHA_CUTOFF_OPERATIONS:
            break
        alpha = node.inputs[0 if node.inputs[0].links else 1]
    return False


def _is_single_image_node(node: bpy.types.Node) -> bool:
    return node.type == "TEX_IMAGE" and node.image is not None and node.image.source != "TILED"


def _has_transparent_pixels(image: bpy.types.Image) -> bool:
    has_alpha_channel = image.source == "GENERATED" or image.depth not in OPAQUE_BIT_DEPTHS
    return has_alpha_channel and bool(read_pixels(image)[..., 3:].min(initial=1) < 0.99)
