"""Importing one person from every supported format, through Blender's real importers."""

import codecs
import logging
import shutil
from logging.handlers import BufferingHandler
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from scipy.spatial import KDTree

from assets_manifest.errors import AssetSourceError
from assets_manifest.library import Library
from datagen.ingest.add import add_assets
from datagen.ingest.model_import import prepare_missing_models
from datagen.ingest.validation import validate_library
from tests.support.gltf_files import AUTHOR, DRACO, MESHOPT, encode_compressed_gltf

RIGGED_IDS = ["mixamo", "biped", "unreal", "vrm"]
TEXTURED_IDS = [
    *("z_up", "external", "separate", "packed", "unpacked"),
    *("cluttered", "scan", "layered", "linking"),
]
OTHER_IDS = ["y_up", "inverted", "jose_nandu", "twin", "draco", "meshopt"]
EXPECTED_ERRORS = {
    "partial.glb": "truncated or damaged",
    "partial.fbx": "truncated or damaged",
    "partial.ply": "truncated or damaged",
    "partial.stl": "has no faces",
    "partial.blend": "truncated or damaged",
    "partial.usdz": "truncated or damaged",
    "web_page.gltf": "not valid glTF",
    "points.obj": "point cloud",
    "horizontal.obj": "flat on the ground",
    "no_materials/z_up.obj": "z_up.mtl",
    "no_buffer/scene.gltf": "scene.bin is missing",
    "no_texture/scene.gltf": "missing (Body Colour.png)",
    "bad_texture/scene.gltf": "damaged",
    "pointer.glb": "git lfs pull",
    "empty.fbx": "is empty",
    "people.zip": "Extract it",
}


def add_real_world_quirks(directory):
    """Rename referenced files, change text encodings, and add indirect references."""
    source, textures = directory / "textured/source", directory / "textured/textures"
    (textures / "Body Colour.png").rename(textures / "body_colour.PNG")
    for path in (source / "z_up.obj", source / "z_up.mtl"):  # a BOM and CRLF, as from Notepad
        lines = [line for line in path.read_bytes().splitlines() if line and line[:1] != b"#"]
        path.write_bytes(codecs.BOM_UTF8 + b"\r\n".join(lines))
    (source / "z_up.mtl").rename(source / "Z_UP.MTL")
    scan = (source / "scan.ply").read_bytes()
    (source / "scan.ply").write_bytes(
        scan.replace(b"element", b"comment TextureFile Body Colour.png\nelement", 1)
    )
    (directory / "usd/layered.usda").write_text(
        '#usda 1.0\n(upAxis = "Z"\nmetersPerUnit = 1\nsubLayers = [@unpacked.usdc@])'
    )


