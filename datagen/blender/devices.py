"""Listing and selecting the Cycles devices that one worker process can use."""

import bpy

from shadeforge_core.errors import DeviceUnavailableError
from shadeforge_core.workers.config import Gpu, WorkerConfig


def list_gpus(backend: str) -> list[Gpu]:
    """Return the GPUs of `backend`. Cycles also lists those whose driver is too old to render."""
    preferences = bpy.context.preferences.addons["cycles"].preferences
    device_type = backend.upper()
    if device_type not in [item[0] for item in preferences.get_device_types(bpy.context)]:
        return []
    return [
        Gpu(device.id, device.name)
        for device in preferences.get_devices_for_type(device_type)
        if device.type == device_type and device.meets_driver_requirement
    ]


def select_device(scene: bpy.types.Scene, config: WorkerConfig) -> None:
    """Render `scene` with the thread count and the GPU, if any, of `config`."""
    scene.render.threads_mode, scene.render.threads = "FIXED", config.thread_count
    scene.cycles.device = "CPU"
    if config.gpu is None:
        return
    # Cycles silently falls back to the CPU if the requested GPU is missing.
    if config.gpu not in list_gpus(config.backend):
        raise DeviceUnavailableError(f"{config.device_name} is not available.")
    preferences = bpy.context.preferences.addons["cycles"].preferences
    preferences.compute_device_type = device_type = config.backend.upper()
    for device in preferences.devices:
        device.use = device.id == config.gpu.id and device.type == device_type
    if not preferences.has_active_device():
        raise DeviceUnavailableError(f"Cycles cannot use {config.device_name}.")
    scene.cycles.device = "GPU"
