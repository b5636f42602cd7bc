from dataclasses import replace

import cv2
import numpy as np
import pytest

from datagen.dataset.compositing import NUMPY_BACKEND, stack_images
from datagen.dataset.identity import compute_tuple_set_digest
from datagen.dataset.image_formation import apply_tone_curve, defocus_backdrop, meter_gains
from datagen.dataset.reader import open_dataset
from datagen.dataset.sensor import SensorSpec, sample_capture_spec, sample_sensor_spec
from shadeforge_core.imaging.color import quantize
from tests.support.synthetic_dataset import write_synthetic_dataset

NEUTRAL_SENSOR = SensorSpec(
    subject_weight=1,
    exposure_ev=0,
    white_balance_strength=0,
    color_cast_ev=(0, 0, 0),
    contrast=1.3,
    white_level=4,
    black_level=0,
    saturation=1,
    sharpening=0,
    noise_std=0,
    jpeg_quality=100,
)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sensor")
    return open_dataset(write_synthetic_dataset(directory, size="150x100", sensor="separate"))


@pytest.fixture(scope="module")
def tuples(dataset):
    return dataset.tuples("train")


def open_with_sensor(dataset, sensor):
    view_config = dataset.metadata.view_config._replace(sensor=sensor)
    return dataset.tuples("train", view_config=view_config)


def change_capture(spec, **changes):
    return replace(spec, capture=replace(spec.capture, **changes))


def map_colors(colors, sensor):
    images = stack_images([np.array([colors], np.float32)])
    return apply_tone_curve(images, [sensor], NUMPY_BACKEND)[0, :, 0].T


def sample_sensor(seed):
    return sample_sensor_spec(1, 0, np.random.default_rng(seed))


def make_figure(shading, albedo=0.18):
    albedo = np.full((4, 4, 3), albedo, np.float32)
    diffuse = albedo * np.float32(shading)
    mask = np.ones((4, 4), np.float32)
    return {"mask": mask, "albedo": albedo, "target_diffuse": diffuse, "source_diffuse": diffuse}


def meter_target(tuples, figure, scene_radiance=1.0, **changes):
    spec = change_capture(tuples.get_spec(0), target=replace(NEUTRAL_SENSOR, **changes))
    return meter_gains(figure, np.full((64, 128, 3), scene_radiance, np.float32), spec)[0]


@pytest.mark.parametrize("seed", range(5))
def test_tone_curve_preserves_hue_of_overexposed_colors(seed):
    rng = np.random.default_rng(seed)
    colors = (rng.permuted([[1, 0.6, 0.1]] * 200, axis=1) * rng.uniform(0.01, 12, (200, 1))).astype(
        np.float32
    )
    expected, actual = (
        cv2.cvtColor(image[None].copy(), cv2.COLOR_RGB2HSV)[..., 0]
        for image in (colors, map_colors(colors, sample_sensor(seed)))
    )
    assert actual == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("seed", range(5))
def test_tone_curve_increases_up_to_white_level(seed):
    sensor = sample_sensor(seed)
    grays = np.geomspace(1e-3, sensor.white_level, 100)[:, None].repeat(3, 1)
    assert (np.diff(map_colors(grays, sensor)[:, 0]) > 0).all()


@pytest.mark.parametrize(("value", "expected"), [(0, 0), (0.18, 0.18), (4, 1), (1e9, 1)])
def test_tone_curve_fixes_black_middle_gray_and_white(value, expected):
    assert map_colors([[value] * 3], NEUTRAL_SENSOR) == pytest.approx(expected, abs=1e-4)


def test_sun_is_white_whatever_its_color():
    assert map_colors([[6e4, 2e4, 1e3]], NEUTRAL_SENSOR) == pytest.approx(1, abs=1e-3)


def test_zero_saturation_gives_gray():
    color = map_colors([[0.3, 0.1, 0.2]], replace(NEUTRAL_SENSOR, saturation=0))
    assert np.ptp(color) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("shading", [0.01, 1, 30])
def test_subject_metering_exposes_gray_card_as_middle_gray(tuples, shading):
    gain = meter_target(tuples, make_figure(shading))
    assert 0.18 * shading * gain == pytest.approx(0.18, rel=1e-3)


def test_scene_metering_exposes_view_as_middle_gray(tuples):
    gain = meter_target(tuples, make_figure(0.1), scene_radiance=5, subject_weight=0)
    assert 5 * gain == pytest.approx(0.18, rel=1e-3)


def test_scene_metering_ignores_light_behind_camera(tuples):
    spec = change_capture(tuples.get_spec(0), target=replace(NEUTRAL_SENSOR, subject_weight=0))
    illumination = np.full((64, 128, 3), 100, np.float32)
    illumination[:, 32:96] = 0.18
    assert meter_gains(make_figure(1), illumination, spec)[0] == pytest.approx(1, rel=1e-3)


def test_dark_scene_overexposes_subject_by_at_most_half_a_stop(tuples):
    gain = meter_target(tuples, make_figure(1), scene_radiance=0.001, subject_weight=0)
    assert gain == pytest.approx(2**0.5, rel=1e-3)


def test_full_white_balance_neutralizes_light_but_not_albedo(tuples):
    light = np.array([1.5, 1.0, 0.5])
    figure = make_figure(light, albedo=(0.1, 0.2, 0.6))
    balanced = light * meter_target(tuples, figure, white_balance_strength=1)
    assert balanced == pytest.approx(balanced.mean(), rel=1e-3)


