"""Selection of the device and precision that a model runs in."""

import torch

from harmonize.config import Device, Precision
from shadeforge_core.errors import DeviceUnavailableError

MIN_BFLOAT16_CUDA_CAPABILITY = 8


def select_device(name: Device, index: int = 0) -> torch.device:
    """Return the CPU, or GPU `index`. "auto" selects the GPU if CUDA is available."""
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if index >= (gpu_count := torch.cuda.device_count()):
        raise DeviceUnavailableError(
            f"`device` {name} needs GPU {index}, and torch sees {gpu_count}. "
            "Start one process per GPU, or use `device` cpu."
        )
    return torch.device("cuda", index)


def should_use_bfloat16(precision: Precision, device: torch.device) -> bool:
    """Resolve "auto" to bfloat16 only with hardware support, because emulation is far slower."""
    if precision != "auto":
        return precision == "bfloat16"
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= MIN_BFLOAT16_CUDA_CAPABILITY
    return bool(torch.cpu._is_avx512_bf16_supported())


def autocast_bfloat16(device: torch.device, enabled: bool) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled)
