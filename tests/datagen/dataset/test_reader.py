import pickle
import shutil

import numpy as np
import pytest
from torch.utils.data import DataLoader

from datagen.dataset import shard
from datagen.dataset.errors import NoGroundError, NoRendersError, NoShadowsError
from datagen.dataset.reader import open_dataset
from shadeforge_core.errors import InvalidArgumentError
from tests.support.synthetic_dataset import (
    GLOSS,
    GROUNDLESS_PANORAMA_ID,
    compute_albedo,
    compute_angle_difference_deg,
    compute_shading,
    decode_azimuth_deg,
    write_synthetic_dataset,
)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return open_dataset(write_synthetic_dataset(tmp_path_factory.mktemp("dataset")))


@pytest.fixture(scope="module")
def samples(dataset):
    return list(dataset.tuples("train"))


@pytest.fixture
def copied_directory(dataset, tmp_path):
    return shutil.copytree(dataset.metadata.directory, tmp_path / "copy")


def find_leg_pixel(sample):
    rows, columns = np.nonzero(sample.mask > 0.999)
    row = int(np.quantile(rows, 0.8))
    return row, int(np.median(columns[rows == row]))


def compute_leg_radiance(metadata, render):
    info = metadata.get_render_info(render)
    return compute_albedo(info.model.id) * compute_shading(info.panorama.id, info.light_yaw_deg)


@pytest.mark.parametrize("field", ["composite", "background"])
def test_image_equals_target_outside_mask(samples, field):
    for sample in samples:
        outside = sample.mask == 0
        np.testing.assert_array_equal(getattr(sample, field)[outside], sample.target[outside])


def test_background_is_black_under_figure(samples):
    assert max(sample.background[sample.mask > 0.999].max() for sample in samples) < 0.002


@pytest.mark.parametrize(("field", "role"), [("target", "target"), ("composite", "source")])
def test_figure_has_radiance_of_its_render(dataset, samples, field, role):
    tuples = dataset.tuples("train")
    for index, sample in enumerate(samples):
        expected = compute_leg_radiance(dataset.metadata, getattr(tuples.get_spec(index), role))
        actual = getattr(sample, field)[find_leg_pixel(sample)] ** 2.2
        assert actual == pytest.approx(expected, rel=0.003)


@pytest.mark.parametrize(
    ("image_field", "shading_field"), [("target", "shading"), ("composite", "source_shading")]
)
def test_albedo_times_shading_equals_image(samples, image_field, shading_field):
    for sample in samples:
        inside = sample.mask > 0.999
        expected = (sample.albedo * getattr(sample, shading_field))[inside]
        np.testing.assert_allclose(
            getattr(sample, image_field)[inside] ** 2.2, expected, atol=0.002
        )


def test_kept_materials_add_gloss(tmp_path):
    tuples = open_dataset(write_synthetic_dataset(tmp_path, materials="keep")).tuples("test")
    expected = compute_leg_radiance(tuples.metadata, tuples.get_target(0)) + GLOSS
    assert tuples[0].target[find_leg_pixel(tuples[0])] ** 2.2 == pytest.approx(expected, rel=0.003)


def test_illumination_is_centered_behind_figure(samples):
    for sample in samples:
        behind_deg = decode_azimuth_deg(sample.backdrop[find_leg_pixel(sample)])
        center_deg = decode_azimuth_deg(sample.illumination[32, 63:65].mean(0))
        assert abs(compute_angle_difference_deg(behind_deg, center_deg)) < 1


def test_source_is_another_lighting_of_same_pose(dataset):
    tuples = dataset.tuples("train")
    for spec in map(tuples.draw_spec, range(100)):
        other_lightings = {(spec.target.shard, lighting) for lighting in range(6)} - {spec.target}
        assert spec.source in other_lightings


def test_spec_needs_no_pixels(dataset, monkeypatch):
    monkeypatch.delattr(shard, "decode_exr")
    assert dataset.tuples("test").get_spec(0).name.startswith("test_model_0-")


@pytest.mark.parametrize("split", ["train", "test"])
def test_split_uses_only_its_own_assets(dataset, split):
    names = {name for sample in dataset.tuples(split) for name in (sample.model, sample.panorama)}
    assert {name.partition("_")[0] for name in names} == {split}


def test_panorama_without_ground_is_never_a_target(samples):
    assert GROUNDLESS_PANORAMA_ID not in {sample.panorama for sample in samples}


def test_panorama_without_ground_is_a_source(dataset):
    specs = map(dataset.tuples("train").draw_spec, range(50))
    sources = {dataset.metadata.get_render_info(spec.source).panorama.id for spec in specs}
    assert GROUNDLESS_PANORAMA_ID in sources


def test_renders_yields_every_lighting(dataset):
    assert len(list(dataset.renders())) == 4 * 6


def test_moved_dataset_gives_same_tuples_in_loader_process(samples, copied_directory):
    tuples = open_dataset(copied_directory).tuples("train")
    batch = next(
        iter(DataLoader(tuples, batch_size=4, num_workers=1, multiprocessing_context="fork"))
    )
    np.testing.assert_array_equal(batch.composite[3].numpy(), samples[3].composite)


def test_tuples_can_be_pickled_after_use(dataset):
    tuples = dataset.tuples("train")
    expected = tuples[3].composite
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(tuples))[3].composite, expected)


def test_seed_changes_placement(dataset, samples):
    assert (dataset.tuples("train", seed=1)[3].mask != samples[3].mask).any()


def draw_epoch_indices(tuples, epoch):
    return [tuples.draw_spec(epoch * len(tuples) + offset).index for offset in range(len(tuples))]


@pytest.mark.parametrize("epoch", [0, 1])
def test_epoch_draws_every_tuple_once(dataset, epoch):
    tuples = dataset.tuples("train")
    assert sorted(draw_epoch_indices(tuples, epoch)) == list(range(len(tuples)))


def test_epochs_differ_in_order(dataset):
    tuples = dataset.tuples("train")
    assert draw_epoch_indices(tuples, 0) != draw_epoch_indices(tuples, 1)


def test_partly_rendered_dataset_keeps_finished_split(samples, copied_directory):
    shutil.rmtree(copied_directory / "shards/test")
    assert len(open_dataset(copied_directory).tuples("train")) == len(samples)


def test_draw_from_unrendered_split_raises(copied_directory):
    shutil.rmtree(copied_directory / "shards/test")
    with pytest.raises(NoRendersError, match="no test tuples"):
        open_dataset(copied_directory).tuples("test").draw(0)


def test_draw_without_ground_raises(copied_directory):
    (copied_directory / "panoramas/ground.json").unlink()
    with pytest.raises(NoGroundError):
        open_dataset(copied_directory).tuples("train").draw(0)


def test_shadow_target_requires_stored_shadows(dataset):
    with pytest.raises(NoShadowsError):
        dataset.tuples("train", shadow="target")


def test_unknown_shard_index_raises(dataset):
    with pytest.raises(InvalidArgumentError, match="index 99"):
        dataset.tuples("train", shards=[99])
