import base64
import io
import json

import numpy as np
import pytest
from PIL import Image, ImageFilter

from assets_manifest.schema import Ground
from datagen.geometry.equirect import compute_pixel_angles
from datagen.geometry.ground import build_ground_shape, is_on_ground
from tests.support.annotation import FIRST_ID

AZIMUTH, ELEVATION = compute_pixel_angles(720)
# Ground across the seam, with a hole that also crosses it.
MASK = (abs(AZIMUTH) > 120) & (abs(ELEVATION + 25) < 20)
MASK &= (abs(AZIMUTH) < 170) | (abs(ELEVATION + 20) > 5)
TRIANGLE = [[0, 200], [90, 200], [40, 300]]
SCRIBBLE = np.random.default_rng(0).uniform(0, 360, (2000, 2)).tolist()


def paint_mask(ground_color=255, other_color=0, dtype=np.uint8):
    pixels = np.where(MASK[..., None], ground_color, other_color)
    return Image.fromarray(pixels.astype(dtype).squeeze())


def encode_base64_png(image):
    image.save(stream := io.BytesIO(), "PNG")
    return base64.b64encode(stream.getvalue()).decode()


def make_shape(label, shape_type, points, mask=None):
    return {"label": label, "shape_type": shape_type, "points": points, "mask": mask}


def write_labelme(path, *shapes, **fields):
    document = {
        "version": "5.5.0",
        "imagePath": "..\\images\\alley_1k.jpg",
        "imageData": None,
        "imageWidth": 720,
        "imageHeight": 360,
        "shapes": shapes,
    }
    path.write_text(json.dumps(document | fields, indent=2), encoding="utf-8-sig", newline="\r\n")
    return path


def rasterize_ground(library):
    shape = build_ground_shape(library.load_ground(FIRST_ID).polygons)
    return is_on_ground(shape, AZIMUTH, ELEVATION)


@pytest.fixture
def run_import(run_cli, library):
    return lambda *args: run_cli("annotate", library.directory, "--import", *args)


MASK_FACTORIES = {
    "white on black": paint_mask,
    "black on white": lambda: paint_mask(0, 255),
    "zeros and ones": lambda: paint_mask(1, 0),
    "one bit": lambda: Image.fromarray(MASK),
    "16 bits": lambda: paint_mask(60000, 300, np.uint16),
    "palette": lambda: paint_mask([128, 0, 0], [0, 0, 0]).quantize(2),
    "black on transparent": lambda: paint_mask([0, 0, 0, 255], [255, 9, 9, 0]),
    "soft brush": lambda: paint_mask().filter(ImageFilter.GaussianBlur(1.5)),
    "large": lambda: paint_mask().resize((4096, 2048), Image.Resampling.NEAREST),
}
LOWER_HALF = make_shape("ground", "rectangle", [[0, 180], [720, 360]])


@pytest.mark.parametrize("encoding", MASK_FACTORIES)
def test_mask_encodings_give_same_ground(run_import, library, tmp_path, encoding):
    MASK_FACTORIES[encoding]().save(path := tmp_path / "Alley 4k_mask.PNG")
    assert run_import(path).exit_code == 0
    assert (rasterize_ground(library) != MASK).sum() < 0.01 * MASK.sum()
    ground = library.load_ground(FIRST_ID)
    assert ground.state == "edited"
    assert [len(polygon.holes) for polygon in ground.polygons] == [1]


def test_thin_stroke_is_imported(run_import, library, tmp_path):
    stroke = (abs(AZIMUTH) < 30) & (abs(ELEVATION + 15) < 0.5)
    Image.fromarray(stroke).save(path := tmp_path / "alley_1k.png")
    assert run_import(path).exit_code == 0
    assert rasterize_ground(library)[stroke].mean() > 0.9


def test_labelme_shapes_cover_earlier_shapes(run_import, library, tmp_path):
    path = write_labelme(
        tmp_path / "first try.json",
        make_shape("Ground", "polygon", [[0, 190], [120, 190], [120, 270], [0, 270]]),
        make_shape("road", "Rectangle", [[720, 270], [600, 190]]),
        make_shape("car", "rectangle", [[0, 210], [20, 230]]),
        make_shape("car", "rectangle", [[700, 210], [720, 230]]),
        make_shape("horizon", "line", [[0, 180], [720, 180]]),
    )
    assert run_import(path, "--labels", "ground", "road").exit_code == 0
    assert (rasterize_ground(library) == MASK).all()


@pytest.mark.parametrize("label", ["ground", "car"])
def test_labelme_mask_shape_adds_or_cuts_its_pixels(run_import, library, tmp_path, label):
    mask = np.zeros_like(MASK)
    mask[200:240, 300:320] = mask[230:240, 300:400] = True
    encoded = encode_base64_png(Image.fromarray(mask[200:240, 300:400].astype(np.uint8)))
    shape = make_shape(label, "mask", [[300, 200], [399, 239]], encoded)
    shapes, expected = (
        ([shape], mask) if label == "ground" else ([LOWER_HALF, shape], (ELEVATION < 0) & ~mask)
    )
    assert run_import(write_labelme(tmp_path / "a.json", *shapes)).exit_code == 0
    assert (rasterize_ground(library) != expected).sum() < 0.02 * mask.sum()


