"""The model class of each design."""

from collections.abc import Callable
from typing import Any

import torch

from harmonize.errors import InvalidNetworkError
from harmonize.models.base import HarmonizationModel
from harmonize.models.baselines import create_dovenet, create_rainnet
from harmonize.models.gated import GatedSIDNet
from harmonize.models.image_config import AnyModelConfig, ExternalConfig
from harmonize.models.image_model import ImageModel, NetworkFactory
from harmonize.models.parametric import ParametricModel
from harmonize.models.ratio import RatioSIDNet
from harmonize.models.tone import ToneModel
from harmonize.models.upstream.direct_sidnet import DirectSIDNet

MODEL_FACTORIES: dict[str, Callable[[Any], HarmonizationModel]] = {
    "ratio": RatioSIDNet,
    "direct": DirectSIDNet,
    "gated": GatedSIDNet,
    "parametric": ParametricModel,
    "tone": ToneModel,
    "dovenet": lambda config: ImageModel(config, create_dovenet(config.width)),
    "rainnet": lambda config: ImageModel(config, create_rainnet(config.width)),
}
"""By `config.design`. A factory takes the config of its design."""


def build_model(
    config: AnyModelConfig, factory: NetworkFactory | None = None
) -> HarmonizationModel:
    """Return a new model, initialized from torch's global random generator.

    A user's network is built by `factory`. The name in its config is untrusted, so never imported.
    """
    if isinstance(config, ExternalConfig):
        if factory is None:
            raise InvalidNetworkError(
                f"These weights belong to the network {config.factory}, and a weights file never "
                "causes an import. Name the network in `model` if you trust its code."
            )
        return ImageModel(config, factory())
    return MODEL_FACTORIES[config.design](config).to(memory_format=torch.channels_last)
