"""Weights of format 1 load, and give the outputs that they gave when they were stored."""

import csv

import numpy as np
import pytest
import torch

from harmonize.inference import Harmonizer
from harmonize.models.config import MODEL_CONFIGS, DirectSIDNetConfig, migrate_v1
from harmonize.models.registry import build_model
from harmonize.photos.config import HarmonizeOptions
from harmonize.photos.photo import Composite
from harmonize.photos.pipeline import PhotoPipeline
from harmonize.weights import load_model

CONFIGS = {
    "ratio": MODEL_CONFIGS["sidnet-small"],
    "direct": DirectSIDNetConfig.from_sizes(MODEL_CONFIGS["sidnet-small"]),
    "parametric": MODEL_CONFIGS["parametric"],
}


@pytest.mark.parametrize("design", CONFIGS)
def test_parameter_keys_order_and_roles_are_unchanged(stored_directory, design):
    """Checkpoints store optimizer state by parameter index, so the order is part of the format."""
    torch.manual_seed(0)
    model = build_model(CONFIGS[design])
    hidden_weights = set(model.get_hidden_weights())
    rows = [
        {
            "key": key,
            "shape": "x".join(map(str, parameter.shape)),
            "optimizer": "muon" if parameter in hidden_weights else "adam",
            "initial_value": "nonzero" if parameter.any() else "zero",
        }
        for key, parameter in model.state_dict(keep_vars=True).items()
    ]
    with (stored_directory / "models" / f"{design}-parameters.tsv").open() as stream:
        assert rows == list(csv.DictReader(stream, delimiter="\t"))


@pytest.mark.parametrize("design", CONFIGS)
def test_stored_weights_give_the_stored_pixels(stored_directory, design):
    arrays = np.load(stored_directory / "models" / "pipeline-outputs.npz")
    path, mask = stored_directory / "weights" / f"{design}.safetensors", arrays["mask"]
    harmonizer = Harmonizer.load(path, "cpu", "float32")
    pipeline = PhotoPipeline(harmonizer, HarmonizeOptions(restraint=False))
    pixels = pipeline.harmonize(Composite.from_arrays(arrays["composite"], mask)).photo.pixels
    np.testing.assert_allclose(pixels[mask > 0], arrays[design], atol=5e-4)
    # These were stored with the float mask. The pipeline rounds it to 8 bits, which shifts edges.
    np.testing.assert_allclose(pixels[mask > 0.5], np.load(path.with_suffix(".npy")), atol=0.012)


def test_shipped_sidnet_small_gives_the_stored_pixels_of_the_network_alone(stored_directory):
    arrays = np.load(stored_directory / "models" / "shipped-outputs.npz")
    pipeline = PhotoPipeline(Harmonizer.load(None, "cpu", "float32", "sidnet-small"))
    result = pipeline.harmonize(Composite.from_arrays(arrays["composite"], arrays["mask"]))
    expected = arrays["sidnet-small-unrestrained"]
    np.testing.assert_allclose(result.photo.pixels[arrays["mask"] > 0], expected, atol=1)


def test_header_without_cues_gets_the_original_encoder_size(stored_directory):
    config = load_model(stored_directory / "weights" / "ratio.safetensors").config
    assert config.cues.model_dump() == {
        "side_px": 32,
        "layers": ((24, 3, 2), (48, 3, 2), (48, 1, 1)),
        "hidden": 64,
    }


@pytest.mark.parametrize("design", CONFIGS)
def test_migration_preserves_a_complete_config(design):
    assert migrate_v1(CONFIGS[design].model_dump()) == CONFIGS[design].model_dump()
