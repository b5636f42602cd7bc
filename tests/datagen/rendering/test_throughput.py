import pytest

from datagen.dataset.cost_model import estimate_core_seconds
from datagen.dataset.metadata import DatasetMetadata
from datagen.dataset.plan import ENGINES
from datagen.rendering.throughput import estimate_wall_seconds, record_throughput
from shadeforge_core.workers.config import Gpu, WorkerConfig

GPU_WORKERS = [WorkerConfig("optix", 2, Gpu(gpu_id, "H100")) for gpu_id in "0101"]


@pytest.fixture
def metadata(planned_dataset, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return DatasetMetadata.load(planned_dataset)


def record_both_engines(core_seconds, elapsed_s):
    for engine in ENGINES:
        record_throughput(GPU_WORKERS, engine, core_seconds, elapsed_s)


def test_estimate_uses_latest_rate_of_node(metadata):
    record_both_engines(500, 100)
    record_both_engines(2000, 100)
    expected_s = pytest.approx(estimate_core_seconds(metadata).sum() / 20)
    assert estimate_wall_seconds(metadata) == {"2 x H100 with 8 CPU cores": expected_s}


def test_short_run_is_not_recorded(metadata):
    record_both_engines(20, 5)
    assert estimate_wall_seconds(metadata) == {}


def test_corrupt_records_are_ignored(metadata, tmp_path):
    record_both_engines(500, 100)
    (tmp_path / "cache/shadeforge/throughput.json").write_text("{")
    assert estimate_wall_seconds(metadata) == {}