def test_black_figure_has_finite_gain(tuples):
    assert np.isfinite(meter_target(tuples, make_figure(0, albedo=0), scene_radiance=0)).all()


@pytest.mark.parametrize("radius_px", [2, 5, 9])
def test_defocus_spreads_distant_point_over_disk(tuples, radius_px):
    spec = change_capture(tuples.get_spec(0), defocus_radius_px=radius_px)
    placement = replace(spec.placement, ground_homography=create_ground_homography(80, 95))
    view = np.zeros((100, 150, 3), np.float32)
    view[40:42, 70:72] = 1
    profile = defocus_backdrop(view, replace(spec, placement=placement))[..., 0].sum(0)
    # A disk's standard deviation is half its radius. The point and the resampling add a little.
    std_px = np.sqrt(np.cov(np.arange(150), aweights=profile.clip(min=0), ddof=0))
    assert std_px == pytest.approx(radius_px / 2, rel=0.35)


def create_ground_homography(horizon_row, foot_row):
    """Of a level camera with a focal length of 100 px, 2 m from the subject."""
    return np.array([[100, 75, 150], [0, horizon_row, 2 * foot_row], [0, 1, 2]], float)


def test_defocus_leaves_ground_at_feet_sharp(tuples):
    spec = change_capture(tuples.get_spec(0), defocus_radius_px=6)
    placement = replace(spec.placement, ground_homography=create_ground_homography(30, 80.5))
    view = np.random.default_rng(0).random((100, 150, 3), np.float32)
    actual = defocus_backdrop(view, replace(spec, placement=placement))
    assert actual[80] == pytest.approx(view[80], abs=1e-4)


@pytest.mark.parametrize(
    ("foot_row", "panorama_width_px", "is_blurred"),
    [(90, 256, True), (90, 4096, False), (300, 256, False)],
    ids=["enlarged ground", "sharp ground", "no visible ground"],
)
def test_subject_is_blurred_only_on_enlarged_ground(
    tuples, foot_row, panorama_width_px, is_blurred
):
    homography = create_ground_homography(30, foot_row)
    placement = replace(tuples.get_spec(0).placement, ground_homography=homography)
    capture = sample_capture_spec("shared", placement, panorama_width_px, np.random.default_rng(0))
    assert (capture.subject_blur_px > 0) == is_blurred


@pytest.mark.parametrize("index", range(4))
def test_composite_equals_target_outside_mask(tuples, index):
    sample = tuples[index]
    assert np.array_equal(sample.composite[sample.mask == 0], sample.target[sample.mask == 0])


def test_composite_does_not_depend_on_target_render(tuples):
    """Otherwise, JPEG blocks along the mask's edge would leak the answer."""
    spec = change_capture(tuples.get_spec(0), source=NEUTRAL_SENSOR)
    spec = change_capture(spec, target=replace(spec.capture.target, subject_weight=0))
    other_spec = replace(spec, target=spec.source)  # the scene is the brighter, and sets the gain
    first, second = (quantize(tuples.compose_sample(s).composite) for s in (spec, other_spec))
    assert np.array_equal(first, second)


def test_input_equals_target_under_same_light_and_camera(tuples):
    sample = tuples.compose_sample(tuples.get_spec(0).use_target_as_source())
    assert np.array_equal(sample.composite, sample.target)


def test_source_camera_changes_only_input(tuples):
    shared, separate = (
        tuples.compose_sample(change_capture(tuples.get_spec(0), source=source))
        for source in (None, replace(NEUTRAL_SENSOR, exposure_ev=-3))
    )
    is_changed = [not np.array_equal(a, b) for a, b in zip(shared[:4], separate[:4], strict=True)]
    assert is_changed == [True, False, False, False]


def test_noise_has_drawn_deviation(tuples):
    clean, noisy = (
        tuples.compose_sample(
            change_capture(tuples.get_spec(0), target=replace(NEUTRAL_SENSOR, noise_std=std))
        ).target
        for std in (0, 0.02)
    )
    assert (noisy - clean).std() == pytest.approx(0.02, rel=0.1)


def test_sharpening_is_an_unsharp_mask(tuples):
    plain, sharpened = (
        tuples.compose_sample(
            change_capture(tuples.get_spec(0), target=replace(NEUTRAL_SENSOR, sharpening=amount))
        )
        for amount in (0, 1)
    )
    green = plain.target[..., 1]
    expected = 2 * green - cv2.GaussianBlur(green, (3, 3), 0)
    assert np.abs(sharpened.target[..., 1] - expected)[plain.mask > 0].mean() < 0.01


def test_shared_sensor_has_no_source_camera(dataset):
    tuples = open_with_sensor(dataset, "shared")
    assert {tuples.get_spec(index).capture.source for index in range(len(tuples))} == {None}


def test_sensor_leaves_other_choices_unchanged(dataset, tuples):
    with_sensor, without = tuples.get_spec(1), open_with_sensor(dataset, None).get_spec(1)
    assert (with_sensor.source, with_sensor.placement.camera) == (
        without.source,
        without.placement.camera,
    )


def test_tuple_is_reproducible(dataset, tuples):
    assert np.array_equal(tuples[2].composite, dataset.tuples("train")[2].composite)


def test_digest_depends_on_sensor(dataset):
    tuple_sets = [open_with_sensor(dataset, sensor) for sensor in (None, "shared", "separate")]
    assert len({compute_tuple_set_digest([tuples]) for tuples in tuple_sets}) == 3
