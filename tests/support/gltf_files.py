"""Building glTF documents without Blender's exporter."""

import base64
import io
import json
import struct
import zlib

import DracoPy
import meshopt
import numpy as np
from PIL import Image

DRACO = "KHR_draco_mesh_compression"
MESHOPT = "EXT_meshopt_compression"
FLOAT, UNSIGNED_INT = 5126, 5125
AUTHOR = 'A. "Sculptor"\n[models]'
SINGLE_MESH_SCENE = {"nodes": [{"mesh": 0}], "scenes": [{"nodes": [0]}]}


def encode_gltf(**fields):
    return json.dumps({"asset": {"version": "2.0"}} | fields).encode()


def wrap_in_glb(json_chunk):
    header = struct.pack("<4sIII4s", b"glTF", 2, 20 + len(json_chunk), len(json_chunk), b"JSON")
    return header + json_chunk


def encode_compressed_gltf(vertices, triangles, extension):
    """Encode a Z-up mesh with `extension`, DRACO or MESHOPT, and with Sketchfab's metadata."""
    positions = vertices[:, [0, 2, 1]].astype(np.float32) * np.float32([1, 1, -1])
    indices = triangles.astype(np.uint32)
    bounds = {"min": positions.min(0).tolist(), "max": positions.max(0).tolist()}
    accessors = [
        {"componentType": FLOAT, "type": "VEC3", "count": len(positions), **bounds},
        {"componentType": UNSIGNED_INT, "type": "SCALAR", "count": indices.size},
    ]
    primitive = {"attributes": {"POSITION": 0}, "indices": 1}
    if extension == DRACO:
        buffers = [_embed_buffer(DracoPy.encode(positions, indices))]
        views = [{"buffer": 0, "byteLength": buffers[0]["byteLength"]}]
        primitive["extensions"] = {DRACO: {"bufferView": 0, "attributes": {"POSITION": 0}}}
    else:
        buffers, views = [], []
        arrays = {"ATTRIBUTES": positions, "TRIANGLES": indices.ravel()}
        for index, (mode, array) in enumerate(arrays.items()):
            buffers.append(_embed_buffer(meshopt.encode_gltf_buffer(array, mode)))
            compression = {
                "buffer": index,
                "byteLength": buffers[index]["byteLength"],
                "mode": mode,
                "count": len(array),
                "byteStride": array[0].nbytes,
            }
            views.append(
                {"buffer": 2, "byteLength": array.nbytes, "extensions": {MESHOPT: compression}}
            )
            accessors[index]["bufferView"] = index
    extras = {"license": "CC-BY-4.0 (https://example.org)", "author": AUTHOR}
    return encode_gltf(
        asset={"version": "2.0", "extras": extras},
        extensionsUsed=[extension],
        extensionsRequired=[extension],
        buffers=[*buffers, {"byteLength": 1}],
        bufferViews=views,
        accessors=accessors,
        meshes=[{"primitives": [primitive]}],
        **SINGLE_MESH_SCENE,
    )


def encode_gltf_with_texture_size(size_px):
    """Encode one triangle with a PNG texture whose header declares `size_px` on each side."""
    stream = io.BytesIO()
    Image.new("1", (1, 1)).save(stream, "PNG")
    png = stream.getvalue()
    header = b"IHDR" + struct.pack(">II", size_px, size_px) + png[24:29]
    png = png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
    return encode_gltf(
        buffers=[_embed_buffer(np.eye(3, dtype=np.float32).tobytes())],
        bufferViews=[{"buffer": 0, "byteLength": 36}],
        accessors=[{"bufferView": 0, "componentType": FLOAT, "type": "VEC3", "count": 3}],
        images=[{"uri": _encode_data_uri(png, "image/png")}],
        textures=[{"source": 0}],
        materials=[{"pbrMetallicRoughness": {"baseColorTexture": {"index": 0}}}],
        meshes=[{"primitives": [{"attributes": {"POSITION": 0}, "material": 0}]}],
        **SINGLE_MESH_SCENE,
    )


def _embed_buffer(data):
    return {"uri": _encode_data_uri(data, "application/octet-stream"), "byteLength": len(data)}


def _encode_data_uri(data, media_type):
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"
