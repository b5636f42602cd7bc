import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from datagen.dataset.manifest import GroundAnnotations
from harmonize.data import rendered
from harmonize.data.augment import create_identity_spec
from harmonize.data.batch import map_tensors
from harmonize.data.config import NO_AUGMENTATION, AugmentConfig
from harmonize.data.dataset import TrainingDataset
from harmonize.models.config import MODEL_CONFIGS
from harmonize.preprocessing import (
    CropTransform,
    build_model_input,
    estimate_foreground,
    resize_background,
    to_tensor,
)
from shadeforge_core.imaging.color import to_display
from tests.support.synthetic_dataset import GLOSS, compute_albedo, write_synthetic_dataset

MODEL_CONFIG = MODEL_CONFIGS["sidnet-small"]
DEFAULT_AUGMENTATION = AugmentConfig()
LEG_PIXEL = np.s_[..., 100, 32]


def open_training_dataset(directory, config=DEFAULT_AUGMENTATION, **options):
    return TrainingDataset(directory, MODEL_CONFIG, config, **{"seed": 0} | options)


def load_with_spec(directory, monkeypatch, **changes):
    spec = replace(create_identity_spec(), **changes)
    monkeypatch.setattr(rendered, "sample_augment_spec", lambda config, rng: spec)
    return open_training_dataset(directory).load_batch(range(8))


def test_close_up_is_cut_off_at_the_bottom_of_the_crop(synthetic_directory, monkeypatch):
    whole, close_up = (
        load_with_spec(synthetic_directory, monkeypatch, visible_fraction=fraction).model_input.mask
        for fraction in (1, 0.4)
    )
    assert not whole[..., -1, :].any()
    assert close_up[..., -1, :].amax(-1).gt(0.9).all()


def build_input_from_frame(sample):
    """Preprocess a full frame, as inference does."""
    preprocessing = MODEL_CONFIG.preprocessing
    transform = CropTransform.from_mask(sample.mask, preprocessing)
    foreground = estimate_foreground(sample.composite, sample.mask, to_display(sample.backdrop))
    layers = (
        transform.to_crop(foreground),
        transform.to_crop(sample.mask[transform.box]),
        *resize_background(sample.composite, sample.mask, preprocessing),
    )
    return build_model_input(*(to_tensor(layer)[None] for layer in layers), preprocessing)


@pytest.fixture(scope="module")
def augmented_batch(synthetic_directory):
    return open_training_dataset(synthetic_directory).load_batch(range(16))


@pytest.fixture(scope="module")
def crop_and_frame_inputs(synthetic_directory):
    dataset = open_training_dataset(synthetic_directory)
    model_input = dataset.load_validation_batches(4)[0].model_input
    samples = map(dataset.source.validation_tuples.draw, range(4))
    layers = zip(*map(build_input_from_frame, samples), strict=True)
    return model_input, model_input._make(map(torch.cat, layers))


def test_crop_foreground_matches_inference(crop_and_frame_inputs):
    actual, expected = crop_and_frame_inputs
    error = (actual.foreground - expected.foreground).abs() * actual.mask * expected.mask
    assert error.mean() < 0.001


@pytest.mark.parametrize(("field", "tolerance"), [("mask", 0.02), ("hole", 0.005)])
def test_crop_coverage_matches_inference(crop_and_frame_inputs, field, tolerance):
    actual, expected = (getattr(model_input, field) for model_input in crop_and_frame_inputs)
    assert (actual - expected).abs().mean() < tolerance


def test_background_matches_inference(crop_and_frame_inputs):
    actual, expected = crop_and_frame_inputs
    is_visible = (actual.hole + expected.hole) == 0
    assert ((actual.background - expected.background) * is_visible).abs().max() < 0.005


def test_validation_is_not_augmented(synthetic_directory):
    dataset = open_training_dataset(synthetic_directory)
    albedo = dataset.load_validation_batches(1)[0].albedo[0][LEG_PIXEL] ** 2.2
    expected = compute_albedo(dataset.source.validation_tuples.draw(0).model)
    assert albedo.numpy() == pytest.approx(expected, rel=0.002)


def test_small_validation_split_is_drawn_for_six_epochs(synthetic_directory):
    batches = open_training_dataset(synthetic_directory).load_validation_batches(10)
    assert [len(batch.target) for batch in batches] == [10, 10, 4]


def test_augmented_target_is_albedo_times_shading(augmented_batch):
    product = augmented_batch.albedo * augmented_batch.shading / 0.588 ** (1 / 2.2)
    error = (product.clamp(max=1) - augmented_batch.target) * augmented_batch.model_input.mask
    assert error.abs().max() < 0.001


