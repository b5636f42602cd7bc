import pytest

from datagen.ingest.texture_search import find_referenced_file


@pytest.fixture
def model_path(tmp_path):
    for name in ("source/anna.fbx", "Textures/4k/skin.png", "textured_bob/hair.png"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    return tmp_path / "source/anna.fbx"


def test_texture_is_found_in_another_directory_case_and_format(model_path, tmp_path):
    result = find_referenced_file(model_path, r"C:\work\SKIN.tga")
    assert result == tmp_path / "Textures/4k/skin.png"


def test_directory_of_another_model_is_not_searched(model_path):
    assert find_referenced_file(model_path, "hair.png") is None
