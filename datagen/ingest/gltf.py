"""Decompressing glTF files for Blender's importer.

The bpy wheel includes libdraco and libmeshoptimizer, but not the bridge libraries through which
its importer calls them (bf_intern_draco_bridge and bf_intern_meshopt_bridge).
"""

import base64
import json
import struct
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import DracoPy
import meshopt
import numpy as np

from datagen.ingest.mesh_limits import check_import_size
from datagen.ingest.texture_search import find_referenced_file, get_base_name
from shadeforge_core.errors import InvalidFileError, LimitExceededError, MissingFileError

type JsonObject = dict[str, Any]

DRACO_EXTENSION = "KHR_draco_mesh_compression"
MESHOPT_EXTENSIONS = ("EXT_meshopt_compression", "KHR_meshopt_compression")
VISIBILITY_EXTENSION = "KHR_node_visibility"
COMPONENT_DTYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
INDEX_ACCESSOR = {"componentType": 5125, "type": "SCALAR"}
MAX_DECODED_GB = 2
GLTF_PARSE_ERRORS = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    RecursionError,
    struct.error,
)


class GltfDocument:
    """A .gltf or .glb file. A malformed file raises one of GLTF_PARSE_ERRORS."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.sidecars: list[Path] = []
        """The external buffers that `write_uncompressed` has read."""
        json_chunk, self._binary_chunk = _split_glb(path.read_bytes())
        self._json: JsonObject = json.loads(json_chunk.decode("utf-8-sig"))
        self._input_buffers: dict[int, bytes] = {}
        self._output_buffer = bytearray()
        self._check_supported()

    @property
    def license(self) -> str:
        """The license name from Sketchfab's metadata, without the URL that follows it."""
        text = _to_utf8_text(self._extras.get("license", ""))
        return text.partition(" (")[0] or "unknown"

    @property
    def credit(self) -> str:
        """The author from Sketchfab's metadata, or else the standard copyright field."""
        return _to_utf8_text(self._extras.get("author") or self._json["asset"].get("copyright", ""))

    @property
    def _extras(self) -> JsonObject:
        extras = self._json["asset"].get("extras")
        return extras if isinstance(extras, dict) else {}

    def write_uncompressed(self, directory: Path) -> Path:
        """Write a decompressed copy into `directory`, and return its path. Call it only once."""
        document = self._json
        self._remove_hidden_meshes()
        self._remove_animation()
        for view in document.setdefault("bufferViews", []):
            view.update(self._append_to_output(self._read_buffer_view(view)))
        for mesh in document.get("meshes", ()):
            for primitive in mesh["primitives"]:
                if extension := primitive.get("extensions", {}).pop(DRACO_EXTENSION, None):
                    self._decode_draco(primitive, extension)
        for image in document.get("images", ()):
            if not image.get("uri", "data:").startswith("data:"):
                reference = unquote(image["uri"]).replace("\\", "/")
                image["uri"] = quote(str(self.path.parent / reference))
        decoded_extensions = (DRACO_EXTENSION, VISIBILITY_EXTENSION, *MESHOPT_EXTENSIONS)
        for key in {"extensionsUsed", "extensionsRequired"} & document.keys():
            document[key] = [name for name in document[key] if name not in decoded_extensions]

        output_path = directory / "uncompressed.gltf"
        buffer_path = output_path.with_suffix(".bin")
        document["buffers"] = [{"uri": buffer_path.name, "byteLength": len(self._output_buffer)}]
        buffer_path.write_bytes(self._output_buffer)
        output_path.write_text(json.dumps(document))
        return output_path

    def _check_supported(self) -> None:
        version = str(self._json["asset"]["version"])
        if version != "2.0":
            raise InvalidFileError(f"glTF {version} is not supported. Convert it to glTF 2.0.")
        element_counts = (accessor["count"] for accessor in self._json.get("accessors", ()))
        check_import_size(max(element_counts, default=0) // 3)
        if "KHR_texture_basisu" in self._json.get("extensionsRequired", ()):
            raise InvalidFileError(
                "KTX2 textures are not supported. Convert them with `gltf-transform ktxdecompress`."
            )

    def _remove_hidden_meshes(self) -> None:
        """Hide nodes and their descendants by VISIBILITY_EXTENSION, which Blender ignores."""
        nodes = self._json.get("nodes", [])
        pending_indices = [
            index
            for index, node in enumerate(nodes)
            if not node.get("extensions", {}).pop(VISIBILITY_EXTENSION, {}).get("visible", True)
        ]
        hidden_indices = set()
        while pending_indices:
            if (index := pending_indices.pop()) not in hidden_indices:
                hidden_indices.add(index)
                pending_indices += nodes[index].get("children", ())
                for key in ("mesh", "skin", "weights"):
                    nodes[index].pop(key, None)

    def _remove_animation(self) -> None:
        """Remove animations and morph targets of zero weight, which are slow to import."""
        self._json.pop("animations", None)
        nodes = self._json.get("nodes", ())
        morphed_mesh_indices = {node.get("mesh") for node in nodes if node.get("weights")}
        for index, mesh in enumerate(self._json.get("meshes", ())):
            if index not in morphed_mesh_indices and not any(mesh.get("weights", ())):
                mesh.pop("weights", None)
                for primitive in mesh["primitives"]:
                    primitive.pop("targets", None)

    def _read_buffer_view(self, view: JsonObject) -> bytes:
        """Return the view's bytes with meshopt compression decoded, and drop its extensions."""
        extensions = view.pop("extensions", {})
        compression = next(
            (extensions[name] for name in MESHOPT_EXTENSIONS if name in extensions), None
        )
        source = compression or view
        offset, length = source.get("byteOffset", 0), source["byteLength"]
        data = self._load_buffer(source["buffer"])[offset : offset + length]
        if len(data) < length:
            raise ValueError(f"a buffer view has {len(data):,} of its {length:,} bytes")
        decoded_length = source["count"] * source["byteStride"] if compression else length
        if len(self._output_buffer) + decoded_length > MAX_DECODED_GB * 2**30:
            raise LimitExceededError(
                f"the model decompresses to more than {MAX_DECODED_GB} GB. "
                "Export a decimated version."
            )
        if not compression:
            return data
        decoded = meshopt.decode_gltf_buffer(
            data, source["count"], source["byteStride"], source["mode"], source.get("filter")
        )
        return bytes(decoded.tobytes())

    def _load_buffer(self, index: int) -> bytes:
        if index not in self._input_buffers:
            uri = self._json["buffers"][index].get("uri")
            if uri is None:
                self._input_buffers[index] = self._binary_chunk
            elif uri.startswith("data:"):
                self._input_buffers[index] = base64.b64decode(uri.partition(",")[2])
            elif path := find_referenced_file(self.path, unquote(uri)):
                self.sidecars.append(path)
                self._input_buffers[index] = path.read_bytes()
            else:
                raise MissingFileError(
                    f"the buffer {get_base_name(unquote(uri))} is missing. "
                    "Put it in the model's directory."
                )
        return self._input_buffers[index]

    def _decode_draco(self, primitive: JsonObject, extension: JsonObject) -> None:
        view = self._json["bufferViews"][extension["bufferView"]]
        offset = view["byteOffset"]
        try:
            mesh = DracoPy.decode(bytes(self._output_buffer[offset : offset + view["byteLength"]]))
        except (DracoPy.FileTypeException, RuntimeError) as error:
            raise ValueError("its Draco data cannot be decoded") from error
        attributes = primitive["attributes"]
        for name, unique_id in extension["attributes"].items():
            values = np.asarray(mesh.get_attribute_by_unique_id(unique_id)["data"])
            attributes[name] = self._add_accessor(self._json["accessors"][attributes[name]], values)
        indices = np.asarray(getattr(mesh, "faces", ())).ravel()
        if indices.size:
            primitive["indices"] = self._add_accessor(INDEX_ACCESSOR, indices)

    def _add_accessor(self, template: JsonObject, values: np.ndarray) -> int:
        """Store `values` under a new accessor with the type of `template`; return its index."""
        views, accessors = self._json["bufferViews"], self._json["accessors"]
        dtype = COMPONENT_DTYPES[template["componentType"]]
        views.append(self._append_to_output(values.astype(dtype).tobytes()))
        accessors.append(
            template | {"bufferView": len(views) - 1, "byteOffset": 0, "count": len(values)}
        )
        return len(accessors) - 1

    def _append_to_output(self, data: bytes) -> JsonObject:
        """Append `data` at a 4-byte boundary, and return its buffer view."""
        self._output_buffer += bytes(-len(self._output_buffer) % 4)
        view = {"buffer": 0, "byteOffset": len(self._output_buffer), "byteLength": len(data)}
        self._output_buffer += data
        return view


def _to_utf8_text(value: object) -> str:
    """Replace lone surrogates, which JSON allows and the manifest does not."""
    return str(value).encode(errors="replace").decode()


def _split_glb(content: bytes) -> tuple[bytes, bytes]:
    """Return the JSON chunk and the binary chunk. A text .gltf file has only the first."""
    if not content.startswith(b"glTF"):
        return content, b""
    # A 12-byte file header, then an 8-byte header before each chunk.
    container_version, file_length, json_length = struct.unpack_from("<III", content, 4)
    if container_version != 2:
        version = {1: "1.0", 3: "2.1"}.get(container_version, "of an unknown version")
        raise InvalidFileError(
            f"glTF {version} is not supported (GLB container version {container_version}). "
            "Convert it to glTF 2.0."
        )
    if file_length > len(content):
        raise ValueError(f"it has {len(content):,} of its {file_length:,} bytes")
    return content[20 : 20 + json_length], content[28 + json_length :]
