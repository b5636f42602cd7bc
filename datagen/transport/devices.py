"""Listing NVIDIA GPUs through the driver, which is faster than starting Cycles or Dr.Jit."""

import ctypes
import sys
from typing import NamedTuple

from shadeforge_core.errors import DeviceUnavailableError

DRIVER_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
COMPUTE_MODE_ATTRIBUTE, DEFAULT_COMPUTE_MODE = 20, 0  # from cuda.h


class CudaDevice(NamedTuple):
    name: str
    memory_bytes: int
    is_exclusive: bool
    """Whether only one process at a time may use the device."""


def list_cuda_devices() -> list[CudaDevice]:
    """Return the devices that CUDA_VISIBLE_DEVICES leaves visible, in CUDA's order.

    The driver reads that variable once, so call this in a worker process.
    """
    try:
        driver = ctypes.CDLL(DRIVER_LIBRARY)
    except OSError:
        return []
    if driver.cuInit(0):
        return []

    def call_driver(function_name: str, *args: object) -> None:
        if status := getattr(driver, function_name)(*args):
            raise DeviceUnavailableError(f"{function_name} failed with CUDA error {status}.")

    devices, count = [], ctypes.c_int()
    call_driver("cuDeviceGetCount", ctypes.byref(count))
    for index in range(count.value):
        handle, mode, memory_bytes = ctypes.c_int(), ctypes.c_int(), ctypes.c_size_t()
        name = ctypes.create_string_buffer(256)
        call_driver("cuDeviceGet", ctypes.byref(handle), index)
        call_driver("cuDeviceGetName", name, len(name), handle)
        call_driver("cuDeviceTotalMem_v2", ctypes.byref(memory_bytes), handle)
        call_driver("cuDeviceGetAttribute", ctypes.byref(mode), COMPUTE_MODE_ATTRIBUTE, handle)
        is_exclusive = mode.value != DEFAULT_COMPUTE_MODE
        devices.append(CudaDevice(name.value.decode(), memory_bytes.value, is_exclusive))
    return devices