def test_background_is_black_in_hole(augmented_batch):
    assert not (augmented_batch.model_input.background * augmented_batch.model_input.hole).any()


def test_recolour_changes_every_albedo(synthetic_directory):
    plain, recolored = (
        open_training_dataset(synthetic_directory, config).load_batch(range(8)).albedo[LEG_PIXEL]
        for config in (NO_AUGMENTATION, NO_AUGMENTATION.replace(recolour=1))
    )
    assert (plain - recolored).abs().amax(1).min() > 0.02


def test_clothing_transfer_takes_albedo_of_neighbor(synthetic_directory, monkeypatch):
    plain = load_with_spec(synthetic_directory, monkeypatch).albedo[LEG_PIXEL]
    actual = load_with_spec(synthetic_directory, monkeypatch, transfers_clothing=True).albedo
    expected = plain[torch.arange(len(plain)) ^ 1]
    torch.testing.assert_close(actual[LEG_PIXEL], expected, atol=1e-3, rtol=0)


def test_already_right_makes_input_equal_target(synthetic_directory):
    dataset = open_training_dataset(synthetic_directory, AugmentConfig(already_right=1))
    batch = dataset.load_batch(range(4))
    torch.testing.assert_close(batch.model_input.foreground, batch.target)


@pytest.mark.parametrize(
    "get_linear_image",
    [
        lambda batch: batch.target**2.2,
        lambda batch: batch.shading**2.2,
        lambda batch: batch.model_input.background**2.2,
        lambda batch: batch.panorama,
    ],
    ids=["target", "shading", "background", "panorama"],
)
def test_target_gain_scales_image(synthetic_directory, monkeypatch, get_linear_image):
    gain = np.array([0.5, 0.7, 0.9], np.float32)
    plain = get_linear_image(load_with_spec(synthetic_directory, monkeypatch))
    actual = get_linear_image(load_with_spec(synthetic_directory, monkeypatch, target_gain=gain))
    torch.testing.assert_close(actual, plain * torch.from_numpy(gain)[:, None, None])


def test_mirroring_flips_all_images_together(synthetic_directory, monkeypatch):
    def list_images(batch):
        foregrounds = batch.model_input.foreground, batch.target, batch.albedo, batch.shading
        masked = [image * batch.model_input.mask for image in foregrounds]
        return [*masked, *batch.model_input[1:], batch.panorama]

    plain = list_images(load_with_spec(synthetic_directory, monkeypatch))
    mirrored = list_images(load_with_spec(synthetic_directory, monkeypatch, is_mirrored=True))
    torch.testing.assert_close(mirrored, [image.flip(3) for image in plain], atol=1e-3, rtol=0)


def test_gloss_survives_recoloring(tmp_path):
    directory = write_synthetic_dataset(tmp_path, materials="keep")
    batch = open_training_dataset(directory, NO_AUGMENTATION.replace(recolour=1)).load_batch(
        range(4)
    )
    gloss = batch.target**2.2 - (batch.albedo * batch.shading) ** 2.2 / 0.588
    assert gloss[LEG_PIXEL].numpy() == pytest.approx(GLOSS, abs=1e-3)


def test_example_does_not_depend_on_its_batch(synthetic_directory, augmented_batch):
    actual = open_training_dataset(synthetic_directory).load_batch(range(3, 8))
    expected = map_tensors(lambda tensor: tensor[3:8], augmented_batch)
    torch.testing.assert_close(actual, expected, atol=2e-3, rtol=0)


def test_composition_runs_on_another_device(synthetic_directory):
    """The meta device rejects mixing with CPU tensors, and any read of pixel values."""
    dataset = open_training_dataset(synthetic_directory, AugmentConfig(recolour=0.5))
    batch = dataset.load_batch(range(16), torch.device("meta"))
    assert {tensor.device.type for tensor in (*batch.model_input, *batch[1:-1])} == {"meta"}


def test_digest_changes_with_ground(synthetic_directory, tmp_path):
    directory = shutil.copytree(synthetic_directory, tmp_path / "copy")
    path = directory / "panoramas/ground.json"
    previous_digest = open_training_dataset(directory).compute_digest()
    grounds = GroundAnnotations.load(path).panoramas
    grounds = {name: ground.replace(camera_height_m=1.5) for name, ground in grounds.items()}
    GroundAnnotations(panoramas=grounds).save(path)
    assert open_training_dataset(directory).compute_digest() != previous_digest


def test_digest_does_not_depend_on_directory(synthetic_directory, tmp_path):
    copy = open_training_dataset(shutil.copytree(synthetic_directory, tmp_path / "copy"))
    assert copy.compute_digest() == open_training_dataset(synthetic_directory).compute_digest()
