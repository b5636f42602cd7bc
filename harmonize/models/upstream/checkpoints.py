"""The checkpoints that SIDNet's authors released (github.com/waldenlakes/SIDNet)."""

import re
from pathlib import Path

import torch

from harmonize.errors import UpstreamCheckpointError
from harmonize.models.config import PAPER_SIZE_CONFIG, DirectSIDNetConfig
from harmonize.torch_files import load_tensor_file
from shadeforge_core.errors import MissingFileError

# The figures in the authors' dataset are about 410 px tall.
UPSTREAM_CONFIG = DirectSIDNetConfig.from_sizes(PAPER_SIZE_CONFIG).replace(
    crop_height_px=432, crop_width_px=288
)
MODULE_SOURCES = {
    "shading_bases": ("ckpt_sbm.pth", None),
    "albedo_estimator": ("ckpt_aem_rm.pth", "albedo"),
    "renderer": ("ckpt_aem_rm.pth", "rendering"),
    "panorama_encoder": ("ckpt_iem.pth", None),
    "background_encoder": ("ckpt_biem.pth", None),
}
"""For each module of DirectSIDNet, the upstream file name and the entry in that file."""
UNUSED_LAYER = "GFF_1x1_b."


def has_upstream_checkpoints(directory: Path) -> bool:
    return any((directory / file_name).is_file() for file_name, _ in MODULE_SOURCES.values())


def read_upstream_checkpoints(directory: Path) -> dict[str, torch.Tensor]:
    """Return the tensors of all five modules as a state dict for `UPSTREAM_CONFIG`."""
    layer_names = _build_layer_name_map()
    tensors = {}
    for module_name, (file_name, entry) in MODULE_SOURCES.items():
        path = directory / file_name
        if not path.is_file():
            raise MissingFileError(
                f"{path} is missing. Put all four of the authors' files in {directory}."
            )
        content = load_tensor_file(path, UpstreamCheckpointError)
        state = content.get(entry) if entry else content
        if not isinstance(state, dict) or not all(map(torch.is_tensor, state.values())):
            raise UpstreamCheckpointError(f"{path} holds no weights for the {module_name} module.")
        for key, tensor in state.items():
            if UNUSED_LAYER not in str(key):
                tensors[f"{module_name}.{_convert_key(str(key), layer_names)}"] = tensor
    return tensors


def _build_layer_name_map() -> dict[str, str]:
    """Map the upstream layer names of one module to ours."""
    names = {"conv1": "encoder.stem", "conv2": "encoder.refine", "GFF_3x3_b": "bottom"}
    names |= {"top_feat": "top", "to_rgb.0": "head"}
    names |= {"output.0": "hidden.0", "output.2": "hidden.1", "output.4": "head"}
    stages = [*(f"encoder.levels.{index}" for index in range(3)), "last"]
    for index, stage in enumerate(stages, start=1):
        names |= {f"dense{index}_1": f"{stage}.first", f"dense{index}_2": f"{stage}.second"}
        names[f"d_ch{index}"] = f"{stage}.widen"
    for index in range(3):
        names[f"GFF_1x1_{index + 5}"] = f"merge.{index}"
        names[f"GFF_3x3_{index + 5}"] = f"narrow.{index}"
    attention = {"norm": "attention_norm", "fn.qkv": "qkv", "fn.proj": "project"}
    mlp = {"norm": "mlp_norm", "fn.net.0": "expand", "fn.net.3": "contract"}
    for index in range(12):
        for upstream_name, name in (mlp if index % 2 else attention).items():
            names[f"transformer.net.{index}.fn.{upstream_name}"] = f"attention.{index // 2}.{name}"
    return names


def _convert_key(upstream_key: str, layer_names: dict[str, str]) -> str:
    key = upstream_key.removeprefix("module.").replace("conv_1x1", "fuse")
    key = re.sub(r"dense_layers\.(\d+)\.conv", r"layers.\1", key)
    for upstream_name, name in layer_names.items():
        if key.startswith(f"{upstream_name}."):
            return name + key.removeprefix(upstream_name)
    return key
