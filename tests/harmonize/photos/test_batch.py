"""Directories, protection of inputs, and errors of `shadeforge apply`."""

import struct
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from shadeforge import harmonize
from tests.support.photo_scenes import encode_png_chunk, make_composite, make_cutout

COMPOSITE, MASK = make_composite()
BLACK = np.zeros_like(MASK)


@pytest.fixture(scope="module")
def expected_pixels(dimming_weights):
    return harmonize(COMPOSITE, MASK, weights=dimming_weights)


@pytest.fixture
def input_directory(save_image, tmp_path, monkeypatch):
    """The working directory, with a valid pair and one invalid file of each kind."""
    content = save_image(COMPOSITE, "photos/a.png").read_bytes()
    save_image(MASK, "masks/a.png")
    save_image(BLACK, "black.png")
    save_image(MASK[1:], "short.png")
    save_image(COMPOSITE, "x.albedo.png")
    save_image(COMPOSITE, "bad_profile.png", icc_profile=b"nonsense")
    save_image(MASK.astype(np.float32), "float.tif")
    save_image(np.dstack([COMPOSITE, MASK]), "cutout.png")
    (tmp_path / "truncated.png").write_bytes(content[:2000])
    header = encode_png_chunk(b"IHDR", struct.pack(">II", 13_000, 13_000) + content[24:29])
    (tmp_path / "huge.png").write_bytes(content[:8] + header + content[33:])
    (tmp_path / "text.png").write_text("not an image")
    (tmp_path / "link").symlink_to("photos")
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path)
    return tmp_path


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


@pytest.mark.parametrize(
    ("photo_name", "mask_name"),
    [
        ("photos/A.PNG", "masks/a.png"),
        ("photos/a.tif", "masks/a_mask.png"),
        ("photos/a.png", "masks/a mask.png"),
        ("photos/a_composite.png", "masks/a-mask.png"),
        ("photos/face_mask.png", "masks/face_mask_mask.png"),
        ("both/a.png", "both/a.mask.png"),
    ],
)
def test_directories_are_paired_by_file_name(
    run_apply, save_image, tmp_path, expected_pixels, photo_name, mask_name
):
    photo_path, mask_path = save_image(COMPOSITE, photo_name), save_image(MASK, mask_name)
    assert run_apply(photo_path.parent, mask_path.parent, tmp_path / "out").exit_code == 0
    assert list_names(tmp_path / "out") == [f"{photo_path.stem}.png"]
    np.testing.assert_array_equal(Image.open(next((tmp_path / "out").iterdir())), expected_pixels)


def test_invalid_pairs_are_listed_and_the_others_written(run_apply, save_image, tmp_path):
    for name in ("a.png", "b.tif", "unmatched.png", "duplicate.png", "duplicate.jpg", "empty.png"):
        save_image(COMPOSITE, f"photos/{name}")
    (tmp_path / "photos" / "\x1b[2J.png").symlink_to("missing")
    (tmp_path / "photos" / "._a.png").touch()
    for name in ("a.png", "b.png", "duplicate.png", "empty.png", "\x1b[2J.png"):
        save_image(MASK * (name != "empty.png"), f"masks/{name}")
    result = run_apply(tmp_path / "photos", tmp_path / "masks", tmp_path / "out")
    assert result.exit_code == 1
    assert "2 photos" in result.stdout
    assert list_names(tmp_path / "out") == ["a.png", "b.png"]
    assert len(result.stderr.splitlines()) == 4
    for name in ("unmatched.png", "duplicate.jpg", "empty.png", r"\x1b[2J.png"):
        assert name in result.stderr


@pytest.mark.parametrize("blocked_name", ["a.png", "b.png"])
def test_unwritable_output_fails_only_its_own_job(run_apply, save_image, tmp_path, blocked_name):
    for name in ("a.png", "b.png", "c.png"):
        save_image(COMPOSITE, f"photos/{name}")
    (tmp_path / "out" / blocked_name).mkdir(parents=True)
    result = run_apply(tmp_path / "photos", save_image(MASK), tmp_path / "out")
    assert result.exit_code == 1
    assert "2 photos" in result.stdout
    assert blocked_name in result.stderr


