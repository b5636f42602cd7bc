"""Our modules, importer and metrics against values from the SIDNet authors' own code."""

import csv
import zlib

import numpy as np
import pytest
import torch

from harmonize.metrics import compute_authors_scores
from harmonize.models.sidnet import combine_bases
from harmonize.weights import load_model


def make_reference_tensor(module_name, key, shape):
    """Return the weights with which the reference outputs were computed."""
    seed = zlib.crc32(f"{module_name}.{key}".encode())
    values = np.random.RandomState(seed).standard_normal(shape)
    if len(shape) > 1:
        return torch.tensor(values / np.sqrt(np.prod(shape[1:])), dtype=torch.float32)
    return torch.tensor(key.endswith("weight") + 0.1 * values, dtype=torch.float32)


def load_tensors(path):
    return {name: torch.from_numpy(array) for name, array in np.load(path).items()}


@pytest.fixture(scope="module")
def checkpoint_directory(reference_data_directory, tmp_path_factory):
    """The reference weights, laid out like the authors' download."""
    states = {}
    with (reference_data_directory / "reference" / "sidnet_keys.tsv").open() as stream:
        for module_name, key, shape in list(csv.reader(stream, delimiter="\t"))[1:]:
            tensor = make_reference_tensor(module_name, key, tuple(map(int, shape.split("x"))))
            states.setdefault(module_name, {})[f"module.{key}"] = tensor
    # Both light encoders have one architecture. A negated output layer tells them apart.
    states["iem"] = {
        key: -tensor if ".output.4." in key else tensor for key, tensor in states["biem"].items()
    }
    states["aem_rm"] = {"albedo": states.pop("aem"), "rendering": states.pop("rm")}
    directory = tmp_path_factory.mktemp("checkpoints")
    for name, state in states.items():
        torch.save(state, directory / f"ckpt_{name}.pth")
    return directory


@torch.no_grad()
def test_imported_modules_reproduce_upstream_outputs(
    run_cli, checkpoint_directory, reference_data_directory, tmp_path
):
    path = tmp_path / "imported.safetensors"
    assert run_cli("import-weights", checkpoint_directory, path).exit_code == 0
    model = load_model(path)
    expected = load_tensors(reference_data_directory / "reference" / "sidnet_outputs.npz")
    foreground, background = expected.pop("foreground"), expected.pop("background")
    bases, descriptor = model.shading_bases(foreground)[0], model.background_encoder(background)
    shading = combine_bases(descriptor, bases)
    albedo, albedo_features = model.albedo_estimator(foreground)
    inputs = model.select_renderer_inputs(albedo_features, albedo, shading, background, foreground)
    actual = {
        "bases": bases,
        "descriptor": descriptor.mT,
        "shading": shading,
        "albedo": albedo,
        "albedo_feature": albedo_features,
        "output": model.renderer(torch.cat(inputs, 1))[0],
    }
    difference = max(float((actual[name] - expected[name]).abs().max()) for name in actual)
    print(f"largest difference of the modules: {difference:.1e}")
    torch.testing.assert_close(actual, {name: expected[name] for name in actual}, rtol=0, atol=1e-4)
    torch.testing.assert_close(model.encode_panorama(background), -descriptor)


def test_authors_protocol_reproduces_upstream_scores(reference_data_directory):
    expected = load_tensors(reference_data_directory / "reference" / "sidnet_metrics.npz")
    scores = compute_authors_scores(expected["prediction"], expected["target"], expected["mask"])
    for name, score in scores.items():
        print(f"difference of {name}: {abs(float(score) - float(expected[name])):.1e}")
        assert float(score) == pytest.approx(float(expected[name]), abs=1e-4), name
