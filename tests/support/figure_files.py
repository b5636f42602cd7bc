"""Writing one figure, with a red chest and blue legs, in unusual but valid ways."""

import base64
import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import OpenImageIO as oiio
from PIL import Image
from plyfile import PlyData, PlyElement
from scipy.spatial.transform import Rotation

from tests.support.gltf_files import FLOAT

CASES_DIRECTORY = Path(__file__).parents[1] / "datagen/ingest/model_cases"
HEAD, CHEST, LEGS = range(3)
SRGB_COLORS = np.array([(214, 160, 130), (200, 40, 40), (40, 60, 190)], np.uint8)
LINEAR_COLORS = ((SRGB_COLORS / 255 + 0.055) / 1.055) ** 2.4
TO_Y_UP = np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])


@dataclass(frozen=True)
class Figure:
    corners: np.ndarray
    """Triangles (f, 3, 3) with Z up."""
    parts: np.ndarray
    """HEAD, CHEST or LEGS for each triangle."""

    @property
    def normals(self):
        normals = np.cross(*np.diff(self.corners, axis=1).transpose(1, 0, 2))
        return normals / np.linalg.norm(normals, axis=1, keepdims=True)

    @property
    def uv(self):
        """One coordinate for each triangle, in the stripe of its part in `create_atlas`."""
        return np.column_stack([(self.parts + 0.5) / 3, np.full(len(self.parts), 0.5)])

    def rotate(self, *angles_deg):
        matrix = Rotation.from_euler("xyz", angles_deg, degrees=True).as_matrix()
        return replace(self, corners=self.corners @ matrix.T)

    def reverse_winding(self, face_mask=True):
        mask = np.reshape(face_mask, (-1, 1, 1))
        return replace(self, corners=np.where(mask, self.corners[:, ::-1], self.corners))

    def select_part(self, part):
        return Figure(self.corners[self.parts == part], self.parts[self.parts == part])

    def __add__(self, other):
        return Figure(np.vstack([self.corners, other.corners]), np.r_[self.parts, other.parts])


def load_figure():
    ply_data = PlyData.read(CASES_DIRECTORY / "ply-colours-dropped/figure.ply")
    vertices = np.column_stack([ply_data["vertex"][name] for name in "xyz"])
    parts = abs(ply_data["face"]["red"].astype(int)[:, None] - SRGB_COLORS[:, 0]).argmin(1)
    return Figure(vertices[np.vstack(ply_data["face"]["vertex_indices"])].astype(float), parts)


def create_box(lower, upper, part=HEAD):
    lower, upper = np.array(lower, float), np.array(upper, float)
    vertices = np.where(np.indices((2, 2, 2)).reshape(3, -1).T, upper, lower)
    quads = np.array(
        [(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)]
    )
    return Figure(vertices[quads[:, (0, 1, 2, 0, 2, 3)].reshape(-1, 3)], np.full(12, part))


