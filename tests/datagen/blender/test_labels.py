"""Framings and labels against a white sphere under a planted sun, in the real Blender."""

import io
import json
import tarfile

import cv2
import numpy as np
import pytest
from scipy.special import sph_harm_y

from datagen.formats.export import export_dataset
from shadeforge_core.errors import InvalidArgumentError
from tests.support import skies

RADIUS_M = 0.9
CENTER_M = np.array([0, 0, RADIUS_M])
SUN_COLUMN, SUN_ROW, SUN_IRRADIANCE = 80, 30, 2.5
SUN_AZIMUTH = 2 * np.pi * ((SUN_COLUMN + 0.5) / skies.WIDTH_PX - 0.5)
SUN_ZENITH_ANGLE = 2 * np.pi * (SUN_ROW + 0.5) / skies.WIDTH_PX
SUN_DIRECTION = np.array(
    [
        np.sin(SUN_ZENITH_ANGLE) * np.sin(SUN_AZIMUTH),
        np.sin(SUN_ZENITH_ANGLE) * np.cos(SUN_AZIMUTH),
        np.cos(SUN_ZENITH_ANGLE),
    ]
)
CASES = {
    "unframed": {"size": "192x144"},
    "full": {"framing": "full"},
    "half": {"framing": "half", "size": "72x96"},
    "portrait": {"framing": "portrait", "engine": "transport"},
    "looking down": {"pitch_range_deg": (-35, -30)},
    "looking up": {"framing": "half", "pitch_range_deg": (12, 15)},
}


