"""Finding GPUs, and assigning a device and threads to each worker."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache

from datagen.blender_client.rendering import list_gpus
from datagen.rendering.config import Device
from datagen.transport.devices import CudaDevice, list_cuda_devices
from shadeforge_core.errors import DeviceUnavailableError
from shadeforge_core.resources import get_available_memory_bytes, get_cpu_count
from shadeforge_core.workers.config import Gpu, WorkerConfig
from shadeforge_core.workers.threads import map_threads
from shadeforge_core.workers.worker import Worker, WorkerError

GPU_BACKENDS = ("optix", "cuda", "hip", "oneapi", "metal")
"""In order of preference."""
VISIBILITY_VARIABLES = {
    "optix": "CUDA_VISIBLE_DEVICES",
    "cuda": "CUDA_VISIBLE_DEVICES",
    "hip": "HIP_VISIBLE_DEVICES",
    "oneapi": "ZE_AFFINITY_MASK",
}
SLURM_GPU_VARIABLES = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_GPUS_ON_NODE")
NVIDIA_DEVICES = ("auto", "gpu", "optix", "cuda")
"""The values of `device` that include NVIDIA GPUs, the only ones that the transport engine uses."""
WORKER_MEMORY_BYTES = 2 << 30
# While one Cycles worker loads or writes, another uses their GPU. Each has its own path states.
CYCLES_WORKERS_PER_GPU, CYCLES_GPU_MEMORY_BYTES = 2, 6 << 30
GPU_CONTEXT_BYTES = 1 << 30

GpuProbe = Callable[[str, Mapping[str, str]], list[Gpu]]
"""Lists a backend's GPUs as a new process with additional environment variables sees them."""


def find_gpus(device: Device) -> list[WorkerConfig]:
    """Return one config for each GPU that Cycles can use. An empty list selects the CPU."""
    with Worker() as unpinned_worker:

        def probe_gpus(backend: str, environment: Mapping[str, str]) -> list[Gpu]:
            with Worker(WorkerConfig(environment=environment)) as pinned_worker:
                try:
                    return list_gpus(pinned_worker if environment else unpinned_worker, backend)
                except WorkerError as error:
                    raise DeviceUnavailableError(
                        f"listing the {backend} GPUs failed: {error}. Check the driver."
                    ) from None

        return select_gpus(device, probe_gpus, os.environ)


def select_gpus(
    device: Device, probe: GpuProbe, environment: Mapping[str, str]
) -> list[WorkerConfig]:
    """Return one config for each GPU of the first backend that has any."""
    if device == "cpu":
        return []
    for backend in GPU_BACKENDS if device in ("auto", "gpu") else (device,):
        if gpus := probe(backend, {}):
            return _pin_gpus(backend, gpus, probe, environment)
    if device != "auto":
        raise DeviceUnavailableError(f"`device` {device}: Cycles finds no such device.")
    if name := find_granting_variable(environment):
        raise DeviceUnavailableError(f"{name} gives this job a GPU, and Cycles finds none.")
    return []


def find_transport_gpus(device: Device) -> list[WorkerConfig]:
    """Return one config for each GPU that the transport engine uses. An empty list is the CPU."""
    if device in NVIDIA_DEVICES and (cuda_devices := _list_cuda_devices()):
        return pin_cuda_devices(cuda_devices, os.environ)
    if device != "auto" or find_granting_variable(os.environ):
        find_gpus(device)  # raises an error unless Cycles finds a GPU of another vendor
    return []


def pin_cuda_devices(
    cuda_devices: Sequence[CudaDevice], environment: Mapping[str, str]
) -> list[WorkerConfig]:
    """Give each device the environment that hides all the others."""
    variable_name = VISIBILITY_VARIABLES["optix"]
    gpu_ids = _list_visible_ids(environment.get(variable_name, ""), len(cuda_devices))
    return [
        WorkerConfig("optix", gpu=Gpu(gpu_id, device.name), environment={variable_name: gpu_id})
        for gpu_id, device in zip(gpu_ids, cuda_devices, strict=False)
    ]