@pytest.mark.parametrize("label", ["ground", "car"])
def test_labelme_polygon_of_two_points_is_ignored(run_import, library, tmp_path, label):
    degenerate = make_shape(label, "polygon", TRIANGLE[:2])
    result = run_import(write_labelme(tmp_path / "a.json", LOWER_HALF, degenerate))
    assert "has no area" in result.stderr
    assert (rasterize_ground(library) == (ELEVATION < 0)).all()


@pytest.mark.parametrize(
    "fields",
    [
        pytest.param({}, id="from height"),
        pytest.param(
            {"imageHeight": None, "imageData": encode_base64_png(paint_mask())}, id="data"
        ),
        pytest.param({"imageHeight": None, "imagePath": "alley_1k.jpg"}, id="from file"),
    ],
)
def test_labelme_null_width_is_recovered(run_import, library, tmp_path, fields):
    paint_mask().save(tmp_path / "alley_1k.jpg")
    path = write_labelme(tmp_path / "a.json", LOWER_HALF, imageWidth=None, **fields)
    assert run_import(path).exit_code == 0
    assert (rasterize_ground(library) == (ELEVATION < 0)).all()


def test_labelme_file_without_shapes_means_no_ground(run_import, library, tmp_path):
    assert run_import(write_labelme(tmp_path / "a.json")).exit_code == 0
    assert library.load_ground(FIRST_ID).polygons == ()


def test_directory_import_continues_after_invalid_file(run_import, library, tmp_path):
    (directory := tmp_path / "annotations").mkdir()
    circle = make_shape("ground", "circle", [[360, 240], [380, 240]])
    write_labelme(directory / "alley_1k.json", circle)
    Image.effect_noise((720, 360), 50).save(directory / "alley_1k.png")  # the annotated image
    Image.new("L", (720, 360)).save(directory / "beach.png")
    paint_mask().save(directory / "unknown.png")
    result = run_import(directory)
    assert result.exit_code == 1
    assert "unknown.png" in result.stderr
    assert "alley" not in result.stderr
    assert rasterize_ground(library).sum() == pytest.approx(np.pi * 20**2, rel=0.03)
    assert library.load_ground("beach_1k").polygons == ()


def test_accepted_ground_is_replaced_only_with_overwrite(run_import, library, tmp_path):
    paint_mask().save(path := tmp_path / "alley_1k.png")
    accepted = Ground(state="accepted", camera_height_m=1.7)
    accepted.save(library.get_ground_path(FIRST_ID))
    result = run_import(path)
    assert result.exit_code == 1
    assert "--overwrite" in result.stderr
    assert library.load_ground(FIRST_ID) == accepted
    assert run_import(path, "--overwrite").exit_code == 0
    assert rasterize_ground(library).any()
    assert library.load_ground(FIRST_ID).camera_height_m == 1.7
    assert run_import(path).exit_code == 0


def write_truncated_mask(path):
    paint_mask().save(path)
    path.write_bytes(path.read_bytes()[:300])


def write_three_class_mask(path):
    Image.fromarray((MASK + 2 * (ELEVATION < -80)).astype(np.uint8)).save(path)


def write_speckled_mask(path):
    Image.fromarray((np.indices((1024, 2048)) % 32 < 12).all(0)).save(path)


def make_labelme_writer(*shapes, **fields):
    return lambda path: write_labelme(path, *shapes, **fields)


@pytest.mark.parametrize(
    ("extension", "write_file", "expected_message"),
    [
        ("png", write_truncated_mask, "truncated or corrupt"),
        ("png", write_three_class_mask, "more than two colors"),
        ("png", write_speckled_mask, "regions and holes"),
        ("png", Image.effect_noise((720, 360), 50).save, "more than two colors"),
        ("png", Image.new("L", (720, 360), 255).save, "one color"),
        ("png", Image.new("L", (640, 480)).save, "640x480"),
        ("png", lambda path: Image.new("1", (16400, 8200)).save(path), "over 16,384"),
        ("json", lambda path: path.write_text("{}"), "shapes"),
        (
            "json",
            make_labelme_writer(make_shape("ground", "polygon", SCRIBBLE)),
            "edges that cross",
        ),
        ("json", make_labelme_writer(make_shape("floor", "polygon", TRIANGLE)), "'floor'"),
        ("json", make_labelme_writer(make_shape("ground", "cuboid", TRIANGLE)), "PNG mask"),
        ("json", make_labelme_writer(make_shape("ground", "mask", TRIANGLE[:2])), "no pixels"),
        ("json", make_labelme_writer(make_shape("ground", "mask", TRIANGLE[:2], "x")), "base64"),
        ("json", make_labelme_writer(imageWidth=0, imageHeight=0), "0x0"),
        ("json", make_labelme_writer(imageWidth=None, imageHeight=None), "imageWidth"),
    ],
)
def test_invalid_file_is_rejected_with_cause(
    run_import, library, tmp_path, extension, write_file, expected_message
):
    write_file(path := tmp_path / f"alley_1k.{extension}")
    result = run_import(path)
    assert result.exit_code == 1
    assert expected_message in result.stderr
    assert path.name in result.stderr
    assert library.load_ground(FIRST_ID) is None
