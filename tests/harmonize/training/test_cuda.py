import numpy as np
import pytest
import torch

from harmonize.training.config import RuntimeConfig, TrainConfig
from harmonize.training.cuda_graph import CudaGraphFunction
from harmonize.training.trainer import train_model
from tests.support.training import STORED_DATASET, load_run_weights

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize(
    "options", [{}, {"preset": "paper", "dropout": 0}, {"model": "parametric"}], ids=str
)
def test_graph_replay_gives_the_losses_of_eager_steps(options, tmp_path, monkeypatch):
    config = TrainConfig(steps=8, batch=4, crop_px=64, precision="float32", **options)

    def collect_losses(run_directory):
        runtime = RuntimeConfig(device="cuda", workers=2)
        history = train_model(STORED_DATASET, run_directory, config, runtime).history
        return [entry.total_loss for entry in history.points]

    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    replayed_losses = collect_losses(tmp_path / "replayed")
    monkeypatch.setattr(CudaGraphFunction, "__call__", lambda self, *args: self.function(*args))
    np.testing.assert_allclose(replayed_losses, collect_losses(tmp_path / "eager"), rtol=0.01)


def test_run_resumes_on_another_device(tmp_path):
    for step_count, device in ((4, "cuda"), (6, "cpu"), (8, "cuda")):
        config = TrainConfig(steps=step_count, batch=2, crop_px=64)
        runtime = RuntimeConfig(device=device, workers=0)
        history = train_model(STORED_DATASET, tmp_path, config, runtime).history
    assert [entry.step for entry in history.points] == list(range(1, 9))
    assert all(weight.isfinite().all() for weight in load_run_weights(tmp_path).values())