def write_invalid_models(valid_directory, output_directory):
    output_directory.mkdir()
    names = "plain.glb", "biped.fbx", "a/twin.ply", "inverted.stl", "packed.usdz"
    for name in (*names, "textured/source/cluttered.blend"):
        path = valid_directory / name
        content = path.read_bytes()
        (output_directory / f"partial{path.suffix}").write_bytes(content[: len(content) * 4 // 5])
    for name, text in {
        "web_page.gltf": "<html>Not found</html>",
        "points.obj": "v 0 0 0\nv 1 0 0\nv 0 1 0\n",
        "horizontal.obj": "v 0 0 0\nv 1 0 0\nv 0 0 1\nf 1 2 3\n",
        "pointer.glb": "version https://git-lfs.github.com/spec/v1\n",
        "empty.fbx": "",
        "people.zip": "PK",
    }.items():
        (output_directory / name).write_text(text)
    for name, excluded in (("no_buffer", "*.bin"), ("no_texture", "*.png"), ("bad_texture", "")):
        ignore = shutil.ignore_patterns(excluded)
        shutil.copytree(valid_directory / "separate", output_directory / name, ignore=ignore)
    next((output_directory / "bad_texture").glob("*.png")).write_bytes(b"\x89PNG")
    (output_directory / "no_materials").mkdir()
    shutil.copy(valid_directory / "textured/source/z_up.obj", output_directory / "no_materials")


@pytest.fixture(scope="module")
def imported(tmp_path_factory, blender_worker, inspect_model):
    """A library of all valid variants, and the outcome of adding them and the invalid ones."""
    directory = tmp_path_factory.mktemp("models")
    script_marker_path = directory / "script_marker"
    blender_worker.call(
        "tests.support.model_exports:export_all_variants", directory / "export", script_marker_path
    )
    valid_directory = (directory / "export").rename(directory / "valid")  # breaks absolute paths
    invalid_directory = directory / "invalid"
    add_real_world_quirks(valid_directory)
    library = Library(directory / "library", create=True)
    (plain,) = add_assets(library, [valid_directory / "plain.glb"]).added
    reference = inspect_model(library, plain)
    for name, extension in (("draco", DRACO), ("meshopt", MESHOPT)):
        content = encode_compressed_gltf(reference.vertices, reference.triangles, extension)
        (valid_directory / f"{name}.gltf").write_bytes(content)
    write_invalid_models(valid_directory, invalid_directory)

    log_handler = BufferingHandler(capacity=1000)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("shadeforge_core.workers.pool.get_cpu_count", lambda: 2)
        patch.setattr(logging.getLogger("datagen.ingest"), "handlers", [log_handler])
        report = add_assets(library, [valid_directory, invalid_directory])
    return SimpleNamespace(
        library=library,
        models=library.models,
        errors=report.errors,
        warnings=[record.getMessage() for record in log_handler.buffer],
        reference_vertices=reference.vertices,
        valid_directory=valid_directory,
        invalid_directory=invalid_directory,
        script_marker_path=script_marker_path,
    )


def compute_max_distance(reference_points, points):
    distances, _ = KDTree(reference_points).query(points)
    return distances.max()


@pytest.mark.parametrize("model_id", RIGGED_IDS + TEXTURED_IDS + OTHER_IDS)
def test_every_variant_imports_as_the_same_upright_mesh(imported, inspect_model, model_id):
    model = imported.models[model_id]
    figure = inspect_model(imported.library, model)
    mirror = (-1, 1, 1) if model_id == "cluttered" else 1
    assert model.height_m == pytest.approx(1.8, abs=0.005)
    assert compute_max_distance(imported.reference_vertices * mirror, figure.vertices) < 0.012
    assert figure.object_count == 1
    assert figure.has_alpha == [False]


def test_only_rigged_models_are_posable(imported):
    assert {model.id for model in imported.models.values() if model.posable} == set(RIGGED_IDS)


@pytest.mark.parametrize("model_id", TEXTURED_IDS)
def test_texture_is_packed_and_mapped_upright(imported, inspect_model, render_preview, model_id):
    model = imported.models[model_id]
    assert inspect_model(imported.library, model).textures == [(8, 8, True)]
    image = render_preview(imported.library, model)
    chest_red, _, chest_blue = image[28, 50]
    knee_blue = image[70, 40:60, 2].max()
    assert chest_red > 0.4
    assert chest_blue < 0.05
    assert knee_blue > 0.4


@pytest.mark.parametrize("name", EXPECTED_ERRORS)
def test_error_names_the_file_and_the_cause(imported, name):
    path = imported.invalid_directory / name
    message = str(imported.errors[path])
    assert message.startswith(str(path))
    assert EXPECTED_ERRORS[name] in message.removeprefix(str(path))


def test_no_valid_file_is_rejected(imported):
    assert imported.errors.keys() == {imported.invalid_directory / name for name in EXPECTED_ERRORS}


def test_embedded_scripts_do_not_run(imported):
    assert not imported.script_marker_path.exists()


def test_import_does_not_recreate_the_export_directory(imported):
    assert not imported.valid_directory.with_name("export").exists()


def test_files_with_one_name_get_distinct_ids_in_one_split(imported):
    first, second = (model for model in imported.models.values() if model.file.endswith("twin.ply"))
    assert first.id != second.id
    assert first.split == second.split


def test_unknown_unit_gets_the_default_height(imported):
    (model,) = (model for model in imported.models.values() if model.file.endswith("b/twin.ply"))
    assert model.height_m == 1.7


@pytest.mark.parametrize("field_name", ["height_m", "rotation_deg"])
def test_estimated_correction_logs_a_warning(imported, field_name):
    warnings = [warning for warning in imported.warnings if "b/twin.ply" in warning]
    assert field_name in " ".join(warnings)


def test_explicit_height_suppresses_only_the_height_warning(imported, library, caplog):
    add_assets(library, [imported.valid_directory / "b/twin.ply"], height_m=1.6)
    (warning,) = caplog.messages
    assert "rotation_deg" in warning


@pytest.mark.parametrize(
    ("model_ids", "expected_group_count"),
    [
        (("plain", "mixamo", "vrm", "jose_nandu"), 1),
        (("z_up", "external", "packed", "scan"), 1),
        (("plain", "z_up", "y_up", "inverted"), 4),  # two palettes, and two uncolored models
    ],
)
def test_models_are_grouped_by_palette(imported, model_ids, expected_group_count):
    assert len({imported.models[model_id].group for model_id in model_ids}) == expected_group_count


def test_validation_warns_of_one_palette_in_both_splits(imported, tmp_path):
    library = Library(shutil.copytree(imported.library.directory, tmp_path / "copy"))
    plain, vrm = imported.models["plain"], imported.models["vrm"]
    library.save_assets([plain.replace(split="train"), vrm.replace(split="test", group="other")])
    warnings = "\n".join(map(str, validate_library(library).warnings))
    assert "plain and vrm have the same colors" in warnings


def test_sidecars_are_recorded(imported):
    assert imported.models["z_up"].sidecars == ("../textures/body_colour.PNG", "Z_UP.MTL")
    assert "unpacked.usdc" in imported.models["layered"].sidecars
    assert "cluttered.blend" in imported.models["linking"].sidecars


def test_license_and_credit_are_read_from_gltf(imported):
    assert imported.models["draco"].licence == "CC-BY-4.0"
    assert imported.models["draco"].credit == AUTHOR


@pytest.mark.parametrize("model_id", RIGGED_IDS[1:])
def test_all_rig_conventions_produce_the_same_pose(imported, inspect_model, model_id):
    expected = inspect_model(imported.library, imported.models["mixamo"], pose_seed=3).vertices
    actual = inspect_model(imported.library, imported.models[model_id], pose_seed=3).vertices
    assert compute_max_distance(expected, actual) < 0.01
    assert compute_max_distance(imported.reference_vertices, actual) > 0.1


def test_recoloring_is_determined_by_the_seed(imported, render_preview):
    first, repeated, other = (
        render_preview(imported.library, imported.models["plain"], seed) for seed in (1, 1, 2)
    )
    np.testing.assert_array_equal(first, repeated)
    assert abs(first - other)[30, 50].max() > 0.03


def test_recoloring_changes_clothes_but_not_skin(imported, render_preview):
    original = render_preview(imported.library, imported.models["plain"])
    recolored = render_preview(imported.library, imported.models["plain"], color_seed=1)
    difference = abs(recolored - original).max(2)
    red, green, blue = np.moveaxis(original, 2, 0)
    is_skin = (red > 1.5 * green) & (green > 1.3 * blue)
    is_shirt = blue > 2 * np.maximum(red, green)
    is_trousers = green > 2 * np.maximum(red, blue)
    assert min(is_skin.sum(), is_shirt.sum(), is_trousers.sum()) > 50
    assert np.quantile(difference[is_skin], 0.75) < 0.03  # edges and indirect light do change
    assert np.quantile(difference[is_shirt], 0.05) > 0.03
    assert np.quantile(difference[is_trousers], 0.05) > 0.03


def test_manifest_rotation_and_height_are_applied(imported, inspect_model):
    model = imported.models["plain"].replace(rotation_deg=(0, 0, 90), height_m=0.9)
    extent = np.ptp(inspect_model(imported.library, model).vertices, axis=0)
    expected_extent = np.ptp(imported.reference_vertices, axis=0)[[1, 0, 2]] / 2
    assert extent == pytest.approx(expected_extent, abs=0.002)


@pytest.fixture
def retextured_model(imported, library, tmp_path):
    """A record in `library` whose texture has since become large and translucent."""
    directory = shutil.copytree(imported.valid_directory / "separate", tmp_path / "separate")
    model = imported.models["separate"].replace(file=str(directory / "scene.gltf"))
    library.save_assets([model])
    Image.new("RGBA", (4096, 8), (9, 9, 9, 128)).save(next(directory.glob("*.png")))
    return model


def test_preparing_rejects_a_changed_texture(library, retextured_model):
    with pytest.raises(AssetSourceError, match="has changed"):
        prepare_missing_models(library, [retextured_model])


def test_adding_again_imports_the_changed_texture(library, retextured_model, inspect_model):
    (model,) = add_assets(library, [library.get_source_path(retextured_model)]).added
    figure = inspect_model(library, model)
    assert model.replace(sha256=retextured_model.sha256) == retextured_model
    assert figure.textures == [(2048, 4, True)]
    assert figure.has_alpha == [True]


def test_unchanged_models_are_not_imported_again(imported, monkeypatch):
    monkeypatch.setattr("datagen.ingest.inspection.import_model", None)
    report = add_assets(imported.library, [imported.valid_directory])
    assert not report.added
    assert len(report.unchanged) == len(imported.models)


def test_real_models_are_imported_and_posed(
    reference_data_directory, library, inspect_model, tmp_path
):
    directory = reference_data_directory / "assets/models"
    untextured_path = directory / "rocketbox_male_adult_17.fbx"
    rocketbox_path = tmp_path / "Male_Adult_17/Export/Male_Adult_17.fbx"
    rocketbox_path.parent.mkdir(parents=True)
    shutil.copy(untextured_path, rocketbox_path)
    texture_directory = tmp_path / "Male_Adult_17/Textures"
    texture_directory.mkdir()
    for part in ("body", "head"):
        Image.new("RGB", (4, 4), "tan").save(texture_directory / f"m022_{part}_color.tga")
    other_names = "valid_aian_m_1_casual_meshopt.glb", "statue_laocoon.glb", untextured_path.name

    report = add_assets(library, [rocketbox_path, *(directory / name for name in other_names)])

    assert list(report.errors) == [untextured_path]
    assert "6 textures" in str(report.errors[untextured_path])
    assert [model.posable for model in report.added] == [True, True, False]
    for model in report.added[:2]:
        width_m, _, height_m = np.ptp(inspect_model(library, model, pose_seed=0).vertices, axis=0)
        assert width_m < 0.9
        assert height_m == pytest.approx(1.8, abs=0.06)