@pytest.fixture(scope="module")
def sunlit_library(library_factory):
    """The sun is the only blue light. Red and green encode the azimuth, and the ground is dark."""
    azimuth = 2 * np.pi * ((np.arange(skies.WIDTH_PX) + 0.5) / skies.WIDTH_PX - 0.5)
    colors = 0.1 * np.dstack([1.1 + np.cos(azimuth), 1.1 + np.sin(azimuth), 0 * azimuth])
    sky = skies.make_uniform_sky(0.0) + colors
    sky[len(sky) // 2 :] *= 0.2
    return library_factory(
        "white", sunlit=skies.add_sun(sky, SUN_COLUMN, SUN_ROW, (0, 0, SUN_IRRADIANCE))
    )


@pytest.fixture(scope="module")
def create_dataset(sunlit_library, dataset_factory):
    defaults = {"engine": "cycles", "samples": 16, "turn_step_deg": 120, "geometry": True}
    return lambda **settings: dataset_factory(sunlit_library, **defaults | settings)


@pytest.fixture(scope="module", params=CASES)
def samples(request, create_dataset):
    samples = list(create_dataset(**CASES[request.param]).tuples("train"))
    assert len(samples) == 3
    return samples


def select_interior(sample):
    return cv2.erode((sample.mask > 0.99).astype(np.uint8), np.ones((3, 3))) > 0


def compute_world_rays(sample):
    """Return the ray of each pixel, scaled to a camera-space z of 1."""
    rows, columns = np.indices(sample.mask.shape) + 0.5
    pixels = np.dstack([columns, rows, np.ones_like(rows)])
    return pixels @ np.linalg.inv(sample.camera_matrix).T @ sample.camera_to_world[:3, :3].T


def trace_sphere(sample):
    """Return the analytic sphere's mask and world-space normals, for the labeled camera."""
    rays = compute_world_rays(sample)
    rays /= np.linalg.norm(rays, axis=2, keepdims=True)
    offset = CENTER_M - sample.camera_to_world[:3, 3]
    discriminant = (rays @ offset) ** 2 - offset @ offset + RADIUS_M**2
    distances = rays @ offset - np.sqrt(discriminant.clip(0))
    return discriminant > 0, (rays * distances[..., None] - offset) / RADIUS_M


def compute_angle_deg(first, second):
    return np.degrees(
        np.arctan2(np.linalg.norm(np.cross(first, second), axis=-1), np.vecdot(first, second))
    )


def evaluate_real_harmonics(directions):
    x, y, z = directions.T
    for degree in range(3):
        for order in range(-degree, degree + 1):
            value = sph_harm_y(degree, abs(order), np.arccos(z.clip(-1, 1)), np.arctan2(y, x))
            part = value.imag if order < 0 else value.real
            yield part * (-1) ** order * (np.sqrt(2) if order else 1)


def test_backdrop_has_the_azimuth_of_the_camera_rays(samples):
    for sample in samples:
        rays = compute_world_rays(sample)
        elevations = np.arctan2(rays[..., 2], np.hypot(rays[..., 0], rays[..., 1]))
        is_measured = np.abs(elevations) > 0.03  # the horizon is interpolated
        colors = sample.backdrop / np.where(elevations > 0, 0.1, 0.02)[..., None] - 1.1
        decoded = colors[..., 0] + 1j * colors[..., 1]
        errors = np.angle(decoded / (rays[..., 1] + 1j * rays[..., 0]), deg=True)
        assert np.abs(errors[is_measured]).max() < 0.5


def test_shading_implies_the_planted_sun(samples):
    normals, sunlight = [], []
    for sample in samples:
        is_lit = select_interior(sample) & (sample.shading[..., 2] > 0.1)
        normals.append(trace_sphere(sample)[1][is_lit])
        sunlight.append(sample.shading[is_lit, 2])
    direction = np.linalg.lstsq(np.concatenate(normals), np.concatenate(sunlight))[0]
    assert compute_angle_deg(direction, SUN_DIRECTION) < 3


def test_sun_label_is_the_planted_sun(samples):
    for sample in samples:
        direction = sample.camera_to_world[:3, :3] @ sample.sun_direction
        assert compute_angle_deg(direction, SUN_DIRECTION) < 0.5


def test_sun_fraction_is_its_share_of_the_luminous_flux(samples):
    sun_flux, sky_flux = 0.0722 * SUN_IRRADIANCE, 2 * np.pi * 0.11 * (0.2126 + 0.7152)
    assert samples[0].sun_fraction == pytest.approx(sun_flux / (sun_flux + sky_flux), rel=0.02)


def test_mask_is_the_projection_of_the_sphere(samples):
    for sample in samples:
        expected = trace_sphere(sample)[0].astype(np.uint8)
        is_edge = cv2.morphologyEx(expected, cv2.MORPH_GRADIENT, np.ones((3, 3))) > 0
        np.testing.assert_array_equal((sample.mask > 0.5)[~is_edge], expected[~is_edge])


def test_depth_reprojects_onto_the_sphere_within_a_pixel(samples):
    for sample in samples:
        is_interior = select_interior(sample)
        depth_m = sample.depth_m[is_interior, None]
        points = sample.camera_to_world[:3, 3] + depth_m * compute_world_rays(sample)[is_interior]
        errors_m = np.abs(np.linalg.norm(points - CENTER_M, axis=1) - RADIUS_M)
        assert (errors_m * sample.camera_matrix[0, 0] / depth_m[:, 0]).max() < 1


def test_normals_are_those_of_the_sphere(samples):
    for sample in samples:
        normals = sample.normals @ sample.camera_to_world[:3, :3].T
        errors_deg = compute_angle_deg(normals, trace_sphere(sample)[1])
        assert errors_deg[select_interior(sample)].mean() < 3


def test_geometry_is_zero_outside_the_mask(samples):
    sample = samples[0]
    assert not np.dstack([sample.normals, sample.depth_m])[sample.mask == 0].any()


def test_harmonics_and_normals_reproduce_the_shading(samples):
    cosine_lobe = np.array([1] + [2 / 3] * 3 + [1 / 4] * 5)  # Ramamoorthi and Hanrahan, over pi
    actual, expected = [], []
    for sample in samples:
        is_interior = select_interior(sample)
        basis = np.stack(list(evaluate_real_harmonics(sample.normals[is_interior])), axis=1)
        actual.append(basis * cosine_lobe @ sample.spherical_harmonics)
        expected.append(sample.shading[is_interior])
    actual, expected = np.concatenate(actual), np.concatenate(expected)
    errors = np.abs(actual - expected)
    assert errors[:, :2].mean() < 0.065 * expected[:, :2].mean()
    # Three bands miss a sun's shading by about 3% of its peak, on the unlit side too.
    assert errors[:, 2].mean() < 0.05 * SUN_IRRADIANCE / np.pi


def test_sample_without_geometry_has_empty_normals(create_dataset):
    sample = create_dataset(geometry=False, samples=1, lightings=2).tuples("train")[0]
    assert sample.normals.shape == (0, 0, 3)


@pytest.fixture(scope="module")
def portrait_dataset(create_dataset):
    return create_dataset(framing="portrait", samples=1, lightings=2, size="48x36")


def test_webdataset_export_carries_the_labels(portrait_dataset, tmp_path):
    export_dataset(portrait_dataset.metadata.directory, tmp_path, "webdataset", worker_count=1)
    sample = portrait_dataset.tuples("train")[0]
    with tarfile.open(tmp_path / "train/train-000000.tar") as archive:
        labels = json.load(archive.extractfile(f"{sample.name}.json"))
        for name in ("normals", "depth_m"):
            labels[name] = np.load(
                io.BytesIO(archive.extractfile(f"{sample.name}.{name}.npy").read())
            )
    assert labels["source_panorama"] == "sunlit"
    for name in (
        "camera_matrix",
        "camera_to_world",
        "sun_direction",
        "sun_fraction",
        "spherical_harmonics",
        "normals",
        "depth_m",
    ):
        np.testing.assert_allclose(labels[name], getattr(sample, name), atol=1e-3, err_msg=name)


def test_resumed_export_rewrites_a_shard_without_labels(portrait_dataset, tmp_path):
    arguments = portrait_dataset.metadata.directory, tmp_path, "webdataset"
    export_dataset(*arguments, worker_count=1)
    path = tmp_path / "train/train-000000.tar"
    expected = path.read_bytes()
    path.write_bytes(expected.replace(b'"camera_matrix"', b'"unknown_field"'))
    export_dataset(*arguments, worker_count=1)
    assert path.read_bytes() == expected


def test_illumharmony_export_refuses_a_framed_dataset(portrait_dataset, tmp_path):
    with pytest.raises(InvalidArgumentError, match="only whole figures"):
        export_dataset(portrait_dataset.metadata.directory, tmp_path, "illumharmony")