def create_worker_configs(
    device: Device,
    job_count: int,
    *,
    transport_bytes: int | None = None,
    worker_count: int | None = None,
) -> list[WorkerConfig]:
    """Size a pool for Cycles, or for transport jobs whose arrays take `transport_bytes`."""
    cpu_count, worker_bytes = get_cpu_count(), WORKER_MEMORY_BYTES
    if transport_bytes is None:
        gpu_configs = find_gpus(device)
        workers_per_gpu, gpu_bytes = CYCLES_WORKERS_PER_GPU, CYCLES_GPU_MEMORY_BYTES
    else:
        # Capturing and compressing keep a core busy, so a GPU serves as many workers as fit.
        gpu_configs = find_transport_gpus(device)
        workers_per_gpu, gpu_bytes = cpu_count, GPU_CONTEXT_BYTES + transport_bytes
        worker_bytes = max(worker_bytes, 0 if gpu_configs else transport_bytes + (1 << 30))
    if gpu_configs and gpu_configs[0].backend in NVIDIA_DEVICES:
        limits = [count_fitting_workers(gpu, gpu_bytes) for gpu in _list_cuda_devices()]
        workers_per_gpu = min([workers_per_gpu, *limits])
    return distribute_workers(
        gpu_configs,
        cpu_count=cpu_count,
        max_workers=get_available_memory_bytes() // worker_bytes,
        job_count=job_count,
        workers_per_gpu=workers_per_gpu,
        worker_count=worker_count,
    )


def count_fitting_workers(device: CudaDevice, worker_bytes: int) -> int:
    return 1 if device.is_exclusive else max(1, device.memory_bytes // worker_bytes)


def distribute_workers(
    gpu_configs: list[WorkerConfig],
    *,
    cpu_count: int,
    max_workers: int,
    job_count: int,
    workers_per_gpu: int,
    worker_count: int | None,
) -> list[WorkerConfig]:
    """Assign workers to the GPUs round-robin, and divide the CPUs among the workers."""
    if worker_count is None:
        limit = min(workers_per_gpu * len(gpu_configs) or cpu_count, max_workers)
        worker_count = max(min(cpu_count, limit), len(gpu_configs))
    worker_count = max(1, min(worker_count, job_count))
    configs = gpu_configs or [WorkerConfig()]
    return [
        replace(
            configs[index % len(configs)], thread_count=max(1, (cpu_count + index) // worker_count)
        )
        for index in range(worker_count)
    ]


@cache
def _list_cuda_devices() -> list[CudaDevice]:
    with Worker() as worker:
        try:
            return worker.call(f"{list_cuda_devices.__module__}:{list_cuda_devices.__name__}")
        except WorkerError as error:
            raise DeviceUnavailableError(
                f"listing the NVIDIA GPUs failed: {error}. Check the driver."
            ) from None


def find_granting_variable(environment: Mapping[str, str]) -> str | None:
    """Return the name of a variable by which a scheduler gives this process a GPU, if any."""
    for name in (*SLURM_GPU_VARIABLES, *VISIBILITY_VARIABLES.values()):
        # "0" is a count in SLURM_GPUS_ON_NODE, and a device index in the other variables.
        zero_count = "0" if name == "SLURM_GPUS_ON_NODE" else ""
        if environment.get(name, "").strip() not in ("", "-1", "NoDevFiles", zero_count):
            return name
    return None


def _list_visible_ids(variable_value: str, gpu_count: int) -> list[str]:
    return variable_value.replace(",", " ").split() or [str(index) for index in range(gpu_count)]


def _pin_gpus(
    backend: str, gpus: list[Gpu], probe: GpuProbe, environment: Mapping[str, str]
) -> list[WorkerConfig]:
    """Give each GPU the environment that hides all the others."""
    variable_name = VISIBILITY_VARIABLES.get(backend)
    if variable_name is None or len(gpus) == 1:
        return [WorkerConfig(backend, gpu=gpu) for gpu in gpus]
    # The scheduler's list may hold any indices or UUIDs, in another order than Cycles uses.
    visible_ids = _list_visible_ids(environment.get(variable_name, ""), len(gpus))
    pins = [{variable_name: gpu_id} for gpu_id in visible_ids]
    visible_gpus = map_threads(lambda pin: probe(backend, pin), pins)
    configs = [
        WorkerConfig(backend, gpu=gpu, environment=pin)
        for pin, pinned_gpus in zip(pins, visible_gpus, strict=True)
        for gpu in pinned_gpus
    ]
    if len(configs) != len(gpus):
        raise DeviceUnavailableError(
            f"Cycles lists {len(gpus)} {backend} GPUs together, but {len(configs)} individually. "
            f"Set {variable_name} to those that work."
        )
    return configs
