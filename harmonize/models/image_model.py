"""The adapter from a plain torch module, `network(composite, mask)`, to a harmonization model."""

import inspect
import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path

from torch import Tensor, nn

from harmonize.errors import InvalidNetworkError
from harmonize.models.base import (
    HarmonizationModel,
    ImageBatch,
    ModelInput,
    ModelOutput,
    composite_over_scene,
    resize_like,
)
from harmonize.models.image_config import ImageConfig

NetworkFactory = Callable[[], nn.Module]
INTERFACE = "forward(composite, mask) or forward(composite, mask, background)"


class ImageModel(HarmonizationModel):
    """Gives `network` the figure's crop in front of the whole scene, so that it sees both."""

    supports_cuda_graph = False  # a network may branch on values, or update running statistics
    config: ImageConfig

    def __init__(self, config: ImageConfig, network: nn.Module) -> None:
        super().__init__()
        if not isinstance(network, nn.Module):
            raise InvalidNetworkError(
                f"`model` gave a {type(network).__name__}, expected a torch.nn.Module."
            )
        self.config, self.network = config, network
        signature = inspect.signature(network.forward)
        self._takes_background = "background" in signature.parameters
        try:
            signature.bind(None, None, **({"background": None} if self._takes_background else {}))
        except TypeError:
            raise InvalidNetworkError(
                f"`model` has forward{signature}, expected {INTERFACE}."
            ) from None

    def forward(self, model_input: ModelInput, panorama: ImageBatch | None = None) -> ModelOutput:
        foreground = model_input.foreground
        composite = composite_over_scene(foreground, model_input)
        keywords = {}
        if self._takes_background:
            keywords["background"] = _copy_tensor(resize_like(model_input.background, foreground))
        image = self.network(_copy_tensor(composite), _copy_tensor(model_input.mask), **keywords)
        if not isinstance(image, Tensor) or image.shape != composite.shape:
            actual = tuple(image.shape) if isinstance(image, Tensor) else type(image).__name__
            raise InvalidNetworkError(
                f"`model` returned {actual}, expected one tensor of shape {tuple(composite.shape)}."
            )
        return ModelOutput.from_image(model_input, foreground + (image.float() - composite))

    def get_hidden_weights(self) -> list[nn.Parameter]:
        """Take the first and the last weight matrix for the input and output layers."""
        return [parameter for parameter in self.parameters() if parameter.ndim > 1][1:-1]


def import_factory(name: str) -> NetworkFactory:
    """Import "package.module:factory", from an installed package or the working directory."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        factory = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InvalidNetworkError(f"`model` {name} cannot be imported: {error}.") from None
    try:
        inspect.signature(factory).bind()
    except TypeError:
        raise InvalidNetworkError(
            f"`model` {name} must be a function or class that is called without arguments."
        ) from None
    return factory


def _copy_tensor(tensor: Tensor) -> Tensor:
    """Return a contiguous copy, because a network may call `view` on it or change it in place."""
    return tensor.new_empty(tensor.shape).copy_(tensor)
