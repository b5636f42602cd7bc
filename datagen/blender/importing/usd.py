"""Importing USD files. Blender's importer converts only UsdPreviewSurface materials."""

from pathlib import Path
from typing import Any

import bpy

from datagen.blender.materials import DEFAULT_COLOR, DEFAULT_ROUGHNESS
from datagen.blender.nodes import add_node, set_surface_shader
from shadeforge_core.errors import MissingFileError

# By priority, for Standard Surface, OpenPBR, glTF PBR, Preview Surface, OmniPBR (MDL) and unlit.
COLOR_INPUT_NAMES = (
    *("base_color", "diffuseColor", "diffuse_texture"),
    *("diffuse_color_constant", "emission_color"),
)
OPACITY_INPUT_NAMES = ("opacity", "geometry_opacity", "alpha")
RENDER_CONTEXT_NAMES = {"mtlx": "MaterialX", "mdl": "MDL"}


class _UnsupportedShaderError(Exception):
    """The argument names the shader node that cannot be converted."""


def import_usd(path: Path, warnings: list[str]) -> list[Path]:
    """Import `path`, and return the other layers that it composes."""
    bpy.utils.expose_bundled_modules()
    from pxr import UsdUtils

    hook = _create_material_hook(warnings)
    bpy.utils.register_class(hook)
    try:
        bpy.ops.wm.usd_import(filepath=str(path), import_lights=False, import_volumes=False)
    finally:
        bpy.utils.unregister_class(hook)
    layers, _, unresolved_names = UsdUtils.ComputeAllDependencies(str(path))
    for name in unresolved_names:
        if Path(name).suffix.lower().startswith((".usd", ".mtlx")):
            raise MissingFileError(f"the model refers to {name}, which is missing. Restore it.")
    layer_paths = [Path(layer.realPath) for layer in layers]
    return [other for other in layer_paths if other.is_file() and not other.samefile(path)]


def _create_material_hook(warnings: list[str]) -> type:
    """Return a hook class that converts the materials without a UsdPreviewSurface."""

    class MaterialHook(bpy.types.USDHook):
        bl_idname, bl_label = "shadeforge_materials", "MaterialX and MDL materials"

        @staticmethod
        def material_import_poll(_context: Any, usd_material: Any) -> bool:
            shader = usd_material.ComputeSurfaceSource()[0]
            return not shader or shader.GetShaderId() != "UsdPreviewSurface"

        @staticmethod
        def on_material_import(context: Any, material: Any, usd_material: Any) -> bool:
            converter = _MaterialConverter(context, material.node_tree)
            try:
                converter.convert_material(usd_material)
            except _UnsupportedShaderError as error:
                converter.set_inputs({"Base Color": DEFAULT_COLOR})
                warnings.append(
                    f"the material {usd_material.GetPath()} renders gray, because {error} is not "
                    "supported. Export it with a UsdPreviewSurface, or as .glb."
                )
            return True

    return MaterialHook