def create_atlas(width_px=24, alpha=None):
    pixels = SRGB_COLORS[None].repeat(width_px // 3, axis=1).repeat(4, axis=0)
    return pixels if alpha is None else np.dstack([pixels, np.full(pixels.shape[:2], alpha, "u1")])


def write_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    spec = oiio.ImageSpec(*pixels.shape[1::-1], pixels.shape[2], pixels.dtype.name)
    spec.attribute("oiio:UnassociatedAlpha", 1)
    output = oiio.ImageOutput.create(str(path))
    output.open(str(path), spec)
    output.write_image(np.ascontiguousarray(pixels))
    output.close()


def write_ply(path, figure, vertex=None, face=None, comments=(), text=False, elements=()):
    """`vertex` and `face` map property names to one value, or one list, for each triangle."""
    positions = dict(zip("xyz", figure.corners.reshape(-1, 3).T.astype("f4"), strict=True))
    indices = np.arange(figure.parts.size * 3, dtype="i4").reshape(-1, 3)
    vertex = {name: values.repeat(3) for name, values in (vertex or {}).items()}
    all_elements = [
        describe_element("vertex", positions | vertex),
        describe_element("face", {"vertex_indices": indices} | (face or {})),
        *elements,
    ]
    PlyData(all_elements, text=text, comments=list(comments)).write(path)


def describe_element(name, properties):
    dtype = [(key, values.dtype, values.shape[1:]) for key, values in properties.items()]
    return PlyElement.describe(np.rec.fromarrays(list(properties.values()), dtype), name)


def name_channels(colors, names=("red", "green", "blue")):
    return dict(zip(names, colors.T, strict=True))


def write_obj(path, figure, material=None, colors=None, uv=None):
    """`material` is the text of the only material. `colors` and `uv` are for each triangle."""
    lines = []
    if material is not None:
        path.with_suffix(".mtl").write_text(f"newmtl only\n{material}\n")
        lines += [f"mtllib {path.stem}.mtl", "usemtl only"]
    columns = [figure.corners.reshape(-1, 3) @ TO_Y_UP.T]
    columns += [] if colors is None else [colors.repeat(3, axis=0)]
    lines += ["v " + " ".join(f"{value:g}" for value in row) for row in np.hstack(columns)]
    lines += [f"vt {u:g} {v:g}" for u, v in (figure.uv if uv is None else uv)]
    for index in range(len(figure.parts)):
        lines.append("f " + " ".join(f"{3 * index + corner}/{index + 1}" for corner in (1, 2, 3)))
    path.write_text("\n".join(lines))


class GltfBuilder:
    def __init__(self):
        self.document = {"asset": {"version": "2.0"}} | {
            key: [] for key in ("accessors", "bufferViews", "buffers", "materials", "meshes")
        }

    def add_mesh(self, figure, normals=None, get_material=None):
        """Add one primitive for each part, and return the mesh's index."""
        primitives = []
        for part in np.unique(figure.parts):
            mask = figure.parts == part
            attributes = {
                "POSITION": figure.corners[mask].reshape(-1, 3) @ TO_Y_UP.T,
                "TEXCOORD_0": figure.uv[mask].repeat(3, axis=0),
            }
            if normals is not None:
                attributes["NORMAL"] = normals[mask].repeat(3, axis=0) @ TO_Y_UP.T
            accessors = {name: self._add_accessor(values) for name, values in attributes.items()}
            primitives.append(
                {"attributes": accessors, "material": len(self.document["materials"])}
            )
            self.document["materials"].append((get_material or create_gltf_material)(part))
        self.document["meshes"].append({"primitives": primitives})
        return len(self.document["meshes"]) - 1

    def write(self, path, nodes=({"mesh": 0},), root_indices=(0,), **fields):
        scene = {"nodes": nodes, "scenes": [{"nodes": root_indices}], "scene": 0}
        path.write_text(json.dumps(self.document | scene | fields))

    def _add_accessor(self, values):
        data, index = values.astype("<f4").tobytes(), len(self.document["accessors"])
        uri = f"data:application/octet-stream;base64,{base64.b64encode(data).decode()}"
        self.document["buffers"].append({"uri": uri, "byteLength": len(data)})
        self.document["bufferViews"].append({"buffer": index, "byteLength": len(data)})
        accessor = {"bufferView": index, "componentType": FLOAT, "count": len(values)}
        self.document["accessors"].append(accessor | {"type": f"VEC{values.shape[1]}"})
        return index


def create_gltf_material(part):
    return {"pbrMetallicRoughness": {"baseColorFactor": [*LINEAR_COLORS[part], 1]}}


def write_gltf(path, figure, normals=None, get_material=None, **fields):
    builder = GltfBuilder()
    builder.add_mesh(figure, normals, get_material)
    builder.write(path, **fields)


def write_usd(path, figure, get_shaders, render_context="mtlx"):
    """`get_shaders(part, material_path)` returns the text of a shader "Surface" and its inputs."""
    lines = ['#usda 1.0\n(upAxis = "Z"\nmetersPerUnit = 1)']
    for part in np.unique(figure.parts):
        subset, material_path = figure.select_part(part), f"/Material{part}"
        face_count = len(subset.parts)
        lines.append(f"""
def Material "Material{part}" {{
  token outputs:{render_context}:surface.connect = <{material_path}/Surface.outputs:out>
  {get_shaders(part, material_path)}
}}
def Mesh "Part{part}" (prepend apiSchemas = ["MaterialBindingAPI"]) {{
  point3f[] points = {list(map(tuple, subset.corners.reshape(-1, 3).tolist()))}
  int[] faceVertexCounts = {[3] * face_count}
  int[] faceVertexIndices = {list(range(3 * face_count))}
  texCoord2f[] primvars:st = {list(map(tuple, subset.uv.repeat(3, axis=0).tolist()))} (
    interpolation = "faceVarying")
  rel material:binding = <{material_path}>
}}""")
    path.write_text("\n".join(lines))


def format_usd_shader(name, node_id, inputs, output_type="token"):
    return f"""def Shader "{name}" {{
    uniform token info:id = "{node_id}"
    {inputs}
    {output_type} outputs:out
  }}\n"""


def write_ply_variants(directory, figure):
    colors, uv = SRGB_COLORS[figure.parts], figure.uv.astype("f4")
    write_ply(directory / "float_face_colors.ply", figure, face=name_channels(colors / 255))
    write_ply(directory / "ushort_colors.ply", figure, name_channels(colors.astype("u2") * 257))
    write_ply(directory / "float_255_colors.ply", figure, name_channels(colors.astype("f4"), "rgb"))
    names = ("diffuse_red", "diffuse_green", "diffuse_blue")
    write_ply(
        directory / "material_element.ply",
        figure,
        face={"material_index": figure.parts.astype("i4")},
        elements=[describe_element("material", name_channels(SRGB_COLORS, names))],
        text=True,
    )
    write_ply(
        directory / "uv.ply", figure, name_channels(uv, "uv"), None, ["TextureFile atlas.png"]
    )
    write_ply(
        directory / "three_textures.ply",
        figure,
        face={"texcoord": np.tile(uv, 3), "texnumber": figure.parts.astype("i4")},
        comments=[f"TextureFile tile.{1001 + part}.png" for part in range(3)],
    )
    write_ply(
        directory / "reversed_winding.ply",
        figure.reverse_winding(),
        name_channels(figure.normals.astype("f4"), ("nx", "ny", "nz")) | name_channels(colors),
    )
    two_sided = figure.reverse_winding() + figure
    lined_colors = np.vstack([np.full_like(colors, 200), colors])
    write_ply(directory / "lined.ply", two_sided, face=name_channels(lined_colors))


def write_obj_variants(directory, figure):
    colors = SRGB_COLORS[figure.parts] / 255
    outliers = colors.copy()
    outliers[:2] = (255, 0, 0), (-3, 1.2, np.nan)
    write_obj(directory / "color_outliers.obj", figure, colors=outliers)
    write_obj(directory / "ushort_colors.obj", figure, colors=colors * 65_535)
    write_obj(directory / "meshlab_material.obj", figure, "Kd 0.752941 0.752941 0.752941", colors)
    write_obj(directory / "empty_material.obj", figure, "", colors * 255)
    tile_uv = np.column_stack([figure.parts + 0.5, figure.uv[:, 1]])
    write_obj(directory / "first_tile.obj", figure, "map_Kd tile.1001.png", uv=tile_uv)
    write_obj(directory / "stale_tiles.obj", figure, r"map_Kd C:\old\tile.<udim>.png", uv=tile_uv)
    large_atlas = create_atlas(4200).astype("u2") * 257
    textures = {
        "large_16_bit.tif": large_atlas,
        "large_16_bit_alpha.png": create_atlas(4200, alpha=40).astype("u2") * 257,
        "zero_alpha.png": create_atlas(alpha=0),
    }
    for name, pixels in textures.items():
        write_image(directory / name, pixels)
        write_obj((directory / name).with_suffix(".obj"), figure, f"map_Kd {name}")


def write_gltf_variants(directory, figure):
    def create_textured_material(**pbr):
        return {"pbrMetallicRoughness": {"baseColorTexture": {"index": 0}, **pbr}}

    def name_textures(*names):
        return {
            "images": [{"uri": name} for name in names],
            "textures": [{"source": index} for index in range(len(names))],
        }

    write_image(directory / "black.png", 0 * create_atlas())
    write_image(directory / "gloss_in_alpha.png", create_atlas(alpha=30))
    emission = {"emissiveTexture": {"index": 1}, "emissiveFactor": [1, 1, 1]}
    black_chest = create_atlas()
    black_chest[:, 8:16] = 0
    write_image(directory / "black_chest.png", black_chest)
    write_image(directory / "only_chest.png", create_atlas() - black_chest)
    for name, material, images in (
        ("black_base_texture", emission, ("black.png", "atlas.png")),
        ("emissive_chest", emission, ("black_chest.png", "only_chest.png")),
        ("white_emission", {"emissiveFactor": [1, 1, 1]}, ("atlas.png",)),
        ("opaque_mode", {}, ("gloss_in_alpha.png",)),
    ):
        materials = [create_textured_material() | material] * 3
        fields = name_textures(*images)
        write_gltf(directory / f"{name}.gltf", figure, None, materials.__getitem__, **fields)

    half_reversed = figure.reverse_winding(np.arange(len(figure.parts)) % 2 == 0)
    write_gltf(directory / "half_reversed.gltf", half_reversed, figure.normals)
    write_gltf(directory / "inward_normals.gltf", figure, -figure.normals)

    builder = GltfBuilder()
    builder.add_mesh(figure)
    builder.add_mesh(replace(figure, corners=figure.corners * 1.5, parts=0 * figure.parts))
    builder.add_mesh(figure.reverse_winding(), -figure.normals)
    hidden = {"extensions": {"KHR_node_visibility": {"visible": False}}}
    visible = {"extensions": {"KHR_node_visibility": {"visible": True}}}
    used = {"extensionsUsed": ["KHR_node_visibility"]}
    nodes = [{"mesh": 0}, hidden | {"children": [2]}, visible | {"mesh": 1}]
    builder.write(directory / "hidden_parent.gltf", nodes, (0, 1), **used)
    nodes = [visible | {"mesh": 0}, hidden | {"mesh": 0, "scale": [2, 2, 2]}]
    required = used | {"extensionsRequired": used["extensionsUsed"]}
    builder.write(directory / "hidden_instance.gltf", nodes, (0, 1), **required)
    scenes = [{"nodes": [1]}, {"nodes": [0]}]
    builder.write(directory / "two_scenes.gltf", [{"mesh": 0}, {"mesh": 1}], scenes=scenes, scene=1)
    builder.write(directory / "back_side_object.gltf", [{"mesh": 2}, {"mesh": 0}], (0, 1))


def write_usd_variants(directory, figure):
    def format_color(part):
        return str(tuple(LINEAR_COLORS[part].tolist()))

    def get_textured_shaders(_, path):
        connection = f"color3f inputs:base_color.connect = <{path}/Image.outputs:out>"
        return format_usd_shader("Surface", "ND_open_pbr_surface_surfaceshader", connection) + (
            format_usd_shader(
                "Image", "ND_image_color3", "asset inputs:file = @atlas.png@", "color3f"
            )
        )

    def get_preview_shaders(part, path):
        connection = f"color3f inputs:diffuseColor.connect = <{path}.inputs:tint>"
        return f"color3f inputs:tint = {format_color(part)}\n" + format_usd_shader(
            "Surface", "ND_UsdPreviewSurface_surfaceshader", connection
        )

    def get_mdl_shaders(part, _):
        color = f"color3f inputs:diffuse_color_constant = {format_color(part)}"
        return format_usd_shader("Surface", "OmniPBR", color)

    write_usd(directory / "open_pbr_texture.usda", figure, get_textured_shaders)
    write_usd(directory / "interface_input.usda", figure, get_preview_shaders)
    write_usd(directory / "omni_pbr.usda", figure, get_mdl_shaders, "mdl")


def write_orientation_variants(directory, figure):
    def write_scan(name, scan):
        write_ply(directory / name, scan, name_channels(SRGB_COLORS[scan.parts]))

    write_scan("tilted_30.ply", figure.rotate(30, 0, 0))
    write_scan("tilted_head_down.ply", figure.rotate(140, 35, 70))
    write_scan(
        "square_plate.ply", (figure + create_box((-1, -1, -0.02), (1, 1, 0))).rotate(0, 90, 0)
    )
    plate = create_box((-0.4, -0.3, -0.03), (0.4, 0.3, 0))
    write_scan("tilted_plate.ply", (figure + plate).rotate(-120, 20, 0))
    head = create_box((-0.17, -0.17, 1.5), (0.17, 0.17, 1.75))
    body = Figure(*(values[figure.parts != HEAD] for values in (figure.corners, figure.parts)))
    large_head = body + create_box((-0.04, -0.04, 1.4), (0.04, 0.04, 1.5)) + head
    write_scan("large_head.ply", large_head)
    write_scan("large_head_y_up.ply", large_head.rotate(-90, 0, 0))


def write_variants(directory):
    """Write all variants that need no Blender."""
    figure = load_figure()
    write_image(directory / "atlas.png", create_atlas())
    for part, color in enumerate(SRGB_COLORS):
        Image.new("RGB", (2, 2), tuple(color)).save(directory / f"tile.{1001 + part}.png")
    write_ply_variants(directory, figure)
    write_obj_variants(directory, figure)
    write_gltf_variants(directory, figure)
    write_usd_variants(directory, figure)
    write_orientation_variants(directory, figure)
