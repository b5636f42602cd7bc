"""Weights files, including corrupt and untrusted ones."""

import pickle
import zipfile

import pytest
import safetensors.torch
import torch

from harmonize.errors import InvalidWeightsError, UnfinishedRunError
from harmonize.models.config import MODEL_CONFIGS, DirectSIDNetConfig, ParametricConfig
from harmonize.models.registry import build_model
from harmonize.models.upstream.checkpoints import MODULE_SOURCES
from harmonize.torch_files import load_tensor_file
from harmonize.weights import get_shipped_weights_path, load_model, save_weights
from shadeforge_core.errors import CorruptFileError, MissingFileError

CONFIG = ParametricConfig(width=4)
SIDNET_CONFIG = MODEL_CONFIGS["sidnet-small"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.safetensors"


@pytest.mark.parametrize(
    "config", [CONFIG, SIDNET_CONFIG, DirectSIDNetConfig.from_sizes(SIDNET_CONFIG)]
)
def test_saved_weights_load_with_their_config(path, config):
    tensors = build_model(config).state_dict()
    save_weights(path, config, tensors)
    model = load_model(path.parent)
    assert model.config == config
    torch.testing.assert_close(model.state_dict(), tensors, rtol=0, atol=0, check_stride=False)


@pytest.mark.parametrize("name", ["sidnet-photo", "sidnet-small", "parametric"])
def test_shipped_weights_have_the_named_family_and_at_most_20_mb(name):
    assert load_model(get_shipped_weights_path(name)).config.family == MODEL_CONFIGS[name].family
    assert get_shipped_weights_path(name).stat().st_size <= 20e6


def test_missing_file_is_rejected(path):
    with pytest.raises(MissingFileError, match="does not exist"):
        load_model(path)


def test_truncated_file_is_rejected(path):
    path.write_bytes(get_shipped_weights_path().read_bytes()[:100_000])
    with pytest.raises(InvalidWeightsError, match="corrupt"):
        load_model(path)


def test_file_without_header_is_rejected(path):
    safetensors.torch.save_file({"x": torch.ones(1)}, path)
    with pytest.raises(InvalidWeightsError, match="not a shadeforge"):
        load_model(path)


def test_tensors_of_another_config_are_rejected(path):
    save_weights(path, CONFIG.replace(width=8), build_model(CONFIG).state_dict())
    with pytest.raises(InvalidWeightsError, match="does not match"):
        load_model(path)


def test_infinite_weights_are_rejected(path):
    tensors = build_model(CONFIG).state_dict()
    tensors["entry.bias"][0] = torch.inf
    save_weights(path, CONFIG, tensors)
    with pytest.raises(InvalidWeightsError, match="infinite"):
        load_model(path)


def test_unfinished_run_error_names_latest_weights(tmp_path):
    (tmp_path / "latest.safetensors").touch()
    with pytest.raises(UnfinishedRunError, match=r"not finished.*latest"):
        load_model(tmp_path)


@pytest.mark.parametrize("tensor", [torch.ones(1).expand(10**6, 10**6), torch.eye(2).to_sparse()])
def test_mismatched_upstream_tensor_is_rejected_before_use(tmp_path, tensor):
    state = {"conv1.weight": tensor}
    for file_name, entry in MODULE_SOURCES.values():
        torch.save({"albedo": state, "rendering": state} if entry else state, tmp_path / file_name)
    with pytest.raises(InvalidWeightsError, match="does not match"):
        load_model(tmp_path)


def test_torch_file_with_wrong_crc_is_rejected(tmp_path):
    path = tmp_path / "tensors.pt"
    torch.save({"zeros": torch.zeros(10_000)}, path)
    assert not load_tensor_file(path)["zeros"].any()
    path.write_bytes(path.read_bytes().replace(bytes(1000), b"?" * 1000, 1))
    with pytest.raises(CorruptFileError):
        load_tensor_file(path)


def test_compressed_torch_file_is_rejected(tmp_path):
    path, compressed_path = tmp_path / "tensors.pt", tmp_path / "compressed.pt"
    torch.save({"zeros": torch.zeros(10_000)}, path)
    with (
        zipfile.ZipFile(path) as source,
        zipfile.ZipFile(compressed_path, "w", zipfile.ZIP_DEFLATED) as target,
    ):
        for name in source.namelist():
            target.writestr(name, source.read(name))
    with pytest.raises(CorruptFileError):
        load_tensor_file(compressed_path)


@pytest.mark.parametrize(
    "save_checkpoint", [torch.save, lambda content, path: path.write_bytes(pickle.dumps(content))]
)
def test_pickled_code_is_rejected_without_running(run_cli, tmp_path, save_checkpoint):
    marker_path, output_path = tmp_path / "marker", tmp_path / "out.safetensors"

    class MarkerWriter:
        def __reduce__(self):
            return marker_path.touch, ()

    save_checkpoint({"module.conv1.weight": MarkerWriter()}, tmp_path / "ckpt_sbm.pth")
    result = run_cli("import-weights", tmp_path, output_path)
    assert result.exit_code == 1
    assert "ckpt_sbm.pth is corrupt, older than torch 1.6, or holds more than" in result.stderr
    assert "from the authors" in result.stderr
    assert not marker_path.exists()
    assert not output_path.exists()