class _MaterialConverter:
    """Converts the color and opacity of a shader: constants, images, primvars and products."""

    def __init__(self, import_context: Any, tree: bpy.types.NodeTree) -> None:
        self._import_context = import_context
        self._tree = tree
        self._language = ""

    def convert_material(self, usd_material: Any) -> None:
        for render_context, language in RENDER_CONTEXT_NAMES.items():
            if shader := usd_material.ComputeSurfaceSource(render_context)[0]:
                self._language = language
                break
        else:
            raise _UnsupportedShaderError("a shader other than MaterialX, MDL or Preview Surface")
        color = self._convert_input(shader, *COLOR_INPUT_NAMES)
        if color is None:
            raise _UnsupportedShaderError(f"a {self._language} shader without a base color")
        if (weight := self._convert_input(shader, "base", "base_weight")) not in (None, 1.0):
            color = self._multiply(color, weight)
        inputs = {"Base Color": color}
        if (opacity := self._convert_input(shader, *OPACITY_INPUT_NAMES)) is not None:
            inputs["Alpha"] = opacity[0] if isinstance(opacity, tuple) else opacity
        self.set_inputs(inputs)

    def set_inputs(self, inputs: dict[str, Any]) -> None:
        """Make a Principled BSDF with `inputs` the material's surface."""
        inputs = inputs | {"Roughness": DEFAULT_ROUGHNESS}
        set_surface_shader(self._tree, add_node(self._tree, "BsdfPrincipled", named_inputs=inputs))

    def _convert_input(self, shader: Any, *names: str) -> Any:
        """Return a socket, float or RGBA tuple for the first of `names` that is set, or None."""
        from pxr import Sdf, UsdShade

        for shader_input in filter(None, map(shader.GetInput, names)):
            for attribute in shader_input.GetValueProducingAttributes():
                if UsdShade.Output.IsOutput(attribute):
                    source_shader = UsdShade.Shader(attribute.GetPrim())
                    return self._convert_node(source_shader, attribute.GetBaseName())
                value = attribute.Get()
                if isinstance(value, Sdf.AssetPath):
                    if value.path:
                        return self._add_texture(value.resolvedPath or value.path)
                elif isinstance(value, int | float):
                    return float(value)
                elif value is not None:
                    return (*tuple(value)[:3], 1.0)
        return None

    def _convert_node(self, shader: Any, output_name: str) -> Any:
        node_id = shader.GetShaderId() or shader.GetPrim().GetName()
        value = None
        match node_id.removeprefix("ND_").removeprefix("gltf_").split("_")[0]:
            case "image" | "tiledimage" | "colorimage" | "UsdUVTexture":
                if not _has_uv_transform(shader):
                    value = self._convert_input(shader, "file")
                if value and output_name in ("a", "outa"):
                    value = value.node.outputs["Alpha"]
                elif value and node_id.endswith("_float"):
                    value.node.image.colorspace_settings.is_data = True
            case "constant" | "convert" | "dot":
                value = self._convert_input(shader, "value", "in")
            case "multiply":
                first, second = (self._convert_input(shader, name) for name in ("in1", "in2"))
                value = self._multiply(first or 0.0, 1.0 if second is None else second)
            case "geomcolor":
                value = add_node(self._tree, "VertexColor")
            case "geompropvalue" if name_input := shader.GetInput("geomprop"):
                value = add_node(self._tree, "Attribute", attribute_name=name_input.Get() or "")
        if value is None:
            raise _UnsupportedShaderError(f"the {self._language} node {node_id}")
        return value

    def _multiply(self, *operands: Any) -> Any:
        colors = [(value,) * 4 if isinstance(value, float) else value for value in operands]
        return add_node(self._tree, "MixRGB", 1.0, *colors, blend_type="MULTIPLY")

    def _add_texture(self, asset_path: str) -> Any:
        """A texture inside a .usdz file is extracted to a temporary file, so it is packed."""
        file_path, is_temporary = asset_path, False
        if asset_path.endswith("]"):
            file_path, is_temporary = self._import_context.import_texture(asset_path)
        color = add_node(self._tree, "TexImage")
        image = color.node.image = bpy.data.images.new("texture", 1, 1)
        image.source, image.filepath = "FILE", file_path
        if is_temporary:
            image.pack()
        return color


def _has_uv_transform(image_shader: Any) -> bool:
    """Return whether an image is sampled at other coordinates than the mesh's own."""
    from pxr import UsdShade

    for name, identity in (("uvtiling", 1), ("uvoffset", 0)):
        value = shader_input.Get() if (shader_input := image_shader.GetInput(name)) else None
        if value is not None and any(component != identity for component in value):
            return True
    for shader_input in filter(None, map(image_shader.GetInput, ("texcoord", "st"))):
        for attribute in shader_input.GetValueProducingAttributes():
            node_id = UsdShade.Shader(attribute.GetPrim()).GetShaderId() or ""
            if not node_id.startswith(("ND_texcoord", "ND_geompropvalue", "ND_UsdPrimvarReader")):
                return True
    return False
