"""`assets add`, `assets list` and `assets check`."""

import json
import os
import shutil

import numpy as np
import pytest
from PIL import Image

from assets_manifest.library import Library
from datagen.ingest.add import add_assets
from datagen.ingest.builtin import add_figures
from tests.support.panorama_files import write_panorama, write_random_panorama


@pytest.fixture
def library(tmp_path):
    """A library that contains one panorama, park.hdr."""
    library = Library(tmp_path / "library", create=True)
    add_assets(library, [write_random_panorama(library.directory / "park.hdr", 1)])
    return library


def test_add_keeps_valid_files_and_reports_invalid_ones(run_cli, tmp_path):
    write_random_panorama(tmp_path / "input/Good Café.HDR", 1)
    write_panorama(tmp_path / "input/square.exr", np.ones((8, 8, 3)))
    result = run_cli("assets", "add", tmp_path / "library", tmp_path / "input")
    (error_line,) = result.stderr.splitlines()
    assert result.exit_code == 1
    assert "square.exr is 8x8" in error_line
    assert "1 panorama" in result.stdout
    assert list(Library(tmp_path / "library").panoramas) == ["good_cafe"]


def test_add_warns_of_split_leak(run_cli, library, tmp_path):
    path = write_random_panorama(tmp_path / "park_02.hdr", 2)
    result = run_cli("assets", "add", library.directory, path, "--split", "test")
    assert f"note: {library.manifest_path} has a leak" in result.stderr


def test_list_json_has_records_and_ground_state(run_cli, library):
    add_figures(library, 1)
    listing = json.loads(run_cli("assets", "list", library.directory, "--json").stdout)
    assert [model["id"] for model in listing["models"]] == ["figure_0_000"]
    assert listing["panoramas"] == [library.panoramas["park"].model_dump() | {"ground": None}]


def test_list_escapes_control_characters(run_cli, library):
    library.save_assets([library.panoramas["park"].replace(licence="\x1b[2J")])
    assert r"\x1b[2J" in run_cli("assets", "list", library.directory).stdout


def test_check_succeeds_with_only_warnings(run_cli, library):
    result = run_cli("assets", "check", library.directory)
    assert result.exit_code == 0
    assert "warning: unknown license: park. Run `shadeforge assets add --licence`" in result.stdout


def test_check_fails_with_hint_for_missing_file(run_cli, library):
    (library.directory / "park.hdr").unlink()
    result = run_cli("assets", "check", library.directory)
    assert result.exit_code == 1
    assert "park.hdr is missing" in result.stderr
    assert "`shadeforge assets add`" in result.stderr


@pytest.mark.usefixtures("require_blender")
def test_check_renders_sheet_of_a_clone_without_caches(run_cli, library, tmp_path):
    add_figures(library, 1)
    clone_directory = tmp_path / "clone"
    ignore = shutil.ignore_patterns("prepared", ".*")
    shutil.copytree(library.directory, clone_directory, ignore=ignore)
    shutil.rmtree(library.directory)
    result = run_cli("assets", "check", clone_directory, "--sheet", tmp_path / "sheet.png")
    assert result.exit_code == 0
    sheet = np.asarray(Image.open(tmp_path / "sheet.png"))
    figure_cell, panorama_cell = sheet[40:250, 90:110], sheet[290:370, 10:190]
    assert figure_cell.std() > 10
    assert panorama_cell.std() > 10


@pytest.mark.parametrize(
    ("command", "args", "expected_message"),
    [
        ("add", [], "PATHS is missing"),
        ("add", ["x.glb", "--height-m", "180"], "--height-m is 180, expected meters"),
        ("add", ["missing.glb"], "missing.glb does not exist"),
        ("figures", ["--count", "-1"], "--count"),
        ("list", [], "is not a library"),
    ],
)
def test_invalid_arguments_print_one_line(run_cli, tmp_path, command, args, expected_message):
    result = run_cli("assets", command, tmp_path / "new", *args)
    (error_line,) = result.stderr.splitlines()
    assert result.exit_code == 1
    assert expected_message in error_line


@pytest.mark.parametrize(
    ("link_name", "command"),
    [
        ("prepared", "assets add {0} {0}/park.hdr"),
        ("figures", "assets figures {} --count 1"),
        ("builtin", "assets figures {} --count 0"),
        ("ground", "annotate {} --auto --method colour"),
        (".previews", "annotate {} --auto --method colour"),
        (".lock", "assets add {0} {0}/park.hdr --licence MIT"),
    ],
)
def test_symlink_cannot_redirect_writes(run_cli, library, tmp_path, request, link_name, command):
    if link_name == "builtin":
        request.getfixturevalue("require_blender")
    outside_directory = tmp_path / "outside"
    outside_directory.mkdir()
    shutil.rmtree(library.directory / "prepared")
    link_path = library.directory / link_name
    link_path.unlink(missing_ok=True)
    link_path.symlink_to(outside_directory / "file" if link_name == ".lock" else outside_directory)
    assert run_cli("assets", "check", library.directory).exit_code == 0
    result = run_cli(*command.format(library.directory).split())
    assert result.exit_code == 1
    assert str(link_path) in result.stderr
    assert not list(outside_directory.iterdir())


def test_fifo_source_does_not_block_annotating_other_panoramas(run_cli, library):
    os.mkfifo(library.directory / "fifo")
    library.save_assets([library.panoramas["park"].replace(id="a", file="fifo", sha256="0" * 64)])
    assert run_cli("annotate", library.directory, "--auto", "--method", "colour").exit_code == 1
    assert library.load_ground("park") is not None
