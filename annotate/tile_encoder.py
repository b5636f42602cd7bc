"""DINOv2 features of image tiles. Separate from `backbone`, because it imports torch."""

from collections.abc import Sequence
from pathlib import Path

import torch

from shadeforge_core.imaging.color import FloatArray
from shadeforge_core.pretrained.dinov2 import FrozenDINOv2, normalize_tokens
from shadeforge_core.pretrained.frozen_layers import FrozenLayers


class TileEncoder:
    """Runs on a CUDA GPU if one is available, else on the CPU.

    The features are the normalized outputs of `layer_numbers`, which count from 1, concatenated in
    ascending order. A tile has `grid_shape` (rows, columns) patches.
    """

    def __init__(
        self, weights_path: Path, grid_shape: tuple[int, int], layer_numbers: Sequence[int]
    ) -> None:
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        self._layer_numbers = layer_numbers
        self._network = FrozenDINOv2(max(layer_numbers), grid_shape).to(self._device)
        source = FrozenLayers.load(weights_path, "cpu")
        self._network.load_tensors(source)
        final_norm = source.get_parameters("layernorm")
        self._final_norm = [tensor.to(self._device, copy=True) for tensor in final_norm]
        # Native bfloat16 is twice as fast as float32, and emulated bfloat16 is far slower.
        self._use_bfloat16 = self._device == "cpu" and torch.cpu._is_avx512_bf16_supported()

    def encode_tiles(self, tiles: FloatArray) -> FloatArray:
        """Map standardized (batch, 3, height, width) `tiles` to (batch, patch, feature)."""
        with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, self._use_bfloat16):
            outputs = self._network.iterate_layer_outputs(torch.from_numpy(tiles).to(self._device))
            features = [
                normalize_tokens(tokens, *self._final_norm)
                for number, tokens in enumerate(outputs, 1)
                if number in self._layer_numbers
            ]
        return torch.cat(features, dim=-1).float().cpu().numpy()
