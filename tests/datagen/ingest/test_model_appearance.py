"""One figure, stored in many ways, must import upright, lit, and with its own colors."""

import struct
from dataclasses import replace

import imageio.v3 as iio
import numpy as np
import pytest

from assets_manifest.schema import Model
from datagen.ingest.add import add_assets
from datagen.ingest.model_import import import_model
from shadeforge_core.errors import CorruptFileError, InvalidFileError, LimitExceededError
from tests.support import figure_files as files
from tests.support.figure_files import CASES_DIRECTORY, create_box, load_figure
from tests.support.gltf_files import encode_gltf

EXPECTED_CHEST, EXPECTED_LEGS = (0.578, 0.021, 0.021), (0.021, 0.045, 0.515)
# By kind of fault: the files in its directory of CASES_DIRECTORY, and generated variants.
MODELS_BY_KIND = {
    "blend-mixed-shaders": (
        "figure.blend",
        "mix_gloss_first.blend mix_by_fresnel.blend mix_in_group.blend",
    ),
    "blend-object-coordinates": (
        "figure.blend",
        "read_generated.blend read_other_object.blend read_world_position.blend",
    ),
    "emissive-colour-lost": (
        "figure.gltf textured.gltf",
        "black_base_texture.gltf emissive_chest.gltf white_emission.gltf add_black_diffuse.blend",
    ),
    "gltf-hidden-node": (
        "figure.gltf",
        "hidden_parent.gltf hidden_instance.gltf two_scenes.gltf hidden_object.fbx",
    ),
    "large-head-turned-over": ("figure.gltf", "large_head.ply large_head_y_up.ply"),
    "normals-against-winding": (
        "figure.obj",
        "reversed_winding.ply half_reversed.gltf inward_normals.gltf",
    ),
    "obj-udim-refused": ("figure.obj", "first_tile.obj stale_tiles.obj"),
    "obj-vertex-colour-range": ("figure.obj bytes.obj", "color_outliers.obj ushort_colors.obj"),
    "ply-colours-dropped": (
        "figure.ply diffuse.ply",
        "float_face_colors.ply ushort_colors.ply float_255_colors.ply material_element.ply",
    ),
    "ply-texture-dropped": ("figure.ply pervertex.ply", "uv.ply three_textures.ply"),
    "scan-on-base-plate": ("figure.ply", "square_plate.ply tilted_plate.ply"),
    "scan-tilted": ("figure.ply", "tilted_30.ply tilted_head_down.ply"),
    "texture-16-bit-large": ("figure.obj", "large_16_bit.obj large_16_bit_alpha.obj"),
    "texture-spare-alpha": ("figure.obj ghost.fbx", "zero_alpha.obj opaque_mode.gltf"),
    "two-sided-twin-faces": ("figure.obj lined.obj", "lined.ply back_side_object.gltf"),
    "usd-materialx-grey": (
        "figure.usda",
        "open_pbr_texture.usda open_pbr_texture.usdz interface_input.usda omni_pbr.usda",
    ),
    "vertex-colours-under-material": (
        "figure.obj",
        "meshlab_material.obj empty_material.obj vertex_colors.fbx",
    ),
}
MODEL_NAMES = [
    name
    for kind, (cases, variants) in MODELS_BY_KIND.items()
    for name in (*(f"{kind}/{case}" for case in cases.split()), *variants.split())
]
EXPECTED_WARNINGS = {
    "scan-on-base-plate/figure.ply": "rotated upright",
    "scan-tilted/figure.ply": "rotated upright",
    "texture-spare-alpha/ghost.fbx": "alpha of the color texture",
    "two-sided-twin-faces/lined.obj": "different material on each side",
    "back_side_object.gltf": "different material on each side",
} | dict.fromkeys(
    (
        *("large_head_y_up.ply", "square_plate.ply", "tilted_plate.ply"),
        *("tilted_30.ply", "tilted_head_down.ply"),
    ),
    "rotated upright",
)


@pytest.fixture(scope="module")
def variants_directory(tmp_path_factory, blender_worker):
    directory = tmp_path_factory.mktemp("variants")
    files.write_variants(directory)
    blender_worker.call("tests.support.figure_blends:save_variants", directory)
    return directory


@pytest.fixture
def measure_model(blender_worker):
    """A function that imports a file, and returns its warnings and the rendered measurements."""

    def import_and_measure(path):
        prepared = import_model(blender_worker, path)
        model = Model.model_construct(id="figure", height_m=prepared.height_m, posable=False)
        return prepared.warnings, blender_worker.call(
            "tests.support.figure_blends:measure_figure", prepared.blend_path, model
        )

    return import_and_measure