def test_one_mask_applies_to_a_directory(run_apply, save_image, tmp_path):
    directory = save_image(COMPOSITE, "both/a.png").parent
    mask_path = save_image(MASK, "both/a_mask.png")
    assert run_apply(directory, mask_path, tmp_path / "out", "--format", "jpg").exit_code == 0
    assert list_names(tmp_path / "out") == ["a.jpg"]


def test_one_cutout_applies_to_a_directory(run_apply, save_image, tmp_path):
    directory = save_image(COMPOSITE, "backgrounds/a.jpg").parent
    args = "--position", 0, 0, "--format", "tif"
    assert run_apply(save_image(make_cutout()), directory, tmp_path / "out", *args).exit_code == 0
    assert list_names(tmp_path / "out") == ["a.tif"]


@pytest.mark.parametrize(
    "args",
    [
        "photos/a.png masks/a.png photos/a.png",
        "photos/a.png masks/a.png masks/a.png",
        "photos/a.png masks/a.png link",
        "photos/a.png masks/a.png new/../photos/a.png",
        "photos masks masks",
        "x.albedo.png masks/a.png x.png --layers",
    ],
)
def test_apply_refuses_to_overwrite_input(run_apply, input_directory, args):
    contents = {path: path.read_bytes() for path in input_directory.rglob("*.png")}
    result = run_apply(*args.split())
    assert result.exit_code == 1
    assert "--overwrite" in result.stderr
    assert {path: path.read_bytes() for path in input_directory.rglob("*.png")} == contents


def test_overwrite_option_replaces_input(run_apply, input_directory, expected_pixels):
    assert run_apply("photos/a.png", "masks/a.png", "photos/a.png", "--overwrite").exit_code == 0
    np.testing.assert_array_equal(Image.open("photos/a.png"), expected_pixels)


@pytest.mark.parametrize(("mask", "expects_warning"), [(~BLACK, False), (~MASK, True)])
def test_inverted_mask_logs_warning(run_apply, save_image, tmp_path, mask, expects_warning):
    result = run_apply(save_image(COMPOSITE), save_image(mask), tmp_path / "out.png")
    assert result.exit_code == 0
    assert ("Invert it" in result.stderr) == expects_warning


def test_inputs_are_validated_before_torch_is_imported(input_directory):
    args = ["-X", "importtime", "-m", "shadeforge", "apply", "photos/a.png", "black.png", "out.png"]
    log = subprocess.run([sys.executable, *args], capture_output=True, text=True).stderr
    assert "is empty" in log
    assert " cv2\n" in log
    assert " torch\n" not in log


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("photos/a.png black.png out.jpg", "is empty"),
        ("photos/a.png short.png out.jpg", "128x95"),
        ("masks/a.png photos/a.png out.jpg", "looks like a photo"),
        ("truncated.png masks/a.png out.jpg", "truncated.png is truncated or corrupt"),
        ("text.png masks/a.png out.jpg", "text.png is truncated or corrupt"),
        ("huge.png masks/a.png out.jpg", "megapixels"),
        ("bad_profile.png masks/a.png out.jpg", "corrupt color profile"),
        ("float.tif masks/a.png out.jpg", "16-bit"),
        ("cutout.png masks/a.png out.jpg", "transparency"),
        ("missing.png masks/a.png out.jpg", "does not exist"),
        ("empty masks out", "holds no images"),
        ("photos/a.png masks/a.png out.gif", "End it in"),
        ("photos masks/a.png out.jpg", "expected a directory"),
        ("photos/a.png masks/a.png photos/a.png/out.png", "cannot be written"),
        ("photos masks photos/a.png/out", "cannot be written"),
        ("photos/a.png masks/a.png out.jpg --format png", "--format"),
        ("photos/a.png masks/a.png out.jpg --strength nan", "--strength"),
        ("photos/a.png masks/a.png out.jpg --scale 2", "--position"),
        ("photos/a.png masks/a.png out.jpg --panorama x.albedo.png", "x.albedo.png"),
        ("photos/a.png photos/a.png out.jpg --position 0 0", "no transparency"),
        ("cutout.png photos/a.png out.jpg --position 500 0", "Change --position"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(
    run_apply, input_directory, args, message
):
    result = run_apply(*args.split())
    assert result.exit_code == 1
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert not list(input_directory.glob("out*"))
