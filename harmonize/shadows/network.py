"""The network that corrects the geometric shadow, and its weights files.

It runs on a grid around the figure's feet whose cells grow with distance. It predicts a gain for
the cast shadow, a gain for the sky's occlusion and the contact shadow, so it can draw nothing where
the geometry allows no shadow.
"""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import safetensors
import safetensors.torch
import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F

from harmonize.errors import InvalidWeightsError
from harmonize.shadows.geometry import FigureVolume, GroundView
from harmonize.shadows.light import GroundLight
from shadeforge_core.atomic_io import write_bytes_atomic
from shadeforge_core.errors import MissingFileError
from shadeforge_core.imaging.color import FloatArray, compute_luminance

WEIGHTS_FILE_NAME = "shadow.safetensors"
SHIPPED_WEIGHTS_PATH = Path(__file__).parents[1] / "shipped" / WEIGHTS_FILE_NAME
WEIGHTS_METADATA = {"shadeforge-shadow": "1"}
FEATURE_COUNT = 12
WIDTH = 16
DILATIONS = (1, 2, 4, 1)
CONTACT_RADIUS = 0.05


class GridAxis(NamedTuple):
    """Cells along u or v that are smallest at 0, and grow in proportion beyond `linear_range`."""

    cell_count: int
    linear_range: float
    extent: float

    def compute_centers(self) -> FloatArray:
        steps = np.arange(self.cell_count, dtype=np.float32) - (self.cell_count - 1) / 2
        return (self.linear_range * np.sinh(steps * self._growth_rate)).astype(np.float32)

    def to_index(self, coordinates: FloatArray) -> FloatArray:
        steps = np.arcsinh(coordinates / self.linear_range) / self._growth_rate
        return (steps + (self.cell_count - 1) / 2).astype(np.float32)

    @property
    def _growth_rate(self) -> float:
        return 2 * float(np.arcsinh(self.extent / self.linear_range)) / self.cell_count


U_AXIS, V_AXIS = GridAxis(56, 0.15, 2.5), GridAxis(36, 0.07, 0.7)
GRID_U, GRID_V = np.meshgrid(U_AXIS.compute_centers(), V_AXIS.compute_centers())


def sample_grid(image: FloatArray, view: GroundView) -> FloatArray:
    """Resample a frame into the network's grid. It is 0 outside the frame."""
    columns, rows = (
        coordinates * view.height_px + (base - 0.5)
        for coordinates, base in zip((GRID_U, GRID_V), view.base_px, strict=True)
    )
    return np.asarray(cv2.remap(image, columns, rows, cv2.INTER_LINEAR), np.float32)


def build_features(
    mask: FloatArray, view: GroundView, volume: FigureVolume, light: GroundLight, cast: FloatArray
) -> FloatArray:
    """Return the (FEATURE_COUNT, h, w) input. `cast` is the peaks' gray shadow in the grid."""
    x, y = view.to_ground(GRID_U, GRID_V)
    sky_fraction = float(compute_luminance(light.sky_fraction))
    occlusion = volume.compute_sky_occlusion(light, x, y)
    contact_distance = volume.compute_contact(x, y)
    radius = np.hypot(x, y)
    sun_vector = sum(
        (peak.direction * compute_luminance(peak.fraction) for peak in light.peaks), np.zeros(3)
    )
    features = [
        cast,
        sky_fraction * occlusion,
        np.exp(-contact_distance / CONTACT_RADIUS),
        sample_grid(mask, view),
        np.log(occlusion + 0.01) / 2 + 1,
        np.log(contact_distance.clip(0.01, 10)) / 2 + 1,
        np.tanh(GRID_V * 10),
        (x * sun_vector[0] + y * sun_vector[1]) / (radius + 0.05),
        sun_vector[2],
        sky_fraction,
        np.tanh(np.log(3 * view.camera_height / view.distance)),
        not light.is_known,
    ]
    return np.stack(np.broadcast_arrays(*features)).astype(np.float32)


class ShadowNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.entry = nn.Conv2d(FEATURE_COUNT, WIDTH, 1)
        self.blocks = nn.ModuleList(
            nn.Conv2d(WIDTH, WIDTH, 3, padding=step, dilation=step) for step in DILATIONS
        )
        self.head = nn.Conv2d(WIDTH, 3, 1)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.get_parameter("bias"))

    def forward(self, features: Float[Tensor, "batch feature h w"]) -> Float[Tensor, "batch 2 h w"]:
        """Return the cast shadow's gain, and the soft shadow that is added to it."""
        x = self.entry(2 * features)
        for block in self.blocks:
            x = x + block(F.silu(x))
        cast_logit, occlusion_logit, contact_logit = self.head(F.silu(x)).unbind(1)
        occlusion = features[:, 1] * 4 * (occlusion_logit - 1.1).sigmoid()
        contact = features[:, 2] * (contact_logit - 2).sigmoid()
        return torch.stack([(cast_logit + 3).sigmoid(), occlusion + contact], 1)


def save_shadow_network(path: Path, network: ShadowNetwork) -> None:
    tensors = {name: value.cpu().contiguous() for name, value in network.state_dict().items()}
    write_bytes_atomic(path, safetensors.torch.save(tensors, WEIGHTS_METADATA))


def load_shadow_network(path: Path | None = None) -> ShadowNetwork:
    """Load a weights file or a run directory, by default the shipped weights, on the CPU."""
    path = path or SHIPPED_WEIGHTS_PATH
    path = path / WEIGHTS_FILE_NAME if path.is_dir() else path
    if not path.is_file():
        raise MissingFileError(f"{path} does not exist. Give a shadow network's run directory.")
    with torch.random.fork_rng(devices=[]):
        network = ShadowNetwork()
    try:
        network.load_state_dict(safetensors.torch.load_file(path))
    except (safetensors.SafetensorError, RuntimeError):
        raise InvalidWeightsError(f"{path} is corrupt, or holds no shadow network.") from None
    if not all(tensor.isfinite().all() for tensor in network.parameters()):
        raise InvalidWeightsError(f"{path} holds infinite or NaN weights. Use another file.")
    return network.requires_grad_(False).eval()