@pytest.fixture
def get_warnings(blender_worker):
    return lambda path: " ".join(import_model(blender_worker, path).warnings)


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_figure_keeps_its_appearance(variants_directory, measure_model, name):
    warnings, figure = measure_model(
        (CASES_DIRECTORY if "/" in name else variants_directory) / name
    )
    assert figure.chest == pytest.approx(EXPECTED_CHEST, abs=0.01)
    assert figure.legs == pytest.approx(EXPECTED_LEGS, abs=0.01)
    assert figure.shading == pytest.approx(0.9, abs=0.12)
    assert figure.extent_m[2] == pytest.approx(1.75, abs=0.045)  # a plate adds up to 0.04
    assert len(warnings) == (name in EXPECTED_WARNINGS), warnings
    assert EXPECTED_WARNINGS.get(name, "") in "".join(warnings)


@pytest.mark.parametrize(
    ("name", "disabled_function", "expected_warning"),
    [
        ("blend-object-coordinates/figure.blend", "flatten.bake_coordinates", "differs from its"),
        (
            "normals-against-winding/figure.obj",
            "flatten.align_winding_with_normals",
            "renders dark",
        ),
        ("two-sided-twin-faces/figure.obj", "prepare.remove_duplicate_faces", "renders dark"),
        ("texture-spare-alpha/ghost.fbx", "prepare.resolve_alpha", "translucent"),
        ("vertex-colours-under-material/figure.obj", "prepare.link_unused_vertex_colors", "gray"),
    ],
)
def test_appearance_check_detects_a_disabled_repair(
    blender_worker, name, disabled_function, expected_warning
):
    warnings = blender_worker.call(
        "tests.support.figure_blends:prepare_without_step",
        CASES_DIRECTORY / name,
        disabled_function,
    )
    assert expected_warning in " ".join(warnings)


def test_black_texture_causes_warning(variants_directory, get_warnings):
    files.write_obj(variants_directory / "black.obj", load_figure(), "map_Kd black.png")
    assert "whole model is black" in get_warnings(variants_directory / "black.obj")


def test_ignored_vertex_colors_cause_warning(tmp_path, get_warnings):
    figure = load_figure()
    colors = files.SRGB_COLORS[figure.parts]
    files.write_obj(tmp_path / "green.obj", figure, "Kd 0 0.5 0", colors)
    assert "vertex colors are ignored" in get_warnings(tmp_path / "green.obj")


def test_normals_of_another_axis_convention_are_recomputed(tmp_path, measure_model):
    figure = load_figure()
    files.write_gltf(tmp_path / "figure.gltf", figure, figure.normals[:, (2, 0, 1)])
    (warning,), measured = measure_model(tmp_path / "figure.gltf")
    assert "recomputed" in warning
    assert measured.shading > 0.8


def test_unsupported_materialx_node_is_named(tmp_path, get_warnings):
    def get_shaders(_, path):
        connection = f"color3f inputs:base_color.connect = <{path}/Noise.outputs:out>"
        surface = files.format_usd_shader(
            "Surface", "ND_standard_surface_surfaceshader", connection
        )
        return surface + files.format_usd_shader("Noise", "ND_noise3d_color3", "", "color3f")

    files.write_usd(tmp_path / "noise.usda", load_figure(), get_shaders)
    assert "MaterialX node ND_noise3d_color3" in get_warnings(tmp_path / "noise.usda")


def test_missing_tile_is_an_error(variants_directory, blender_worker):
    figure, path = load_figure(), variants_directory / "missing_tile.obj"
    files.write_obj(path, figure, "map_Kd tile.<UDIM>.png", uv=figure.uv * (6, 1))
    with pytest.raises(InvalidFileError, match="texture that is missing"):
        import_model(blender_worker, path)


def test_missing_opacity_map_is_an_error(variants_directory, blender_worker):
    with pytest.raises(InvalidFileError, match=r"missing \(opacity\.png\)"):
        import_model(blender_worker, variants_directory / "missing_opacity.blend")


def test_invalid_faces_are_dropped(tmp_path, measure_model):
    path = tmp_path / "box.obj"
    files.write_obj(path, create_box((0, 0, 0), (1, 1, 1)))
    path.write_text(path.read_text() + "\nf 1 2 999\no degenerate\nv 9 9 9\nf -1 -1 -1\nf 1 1 2\n")
    _, measured = measure_model(path)
    assert measured.extent_m == pytest.approx([1, 1, 1])


