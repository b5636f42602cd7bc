"""LPIPS (Zhang et al. 2018). The lpips package has the linear heads, but not the backbones."""

import hashlib
import logging
import warnings
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional as F

from harmonize.evaluation.config import EvaluationConfig, LpipsBackbone
from harmonize.metrics import compute_masked_mean
from harmonize.torch_files import load_tensor_file
from shadeforge_core.errors import CorruptFileError, InvalidFileError, ResourceError

logger = logging.getLogger(__name__)

ALEXNET_URL = "https://download.pytorch.org/models/alexnet-owt-7be5be79.pth"
VGG_REPOSITORY = "timm/vgg16.tv_in1k"
TORCHVISION_VGG_SHA256 = "397923af8e79cdbb6a7127f12361acd7a2f83e06b05044ddf496e83de57a5bf0"
"""vgg16-397923af.pth is too old for `weights_only`. Only this exact file is unpickled in full."""
MIN_SIDE_PX = 64
"""AlexNet's strides reduce a smaller image to an empty feature map."""


class LpipsMetric:
    def __init__(self, backbone: LpipsBackbone, weights_path: Path, device: torch.device) -> None:
        import lpips

        self.backbone = backbone
        with warnings.catch_warnings(action="ignore"):  # it uses deprecated torchvision arguments
            self._network = lpips.LPIPS(
                net=backbone, pretrained=False, pnet_rand=True, verbose=False
            )
        # Trusted like the installed package's code. The file is too old for weights_only.
        heads_path = Path(lpips.__file__).parent / "weights" / "v0.1" / f"{backbone}.pth"
        heads = torch.load(heads_path, "cpu", weights_only=False)
        self._network.load_state_dict(heads, strict=False)
        self._load_backbone(weights_path)
        self._network.to(device, memory_format=torch.channels_last).eval()

    def compute_distances(self, predictions: Tensor, target: Tensor, mask: Tensor | None) -> Tensor:
        """Return each prediction's distance to `target`, averaged over `mask` or the frame."""
        height, width = target.shape[2:]
        if min(height, width) < MIN_SIDE_PX:
            padding = (0, max(MIN_SIDE_PX - width, 0), 0, max(MIN_SIDE_PX - height, 0))
            predictions = F.pad(predictions, padding, mode="replicate")
            target = F.pad(target, padding, mode="replicate")
            mask = None if mask is None else F.pad(mask, padding)
        self._network.spatial = mask is not None
        distances = self._network(predictions, target, normalize=True)
        return distances.flatten() if mask is None else compute_masked_mean(distances, mask)

    def _load_backbone(self, path: Path) -> None:
        expected = (
            f"Expected torchvision's ImageNet weights for `lpips` {self.backbone}. "
            "Omit `lpips_weights` and add `download` to fetch them."
        )
        features = self._network.net
        try:
            tensors = _read_backbone_file(path)
            # The package names layer N "sliceK.N", and torchvision "features.N".
            features.load_state_dict(
                {key: tensors[f"features.{key.partition('.')[2]}"] for key in features.state_dict()}
            )
        except CorruptFileError as error:
            raise CorruptFileError(f"{error} {expected}") from None
        except (safetensors.SafetensorError, KeyError, RuntimeError):
            raise InvalidFileError(f"{path} does not hold that backbone. {expected}") from None


def _read_backbone_file(path: Path) -> dict[str, Tensor]:
    if path.suffix == ".safetensors":
        return safetensors.torch.load_file(path)
    with path.open("rb") as stream:
        if hashlib.file_digest(stream, "sha256").hexdigest() != TORCHVISION_VGG_SHA256:
            return load_tensor_file(path)
        stream.seek(0)
        return torch.load(stream, "cpu", weights_only=False)


def load_lpips_metric(config: EvaluationConfig, device: torch.device) -> LpipsMetric | None:
    """Return None if LPIPS is off, or with a warning if its backbone's weights are missing."""
    if config.lpips == "off":
        return None
    weights_path = config.lpips_weights or _find_backbone_weights(config.lpips, config.download)
    if weights_path is None:
        logger.warning(
            "LPIPS is omitted: the weights of its %s backbone are not on this machine. "
            "Add `download`, or pass them as `lpips_weights`.",
            config.lpips,
        )
        return None
    return LpipsMetric(config.lpips, weights_path, device)


def _find_backbone_weights(backbone: LpipsBackbone, download: bool) -> Path | None:
    """Look in the usual cache. The network is accessed only if `download` is set."""
    try:
        if backbone == "vgg":
            from huggingface_hub import hf_hub_download

            file_name = "model.safetensors"
            return Path(hf_hub_download(VGG_REPOSITORY, file_name, local_files_only=not download))
        path = Path(torch.hub.get_dir(), "checkpoints", ALEXNET_URL.rpartition("/")[2])
        if download and not path.exists():
            torch.hub.load_state_dict_from_url(ALEXNET_URL, check_hash=True, weights_only=True)
        return path if path.exists() else None
    except Exception as error:  # each library involved has its own network errors
        if not download:
            return None
        raise ResourceError(
            f"The {backbone} backbone could not be downloaded ({type(error).__name__}). "
            "Check the connection, or pass its file as `lpips_weights`."
        ) from None
