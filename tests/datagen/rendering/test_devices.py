"""Device selection on simulated nodes. Only the probe, which queries Cycles, is replaced."""

from collections import Counter
from dataclasses import replace

import pytest

from datagen.blender_client.rendering import render_shard
from datagen.dataset.metadata import DatasetMetadata
from datagen.rendering import devices
from datagen.rendering.devices import distribute_workers, find_gpus, select_gpus
from datagen.transport.devices import CudaDevice
from shadeforge_core.errors import DeviceUnavailableError
from shadeforge_core.workers.config import Gpu, WorkerConfig
from shadeforge_core.workers.worker import Worker

VISIBLE = "CUDA_VISIBLE_DEVICES"


def simulate_gpus(gpu_count, device="auto", backends=("cuda", "optix"), **environment):
    def probe_gpus(backend, pin):
        visible = (environment | dict(pin)).get(VISIBLE)
        names = range(gpu_count) if visible is None else filter(None, visible.split(","))
        indices = [int(str(name).removeprefix("GPU-")) for name in names if backend in backends]
        return [Gpu(f"bus{index}", "H100") for index in indices if index < gpu_count]

    return select_gpus(device, probe_gpus, environment)


def distribute_on_node(gpu_configs, **overrides):
    node = {"cpu_count": 64, "max_workers": 256}
    workload = {"job_count": 999, "workers_per_gpu": 8, "worker_count": None}
    return distribute_workers(gpu_configs, **node | workload | overrides)


@pytest.fixture
def require_no_gpu(require_blender):
    if find_gpus("auto"):
        pytest.skip("this machine has a GPU")


@pytest.mark.parametrize(
    ("limits", "expected_threads"),
    [({}, [1, 1, 1, 1]), ({"job_count": 1}, [4]), ({"max_workers": 2}, [2, 2])],
)
def test_cpus_are_divided_among_workers(limits, expected_threads):
    configs = distribute_on_node([], cpu_count=4, **limits)
    assert configs == [WorkerConfig("cpu", thread_count=count) for count in expected_threads]


@pytest.mark.parametrize("device", ["gpu", "optix", "cuda", "hip", "oneapi", "metal"])
def test_missing_device_is_error(device):
    with pytest.raises(DeviceUnavailableError, match=device):
        simulate_gpus(0, device)


@pytest.mark.parametrize("environment", [{"SLURM_JOB_GPUS": "0"}, {VISIBLE: "3"}])
def test_gpu_job_never_falls_back_to_cpu(environment):
    with pytest.raises(DeviceUnavailableError, match="gives this job a GPU"):
        simulate_gpus(0, **environment)


def test_cpu_can_be_requested_in_gpu_job():
    assert simulate_gpus(0, "cpu", SLURM_JOB_GPUS="0") == []


def test_empty_visibility_variable_selects_cpu():
    assert simulate_gpus(1, **{VISIBLE: ""}) == []


def test_backends_are_tried_in_order():
    order = ["optix", "cuda", "hip", "oneapi", "metal"]
    assert [simulate_gpus(1, backends=order[start:])[0].backend for start in range(5)] == order


def test_requested_backend_overrides_order():
    assert simulate_gpus(1, "cuda")[0].backend == "cuda"


@pytest.mark.parametrize(
    ("memory_gb", "is_exclusive", "transport_bytes", "expected_count"),
    [
        (80, False, 1 << 30, 16),  # one for each core
        (10, False, 1 << 30, 5),  # a MIG slice
        (10, False, 4 << 30, 2),
        (2, False, 4 << 30, 1),
        (80, True, 1 << 30, 1),
        (80, False, None, 2),  # Cycles
        (10, False, None, 1),
        (80, True, None, 1),
    ],
)
def test_workers_fit_gpu_memory(
    monkeypatch, memory_gb, is_exclusive, transport_bytes, expected_count
):
    gpu = CudaDevice("H100", memory_gb << 30, is_exclusive)
    monkeypatch.setattr(devices, "_list_cuda_devices", lambda: [gpu])
    monkeypatch.setattr(devices, "find_gpus", lambda device: simulate_gpus(1))
    monkeypatch.setattr(devices, "get_cpu_count", lambda: 16)
    monkeypatch.setattr(devices, "get_available_memory_bytes", lambda: 128 << 30)
    configs = devices.create_worker_configs("auto", 999, transport_bytes=transport_bytes)
    assert [config.gpu.name for config in configs] == ["H100"] * expected_count


@pytest.mark.parametrize(
    ("environment", "expected_ids"), [({}, ["0", "1"]), ({VISIBLE: "5,GPU-2"}, ["5", "GPU-2"])]
)
def test_transport_workers_see_one_visible_gpu(environment, expected_ids):
    configs = devices.pin_cuda_devices([CudaDevice("H100", 80 << 30, False)] * 2, environment)
    assert [config.environment[VISIBLE] for config in configs] == expected_ids


def test_transport_in_gpu_job_never_falls_back_to_cpu(monkeypatch, require_no_gpu):
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    with pytest.raises(DeviceUnavailableError, match="gives this job a GPU"):
        devices.find_transport_gpus("auto")


def test_eight_gpus_are_all_used_and_pinned():
    configs = distribute_on_node(simulate_gpus(8))
    pins = Counter((config.gpu.id, config.environment[VISIBLE]) for config in configs)
    assert pins == {(f"bus{index}", str(index)): 8 for index in range(8)}
    assert sum(config.thread_count for config in configs) == 64


def test_every_gpu_gets_worker_with_few_cpus():
    assert len({config.gpu for config in distribute_on_node(simulate_gpus(8), cpu_count=2)}) == 8


def test_pins_stay_within_visible_devices():
    configs = simulate_gpus(8, **{VISIBLE: "5,GPU-2"})
    pins = {config.environment[VISIBLE]: config.gpu.id for config in configs}
    assert pins == {"5": "bus5", "GPU-2": "bus2"}


def test_render_rejects_absent_gpu(run_cli, planned_dataset, require_no_gpu):
    assert "--device cuda" in run_cli("render", planned_dataset, "--device", "cuda").stderr


@pytest.mark.parametrize(
    ("engine", "message"), [("cycles", "cuda H100"), ("transport", "cannot use the GPU")]
)
def test_worker_rejects_absent_gpu(planned_dataset, require_no_gpu, engine, message):
    spec = replace(DatasetMetadata.load(planned_dataset).get_shard_spec(0), engine=engine)
    with (
        Worker(WorkerConfig("cuda", gpu=Gpu("bus0", "H100"))) as worker,
        pytest.raises(DeviceUnavailableError, match=message),
    ):
        render_shard(worker, spec, planned_dataset, 60, print)