def test_sheared_node_keeps_its_shape(tmp_path, measure_model):
    """A cube that is rotated by 45 degrees about the vertical, under a parent that doubles X."""
    rotation = [0, np.sin(np.pi / 8), 0, np.cos(np.pi / 8)]
    nodes = [{"scale": [2, 1, 1], "children": [1]}, {"mesh": 0, "rotation": rotation}]
    files.write_gltf(tmp_path / "cube.gltf", create_box((0, 0, 0), (1, 1, 1)), nodes=nodes)
    _, measured = measure_model(tmp_path / "cube.gltf")
    assert measured.extent_m == pytest.approx([2 * 2**0.5, 2**0.5, 1], abs=1e-3)


def test_ply_face_with_invalid_index_is_an_error(tmp_path, blender_worker):
    box = create_box((0, 0, 0), (1, 1, 1))
    properties = {"vertex_indices": np.full((12, 3), 99, "i4"), "texnumber": np.zeros(12, "i4")}
    files.write_ply(tmp_path / "box.ply", box, face=properties)
    with pytest.raises(CorruptFileError, match="invalid vertex indices"):
        import_model(blender_worker, tmp_path / "box.ply")


def test_glb_container_of_gltf_2_1_is_named(tmp_path, blender_worker):
    chunk = encode_gltf(asset={"version": "2.1"})
    header = struct.pack("<4sIQ4sIQ", b"glTF", 3, 32 + len(chunk), b"JSON", 0, len(chunk))
    (tmp_path / "model.glb").write_bytes(header + chunk)
    with pytest.raises(InvalidFileError, match=r"glTF 2\.1 is not supported"):
        import_model(blender_worker, tmp_path / "model.glb")


def test_model_that_exceeds_available_memory_is_refused_before_import(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1000")
    (tmp_path / "scan.ply").write_text("ply\nelement face 3000000\nend_header\n")
    with pytest.raises(LimitExceededError, match=r"3,000,000 triangles takes about 3\.6 GB"):
        import_model(None, tmp_path / "scan.ply")


def create_quadruped(height_m, leg_length):
    """Boxes for a trunk, a neck with a head, and four legs, with the head towards +X."""
    animal = create_box((-0.45, -0.12, leg_length), (0.3, 0.12, leg_length + 0.28))
    animal += create_box((0.3, -0.05, leg_length + 0.16), (0.55, 0.05, leg_length + 0.28))
    for x, y in ((-0.42, -0.12), (-0.42, 0.05), (0.18, -0.12), (0.18, 0.05)):
        animal += create_box((x, y, 0), (x + 0.08, y + 0.07, leg_length))
    return replace(animal, corners=animal.corners * height_m / (leg_length + 0.28))


@pytest.mark.parametrize(("height_m", "leg_length"), [(0.05, 0.15), (0.6, 0.3)])
def test_quadruped_keeps_its_orientation_and_size(tmp_path, blender_worker, height_m, leg_length):
    files.write_gltf(tmp_path / "animal.gltf", create_quadruped(height_m, leg_length))
    prepared = import_model(blender_worker, tmp_path / "animal.gltf")
    assert prepared.height_m == height_m
    assert not prepared.warnings


@pytest.mark.parametrize(
    ("name", "height_m"), [("african_black_rhino", 0.06), ("lion_action_figure", 0.07)]
)
def test_scanned_animal_keeps_its_orientation_and_size(
    reference_data_directory, blender_worker, name, height_m
):
    directory = reference_data_directory / "cases/animals-turned-and-resized"
    prepared = import_model(blender_worker, directory / f"gso_schleich_{name}.glb")
    assert prepared.height_m == height_m
    assert not prepared.warnings


def test_object_on_its_side_is_rotated_in_its_record(library, tmp_path, caplog):
    files.write_obj(tmp_path / "z_up.obj", create_quadruped(0.6, 0.3).rotate(90, 0, 0))
    (model,) = add_assets(library, [tmp_path / "z_up.obj"]).added
    assert (model.rotation_deg, model.height_m) == ((-90, 0, 0), 0.6)
    assert "were rotated: z_up." in caplog.text


def test_slight_tilt_causes_warning(tmp_path, get_warnings):
    files.write_gltf(tmp_path / "figure.gltf", load_figure().rotate(0, 14, 0))
    assert "tilted by 14 degrees" in get_warnings(tmp_path / "figure.gltf")


def test_two_sided_translucent_faces_are_imported_once(library, inspect_model, tmp_path):
    figure, pixels = load_figure(), np.full((8, 8, 4), 255, np.uint8)
    pixels[:2, :, 3] = 0
    iio.imwrite(tmp_path / "hair.png", pixels)
    material = "map_Kd hair.png\nmap_d hair.png"
    files.write_obj(tmp_path / "hair.obj", figure + figure.reverse_winding(), material)
    (model,) = add_assets(library, [tmp_path / "hair.obj"]).added
    imported = inspect_model(library, model)
    assert imported.has_alpha == [True]
    assert len(imported.triangles) == len(figure.parts)
