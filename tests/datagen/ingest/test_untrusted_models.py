"""Model files that have side effects, exceed a limit, or use a newer format."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from datagen.ingest.add import add_assets
from datagen.ingest.model_import import import_model
from datagen.procedural.figure_spec import sample_figure_spec
from shadeforge_core.errors import DiskFullError, UserError
from tests.support.gltf_files import (
    MESHOPT,
    encode_compressed_gltf,
    encode_gltf,
    encode_gltf_with_texture_size,
    wrap_in_glb,
)

TRIANGLE_OBJ = "v 0 0 0\nv 1 0 0\nv 0 1 1\nvt 0 0\nusemtl a\nf 1/1 2/1 3/1\n"


def encode_glb_with_element_count(element_count):
    document = json.loads(encode_compressed_gltf(np.eye(3), np.array([[0, 1, 2]]), MESHOPT))
    document["bufferViews"][0]["extensions"][MESHOPT]["count"] = element_count
    return wrap_in_glb(json.dumps(document).encode())


UNSUPPORTED_FILES = {
    "triangles.gltf": (encode_gltf(accessors=[{"count": 10**9}]), "more than 20,000,000"),
    "texture.gltf": (encode_gltf_with_texture_size(30_000), "16,384"),
    "compressed.glb": (encode_glb_with_element_count(10**9), "more than 2 GB"),
    "major.gltf": (encode_gltf(asset={"version": "3.0"}), "glTF 3.0 is not supported"),
    "minor.gltf": (encode_gltf(asset={"version": "2.1"}), "glTF 2.1 is not supported"),
    "ktx.gltf": (encode_gltf(extensionsRequired=["KHR_texture_basisu"]), "KTX2"),
    "extension.gltf": (
        encode_gltf(extensionsRequired=["X"], extensionsUsed=["X"]),
        "version or extensions",
    ),
    "version.figure": (
        sample_figure_spec(0, 0).replace(format=2).model_dump_json().encode(),
        "Upgrade",
    ),
}


@pytest.mark.parametrize("name", UNSUPPORTED_FILES)
def test_unsupported_model_is_rejected(blender_worker, tmp_path, name):
    content, expected_message = UNSUPPORTED_FILES[name]
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=expected_message):
        import_model(blender_worker, tmp_path / name)


def test_blend_file_cannot_write_to_disk(blender_worker, library, render_preview, tmp_path, caplog):
    directory = tmp_path / "download"
    directory.mkdir()
    blender_worker.call("tests.support.model_exports:save_simulation_scenes", directory)
    for cache_directory in list(filter(Path.is_dir, directory.iterdir())):
        shutil.rmtree(cache_directory)
    original_entries = set(directory.iterdir())

    (model,) = add_assets(library, [directory / "simulations.blend"]).added
    # A library from another person may also contain an unsanitized prepared file.
    shutil.copy(directory / "prepared.blend", library.get_prepared_path(model))
    image = render_preview(library, model)

    assert "simulation" in caplog.messages[0].removeprefix(model.file)
    assert image.std() > 0.01
    assert set(directory.iterdir()) == original_entries


def test_texture_outside_the_model_directory_causes_warning(blender_worker, tmp_path):
    directory = tmp_path / "a/b/c"
    directory.mkdir(parents=True)
    texture_path = tmp_path / "private.png"
    Image.new("RGB", (2, 2), "red").save(texture_path)
    (directory / "model.mtl").write_text(f"newmtl a\nmap_Kd {texture_path}\n")
    (directory / "model.obj").write_text(f"mtllib model.mtl\n{TRIANGLE_OBJ}")
    assert str(texture_path) in import_model(blender_worker, directory / "model.obj").warnings[-1]


def test_full_temp_directory_is_a_resource_error(library, tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=0))
    (tmp_path / "model.obj").write_text(TRIANGLE_OBJ)
    with pytest.raises(DiskFullError, match="TMPDIR"):
        add_assets(library, [tmp_path / "model.obj"])
