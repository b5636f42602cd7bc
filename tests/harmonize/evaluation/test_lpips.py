import hashlib
import logging

import pytest
import torch
import torchvision

from harmonize.evaluation import lpips
from harmonize.evaluation.config import EvaluationConfig
from harmonize.evaluation.lpips import LpipsMetric, load_lpips_metric
from shadeforge_core.errors import CorruptFileError, InvalidFileError
from tests.support.training import STORED_DATASET

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def alexnet_path(tmp_path_factory):
    """Random weights in the layout of torchvision's download."""
    path = tmp_path_factory.mktemp("lpips") / "alexnet.pth"
    torch.manual_seed(0)
    with torch.device("meta"):  # avoids allocating the large classifier
        features = torchvision.models.alexnet().features
    features.to_empty(device="cpu")
    for parameter in features.parameters():
        torch.nn.init.normal_(parameter, std=0.02)
    torch.save(features.state_dict(prefix="features."), path)
    return path


@torch.no_grad()
def test_unchanged_background_dilutes_only_the_unmasked_distance(alexnet_path):
    metric = LpipsMetric("alex", alexnet_path, CPU)
    target, mask = torch.rand(1, 3, 192, 192), torch.zeros(1, 1, 192, 192)
    mask[..., 64:128, 64:128] = 1
    predictions = torch.cat([target, target * (1 - 0.8 * mask)])
    masked = metric.compute_distances(predictions, target, mask)
    unmasked = metric.compute_distances(predictions, target, None)
    assert masked[0] < 1e-6
    assert 0 < unmasked[1] < masked[1] / 2


def test_missing_backbone_is_omitted_with_a_warning(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    with caplog.at_level(logging.WARNING):
        assert load_lpips_metric(EvaluationConfig(), CPU) is None
    assert "LPIPS is omitted" in caplog.text


def test_weights_of_another_backbone_are_rejected(alexnet_path):
    with pytest.raises(InvalidFileError, match="does not hold that backbone"):
        LpipsMetric("vgg", alexnet_path, CPU)


@pytest.mark.parametrize("protocol", ["corrected", "authors"])
def test_table_names_the_backbone_and_protocol(run_cli, alexnet_path, protocol):
    args = ["--split", "train", "--limit", 1, "--protocol", protocol]
    stdout = run_cli("evaluate", STORED_DATASET, *args, "--lpips-weights", alexnet_path).stdout
    assert "LPIPS-alex" in stdout
    assert f"Protocol {protocol}-v" in stdout


def test_old_format_is_loaded_only_with_the_known_hash(alexnet_path, tmp_path, monkeypatch):
    path = tmp_path / "old.pth"
    options = {"_use_new_zipfile_serialization": False, "pickle_protocol": 1}
    torch.save(torch.load(alexnet_path), path, **options)
    with pytest.raises(CorruptFileError, match="add `download`"):
        LpipsMetric("alex", path, CPU)
    sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
    monkeypatch.setattr(lpips, "TORCHVISION_VGG_SHA256", sha256)
    assert LpipsMetric("alex", path, CPU).backbone == "alex"
