"""Runs in a Blender worker: exports one person in the formats and conventions found online."""

import math
from pathlib import Path

import bpy
import numpy as np
from mathutils import Matrix
from PIL import Image

from datagen.blender.figures.body import build_figure
from datagen.blender.figures.rig import JOINT_INDEX, JOINT_PARENTS
from datagen.blender.meshes import add_object, apply_modifiers, get_vertices
from datagen.procedural.figure_spec import sample_figure_spec

FIGURE_SPEC = sample_figure_spec(0, 0).replace(
    height_m=1.8,
    skin=(0.5, 0.28, 0.18),
    top=(0.02, 0.1, 0.5),
    bottom=(0.03, 0.3, 0.05),
    pattern="plain",
    sleeves=0.3,
    legs=1.0,
)
BODY_PARTS = (
    *("hips", "spine", "chest", "neck", "head"),
    *("collar", "arm", "forearm", "hand", "thigh", "shin", "foot"),
)
# By file name: the template of a bone name, and the names of BODY_PARTS.
RIG_CONVENTIONS = {
    "mixamo.glb": (
        "mixamorig:{Side}{}_012",
        "Hips Spine Spine2 Neck Head Shoulder Arm ForeArm Hand UpLeg Leg Foot",
    ),
    "biped.fbx": (
        "Bip01 {S} {}",
        "Pelvis Spine Spine2 Neck Head Clavicle UpperArm Forearm Hand Thigh Calf Foot",
    ),
    "unreal.fbx": (
        "{}_{s}",
        "pelvis spine_01 spine_03 neck_01 head clavicle upperarm lowerarm hand thigh calf foot",
    ),
    "vrm.glb": (
        "J_Bip_{S}_{}",
        "Hips Spine Chest Neck Head Shoulder UpperArm LowerArm Hand UpperLeg LowerLeg Foot",
    ),
}


def export_all_variants(directory: Path, script_marker_path: Path) -> None:
    """The scripts in cluttered.blend create `script_marker_path` if they run."""

    def make_path(name):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        return str(directory / name)

    bpy.ops.wm.read_homefile(use_empty=True)
    person, rig = _create_person()
    _export_static_variants(make_path)
    _export_rigged_variants(make_path, person, rig)
    _apply_texture(person, make_path("textured/textures/Body Colour.png"))
    _export_textured_variants(make_path)
    _add_non_model_content(person, script_marker_path)
    _move_shader_into_emission_group(person)
    _save_blend_variants(make_path, person.data.name)


def save_simulation_scenes(directory: Path) -> None:
    """Save a scene whose simulations cache to disk, and a prepared mesh that references it."""
    bpy.ops.wm.read_homefile(use_empty=True)
    bpy.ops.mesh.primitive_ico_sphere_add()
    sphere = bpy.context.object
    scene_path = str(directory / "simulations.blend")
    bpy.ops.wm.save_as_mainfile(filepath=scene_path, compress=False)  # a cache needs a saved file
    particles = sphere.modifiers.new("dust", "PARTICLE_SYSTEM").particle_system
    particles.point_cache.use_disk_cache = True
    smoke = sphere.modifiers.new("smoke", "FLUID")
    smoke.fluid_type = "DOMAIN"
    smoke.domain_settings.resolution_max = 6
    smoke.domain_settings.cache_directory = str(directory / "fluid_cache")
    material = bpy.data.materials.new("scripted")
    expression = f"open({str(directory / 'driver_marker')!r}, 'w') and 1"
    material.driver_add("roughness").driver.expression = expression
    material.node_tree.nodes.new("ShaderNodeTexCoord").object = sphere
    sphere.data.materials.append(material)
    bpy.ops.wm.save_as_mainfile(filepath=scene_path, compress=False)
    bpy.data.libraries.write(str(directory / "prepared.blend"), {sphere.data}, fake_user=True)
    bpy.ops.wm.read_homefile(use_empty=True)


def _export_static_variants(make_path):
    stl_export, ply_export = bpy.ops.wm.stl_export, bpy.ops.wm.ply_export
    bpy.ops.export_scene.gltf(filepath=make_path("plain.glb"))
    stl_export(filepath=make_path("Y UP.STL"), up_axis="Y", forward_axis="NEGATIVE_Z")
    stl_export(filepath=make_path("inverted.stl"), up_axis="NEGATIVE_Z", global_scale=1000)
    ply_export(filepath=make_path("José Ñandú.ply"), global_scale=100)
    ply_export(filepath=make_path("a/twin.ply"), global_scale=1 / 0.0254, forward_axis="NEGATIVE_Y")
    ply_export(filepath=make_path("b/twin.ply"), global_scale=7, up_axis="X")


def _export_rigged_variants(make_path, person, rig):
    for index, (file_name, (template, part_names)) in enumerate(RIG_CONVENTIONS.items()):
        armature = _create_armature(person, rig, template, part_names.split())
        armature.rotation_euler.x = math.pi / 2 * index
        armature.scale = [100 ** (index % 2)] * 3
        is_gltf = file_name.endswith(".glb")
        export_scene = bpy.ops.export_scene.gltf if is_gltf else bpy.ops.export_scene.fbx
        export_scene(filepath=make_path(file_name))
        person.vertex_groups.clear()
        person.modifiers.clear()
        bpy.data.objects.remove(armature)


def _export_textured_variants(make_path):
    ops = bpy.ops
    ops.wm.obj_export(filepath=make_path("textured/source/z_up.obj"), up_axis="Z", forward_axis="Y")
    ops.export_scene.fbx(filepath=make_path("textured/source/external.fbx"))
    ops.export_scene.gltf(filepath=make_path("separate/scene.gltf"), export_format="GLTF_SEPARATE")
    ops.wm.ply_export(filepath=make_path("textured/source/scan.ply"))
    ops.wm.usd_export(filepath=make_path("packed.usdz"))
    ops.wm.usd_export(filepath=make_path("usd/unpacked.usdc"))


