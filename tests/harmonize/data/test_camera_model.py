import tarfile

import cv2
import imageio.v3 as iio
import numpy as np
import pytest
import torch

from datagen.dataset.reader import open_dataset
from datagen.formats.export import export_dataset
from harmonize.data.batch import map_tensors, to_float_tensor
from harmonize.data.camera_artifacts import compute_jpeg_error, get_quantization_steps
from harmonize.data.config import AugmentConfig
from harmonize.evaluation.config import EvaluationConfig
from harmonize.evaluation.sources import TupleSource
from shadeforge_core.imaging.color import quantize
from tests.harmonize.data.test_rendered import build_input_from_frame, open_training_dataset
from tests.support.synthetic_dataset import write_synthetic_dataset


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    path = tmp_path_factory.mktemp("sensor")
    return write_synthetic_dataset(path, model_count=2, panorama_count=10, sensor="separate")


@pytest.fixture(scope="module")
def batch_and_samples(directory):
    dataset = open_training_dataset(directory)
    batch = dataset.source.read_validation_batches(4)[0].compose(torch.device("cpu"))
    return batch, list(map(dataset.source.validation_tuples.draw, range(4)))


def build_inputs_from_frames(samples):
    inputs = list(map(build_input_from_frame, samples))
    return inputs[0]._make(map(torch.cat, zip(*inputs, strict=True)))


@pytest.mark.parametrize("field", ["composite", "target"])
def test_crop_matches_full_frame(batch_and_samples, field):
    batch, samples = batch_and_samples
    expected = build_inputs_from_frames(s._replace(composite=getattr(s, field)) for s in samples)
    actual = batch.target if field == "target" else batch.model_input.foreground
    is_opaque = (batch.model_input.mask * expected.mask > 0.99).expand_as(actual)
    assert (actual - expected.foreground)[is_opaque].abs().mean() < 0.015


def test_background_matches_full_frame(batch_and_samples):
    batch, samples = batch_and_samples
    actual, expected = batch.model_input, build_inputs_from_frames(samples)
    is_visible = (actual.hole + expected.hole) == 0
    assert ((actual.background - expected.background) * is_visible).abs().mean() < 0.005


def test_already_right_input_equals_target(directory):
    batch = open_training_dataset(directory, AugmentConfig(already_right=1)).load_batch(range(4))
    torch.testing.assert_close(batch.model_input.foreground, batch.target)


def test_example_does_not_depend_on_its_batch(directory):
    dataset = open_training_dataset(directory)
    expected = map_tensors(lambda tensor: tensor[3:], dataset.load_batch(range(6)))
    # Rounding errors can move a JPEG coefficient across a quantization threshold.
    torch.testing.assert_close(dataset.load_batch(range(3, 6)), expected, atol=0.02, rtol=0)


def test_camera_model_runs_on_another_device(directory):
    batch = open_training_dataset(directory).load_batch(range(4), torch.device("meta"))
    assert {tensor.device.type for tensor in (*batch.model_input, batch.target)} == {"meta"}


@pytest.mark.parametrize("quality", [50, 75, 90])
def test_jpeg_error_matches_libjpeg(quality):
    pixels = np.random.default_rng(0).integers(90, 160, (20, 30), np.uint8)
    payload = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    expected = cv2.imdecode(payload, cv2.IMREAD_GRAYSCALE) - pixels.astype(float)
    steps = to_float_tensor([get_quantization_steps(quality)])
    actual = 255 * compute_jpeg_error(to_float_tensor(pixels[None, None] / 255), steps)[0, 0]
    assert np.corrcoef(actual.numpy().ravel(), expected.ravel())[0, 1] > 0.9


@pytest.fixture(scope="module")
def small_directory(tmp_path_factory):
    path = tmp_path_factory.mktemp("small")
    return write_synthetic_dataset(path, model_count=1, size="64x48", sensor="separate")


@pytest.mark.parametrize("field", ["composite", "target"])
def test_evaluation_reads_pixels_of_reader(small_directory, field):
    actual = TupleSource(small_directory, EvaluationConfig()).load_example(1)
    expected = open_dataset(small_directory).tuples("test")[1]
    assert np.array_equal(getattr(actual, field), getattr(expected, field))


def test_webdataset_export_has_pixels_of_reader(small_directory, tmp_path):
    export_dataset(small_directory, tmp_path, "webdataset", allow_restricted=True, worker_count=1)
    with tarfile.open(min(tmp_path.rglob("*test*.tar"))) as archive:
        name = next(name for name in archive.getnames() if name.endswith(".composite.png"))
        actual = iio.imread(archive.extractfile(name).read())
    samples = open_dataset(small_directory).tuples("test")
    assert any(np.array_equal(actual, quantize(sample.composite)) for sample in samples)


def test_unrelated_background_has_camera_model(small_directory):
    source = TupleSource(small_directory, EvaluationConfig())
    actual = source.load_unrelated_background(source.load_example(0).info)
    assert any(
        np.array_equal(actual[sample.mask == 0], sample.target[sample.mask == 0])
        for sample in source.tuples
    )
