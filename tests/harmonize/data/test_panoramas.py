import hashlib

import numpy as np
import pytest
import torch

from datagen.dataset.metadata import DatasetMetadata
from datagen.dataset.reader import open_dataset
from datagen.geometry.equirect import angles_to_direction, compute_pixel_angles
from datagen.geometry.perspective import extract_perspective_view
from harmonize.data.config import NO_AUGMENTATION
from harmonize.data.dataset import TrainingDataset
from harmonize.data.panoramas import PanoramaCollection
from harmonize.models.config import MODEL_CONFIGS
from shadeforge_core.imaging.exr_io import encode_exr
from tests.support.panorama_files import make_random_panorama
from tests.support.synthetic_dataset import (
    compute_angle_difference_deg,
    decode_azimuth_deg,
    make_azimuth_panorama,
    write_synthetic_dataset,
)


def write_panorama(path, scale=1.0):
    path.write_bytes(encode_exr(scale * make_azimuth_panorama(512), half=False))
    return path


@pytest.fixture(scope="module")
def extra_views(synthetic_directory, tmp_path_factory):
    directory = write_panorama(tmp_path_factory.mktemp("panoramas") / "azimuth.exr").parent
    config = NO_AUGMENTATION.replace(panorama_views=3)
    dataset = TrainingDataset(
        synthetic_directory,
        MODEL_CONFIGS["sidnet-small"],
        config,
        seed=0,
        panorama_directory=directory,
    )
    return dataset.load_batch(range(4)).extra_views


def test_each_tuple_gets_requested_view_count(extra_views):
    assert extra_views.background.shape == (4, 3, 3, 64, 64)


def test_illumination_is_centered_behind_hole(extra_views):
    for background, hole, panorama in zip(*(x.flatten(0, 1) for x in extra_views), strict=True):
        column = int(torch.nonzero(hole[0])[:, 1].float().mean().round())
        behind_deg = decode_azimuth_deg(background[:, -1, column] ** 2.2)
        center_deg = decode_azimuth_deg(panorama[:, 16, 31:33].mean(1))
        assert abs(compute_angle_difference_deg(behind_deg, center_deg)) < 3


def test_illumination_is_not_mirrored(extra_views):
    panorama = extra_views.panorama[0, 0]
    right_deg, center_deg = (decode_azimuth_deg(panorama[:, 16, column]) for column in (48, 32))
    assert compute_angle_difference_deg(right_deg, center_deg) == pytest.approx(90, abs=1)


@pytest.fixture
def rescaled_view(synthetic_directory, tmp_path):
    write_panorama(tmp_path / "azimuth.exr", scale=20_000)
    tuples = open_dataset(synthetic_directory).tuples("train")
    return PanoramaCollection(tmp_path, tuples.metadata, 64).extract_view(0, 0, tuples.get_spec(0))


def test_exposure_is_normalized(rescaled_view):
    assert 0.4 < rescaled_view.illumination.mean() < 1


def test_backdrop_and_illumination_share_exposure(rescaled_view):
    backdrop_blue, illumination_blue = (image[..., 2].mean() for image in rescaled_view)
    assert backdrop_blue == pytest.approx(illumination_blue, rel=0.01)


def test_held_out_panoramas_are_excluded_by_name_and_by_hash(synthetic_directory, tmp_path):
    paths = [
        write_panorama(tmp_path / name, scale)
        for scale, name in enumerate(("kept.exr", "renamed.exr", "harbor_4k.exr"), 1)
    ]
    kept_hash, renamed_hash, _ = (hashlib.sha256(path.read_bytes()).hexdigest() for path in paths)
    metadata = DatasetMetadata.load(synthetic_directory)
    entry = next(entry for entry in metadata.panoramas if entry.asset.split == "test")
    entry = entry.replace(asset=entry.asset.replace(id="harbor", sha256=renamed_hash))
    metadata.panoramas = (entry,)
    assert PanoramaCollection(tmp_path, metadata, 64).hashes == [kept_hash]


def test_held_out_site_is_excluded_by_first_word_and_by_view(synthetic_directory, tmp_path):
    metadata = DatasetMetadata.load(synthetic_directory)
    entry = next(entry for entry in metadata.panoramas if entry.asset.split == "test")
    entry = entry.replace(asset=entry.asset.replace(id="zwartkops_curve", group="Pit"))
    manifest = metadata.manifest.replace(panoramas=[entry])
    metadata = DatasetMetadata(tmp_path / "dataset", manifest, metadata.plan)
    illumination_path = metadata.get_panorama_files(0).illumination_path
    illumination_path.parent.mkdir(parents=True)
    np.save(illumination_path, make_random_panorama(0)[::2, ::2])
    for seed, name in enumerate(("renamed", "ZwartkopsStart", "pit_night", "kept")):
        pixels = np.roll(make_random_panorama(seed), 40, axis=1)
        (tmp_path / f"{name}.exr").write_bytes(encode_exr(pixels))
    expected = hashlib.sha256((tmp_path / "kept.exr").read_bytes()).hexdigest()
    assert PanoramaCollection(tmp_path, metadata, 64).hashes == [expected]


def test_extra_view_has_the_camera_of_a_framed_tuple(tmp_path):
    settings = {"size": "64x48", "pitch_range_deg": (-40, -35), "fov_x_range_deg": (35, 50)}
    dataset = open_dataset(write_synthetic_dataset(tmp_path / "dataset", 1, **settings))
    (tmp_path / "panoramas").mkdir()
    azimuth_deg, elevation_deg = compute_pixel_angles(512)
    panorama = 0.5 + angles_to_direction(azimuth_deg, elevation_deg).astype("float32") / 4
    (tmp_path / "panoramas/directions.exr").write_bytes(encode_exr(panorama))
    spec = dataset.tuples("train").get_spec(0)
    collection = PanoramaCollection(tmp_path / "panoramas", dataset.metadata, 48)
    actual = collection.extract_view(0, spec.yaw_deg, spec).backdrop
    expected = extract_perspective_view(panorama, spec.placement.camera)
    np.testing.assert_allclose(actual / actual.mean(), expected / expected.mean(), atol=0.01)
