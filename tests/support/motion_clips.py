"""A glTF motion library without a mesh or a skin, as animation packs have."""

import base64

import numpy as np
from scipy.spatial.transform import Rotation

from tests.support.gltf_files import FLOAT, encode_gltf

# The parent of each node, and its offset in a T-pose. +Y is up, and the figure faces +Z.
NODES = {
    "Hips": (None, (0, 1, 0)),
    "Spine": ("Hips", (0, 0.2, 0)),
    "Neck": ("Spine", (0, 0.3, 0)),
    "Head": ("Neck", (0, 0.1, 0)),
} | {
    f"{side}{name}": (parent.format(side), (sign * x, y, 0))
    for side, sign in (("Left", 1), ("Right", -1))
    for name, parent, x, y in (
        ("Arm", "Spine", 0.2, 0.25),
        ("ForeArm", "{}Arm", 0.3, 0),
        ("Hand", "{}ForeArm", 0.25, 0),
        ("UpLeg", "Hips", 0.1, 0),
        ("Leg", "{}UpLeg", 0, -0.45),
        ("Foot", "{}Leg", 0, -0.45),
    )
}
# The local rotation vectors of each clip, in degrees. The figure's heading must not matter.
CLIPS = {
    "raise_left_arm": {"Hips": (0, 120, 0), "LeftArm": (0, 0, 90), "RightArm": (0, 0, 80)},
    "sit": {
        f"{side}{name}": (angle_deg, 0, 0)
        for side in ("Left", "Right")
        for name, angle_deg in (("UpLeg", -90), ("Leg", 90))
    },
}


def write_motion_library(path, *clip_names):
    indices = {name: index for index, name in enumerate(NODES)}
    nodes = [{"name": name, "translation": offset} for name, (_, offset) in NODES.items()]
    for name, (parent, _) in NODES.items():
        if parent:
            nodes[indices[parent]].setdefault("children", []).append(indices[name])
    values = [0.0, 1.0]
    accessors = [{"type": "SCALAR", "min": [0], "max": [1]}]
    animations = []
    for clip_name in clip_names:
        animation = {"name": clip_name, "channels": [], "samplers": []}
        for index, (name, rotation_deg) in enumerate(CLIPS[clip_name].items()):
            animation["samplers"].append({"input": 0, "output": len(accessors)})
            target = {"node": indices[name], "path": "rotation"}
            animation["channels"].append({"sampler": index, "target": target})
            accessors.append({"type": "VEC4", "byteOffset": 4 * len(values)})
            values += 2 * Rotation.from_rotvec(rotation_deg, degrees=True).as_quat().tolist()
        animations.append(animation)
    payload = np.array(values, np.float32).tobytes()
    uri = f"data:application/octet-stream;base64,{base64.b64encode(payload).decode()}"
    document = encode_gltf(
        nodes=nodes,
        scenes=[{"nodes": [0]}],
        animations=animations,
        accessors=[{"bufferView": 0, "componentType": FLOAT, "count": 2} | a for a in accessors],
        bufferViews=[{"buffer": 0, "byteLength": len(payload)}],
        buffers=[{"uri": uri, "byteLength": len(payload)}],
    )
    path.write_bytes(document)
    return path


def convert_motion_library(source_path, output_path):
    """Runs in a Blender worker: save the clips as .fbx or .blend."""
    import bpy

    from datagen.blender.importing.motion import extract_motion_poses

    extract_motion_poses(source_path)  # leaves the armature and its actions in the scene
    (armature,) = bpy.context.scene.objects
    armature.animation_data.action = None
    for bone in armature.pose.bones:  # the exporter would bake the last pose into the other clips
        bone.matrix_basis.identity()
    if output_path.suffix == ".fbx":
        bpy.ops.export_scene.fbx(filepath=str(output_path), add_leaf_bones=False)
    else:
        bpy.ops.wm.save_as_mainfile(filepath=str(output_path))