def _save_blend_variants(make_path, mesh_name):
    scene_path = make_path("textured/source/cluttered.blend")
    bpy.ops.wm.save_as_mainfile(filepath=scene_path)
    bpy.ops.wm.read_homefile(use_empty=True)
    with bpy.data.libraries.load(scene_path, link=True) as (_, linked_data):
        linked_data.meshes = [mesh_name]
    add_object(linked_data.meshes[0], "person")
    bpy.ops.wm.save_as_mainfile(filepath=make_path("textured/source/linking.blend"))


def _create_person():
    """Return a decimated figure with one weight attribute for each joint, and its rig."""
    mesh, rig = build_figure(FIGURE_SPEC)
    person = add_object(mesh, "person")
    for joint_name, joint_index in JOINT_INDEX.items():
        weights = (rig.bones[:, 0] == joint_index).astype(np.float32)
        mesh.attributes.new(joint_name, "FLOAT", "POINT").data.foreach_set("value", weights)
    person.modifiers.new("decimate", "DECIMATE").ratio = 0.12
    apply_modifiers(person)
    person.data.attributes.remove(person.data.attributes["garment"])
    return person, rig


def _create_armature(person, rig, template, part_names):
    armature = add_object(bpy.data.armatures.new("rig"), "rig")
    bpy.context.view_layer.objects.active = armature
    bpy.ops.object.mode_set(mode="EDIT")
    bones = {}
    for joint_name in JOINT_INDEX:
        side, _, part = joint_name.rpartition(" ")
        bone_name = template.format(
            part_names[BODY_PARTS.index(part)], Side=side.title(), S=side[:1].upper(), s=side[:1]
        )
        bone = armature.data.edit_bones.new(" ".join(bone_name.split()).rstrip("_"))
        bones[joint_name] = bone
        position = rig.get_joint_position(joint_name)
        bone.head, bone.tail = position, position + np.array([0, 0, 0.05])
        bone.parent = bones[JOINT_PARENTS[joint_name]] if joint_name != "hips" else None
        weights = person.data.attributes[joint_name].data
        vertex_indices = [index for index, weight in enumerate(weights) if weight.value > 0.3]
        person.vertex_groups.new(name=bone.name).add(vertex_indices, 1, "REPLACE")
    bpy.ops.object.mode_set(mode="OBJECT")
    person.parent = person.modifiers.new("skin", "ARMATURE").object = armature
    return armature


def _apply_texture(person, texture_path):
    """Map a texture that is red above the waist and blue below, with an opaque alpha channel."""
    pixels = np.zeros((8, 8, 4), np.uint8)
    pixels[:4], pixels[4:] = (255, 0, 0, 255), (0, 0, 255, 255)
    Image.fromarray(pixels).save(texture_path)
    mesh = person.data
    mesh.attributes.remove(mesh.attributes["colour"])
    vertex_indices = [loop.vertex_index for loop in mesh.loops]
    heights = get_vertices(mesh)[vertex_indices, 2] / FIGURE_SPEC.height_m
    uv = np.column_stack([np.full_like(heights, 0.5), 0.1 + 0.8 * heights])
    mesh.uv_layers.new(name="map1").uv.foreach_set("vector", uv.astype(np.float32).ravel())
    material = mesh.materials[0] = bpy.data.materials.new("cloth")
    tree = material.node_tree
    texture = tree.nodes.new("ShaderNodeTexImage")
    texture.image = bpy.data.images.load(texture_path)
    for output, input_name in zip(texture.outputs, ("Base Color", "Alpha"), strict=True):
        tree.links.new(output, tree.nodes["Principled BSDF"].inputs[input_name])


def _add_non_model_content(person, script_marker_path):
    """Add a light, a camera, a floor, a hidden sphere and scripts; move and mirror `person`."""
    add_object(bpy.data.lights.new("lamp", "SUN"), "lamp").location = (0, 0, 9)
    add_object(bpy.data.cameras.new("camera"), "camera").location = (9, 0, 0)
    bpy.ops.mesh.primitive_plane_add(size=20)
    bpy.ops.mesh.primitive_ico_sphere_add(location=(0, 0, 5))
    bpy.context.object.hide_render = True
    person.matrix_world = Matrix.Translation((3, 4, 0)) @ Matrix.Diagonal((-1, 1, 1, 1))
    code = f"open({str(script_marker_path)!r}, 'w').close()"
    script = bpy.data.texts.new("run.py")
    script.write(code)
    script.use_module = True
    person.driver_add("color", 0).driver.expression = f"{code} or 1"


def _move_shader_into_emission_group(person):
    group = bpy.data.node_groups.new("unlit", "ShaderNodeTree")
    group.interface.new_socket("shader", in_out="OUTPUT", socket_type="NodeSocketShader")
    texture = group.nodes.new("ShaderNodeTexImage")
    texture.image = bpy.data.images[0]
    emission = group.nodes.new("ShaderNodeEmission")
    group.links.new(texture.outputs[0], emission.inputs[0])
    group.links.new(emission.outputs[0], group.nodes.new("NodeGroupOutput").inputs[0])
    tree = person.data.materials[0].node_tree
    group_node = tree.nodes.new("ShaderNodeGroup")
    group_node.node_tree = group
    tree.links.new(group_node.outputs[0], tree.nodes["Material Output"].inputs["Surface"])
