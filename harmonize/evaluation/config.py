"""The options of an evaluation. Does not import torch."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from harmonize.config import Device, Precision, find_changed_field
from shadeforge_core.config import FrozenModel
from shadeforge_core.errors import InvalidArgumentError

LpipsBackbone = Literal["alex", "vgg"]

SINGLE_MODEL_OPTIONS = ("outputs", "controls")


class EvaluationConfig(FrozenModel):
    """What is scored, and how."""

    protocol: Literal["corrected", "authors"] = "corrected"
    """authors has the inputs and formulas of SIDNet's test script; corrected fixes its errors."""
    size: Literal["256", "full"] | None = None
    """For a directory of images: score at 256x256, the default, or at each image's own size."""
    split: Literal["test", "val", "train"] = "test"
    """Tune on val, and reserve test for the final result."""
    limit: Annotated[int, Field(ge=1)] | None = None
    """Score at most this many examples: a fixed random subset. By default, all are scored."""
    figures: tuple[str, ...] = ()
    """Score only the figures with these ids."""
    keep_overlap: bool = False
    """Also score the test tuples that show a person or location that the weights trained on."""
    restraint: bool = True
    """Limit the model's gain, as apply does by default. Disable it to score the network alone."""
    outputs: Path | None = None
    """Also score another method's images in this directory, named like the written inputs."""
    controls: bool = False
    """Add two rows: the model given another location's background, and given the target."""
    lpips: LpipsBackbone | Literal["off"] = "alex"
    """The backbone of LPIPS. The paper uses alex."""
    lpips_weights: Path | None = None
    """The backbone's ImageNet weights, if they are not in torch's or Hugging Face's cache."""
    download: bool = False
    """Download the backbone's weights if they are missing."""
    device: Device = "auto"
    """auto selects a GPU if there is one."""
    precision: Precision = "auto"
    """Of the network; scores are always float32. auto is bfloat16 if the hardware supports it."""

    @property
    def uses_restraint(self) -> bool:
        """The authors' test scores the network alone."""
        return self.restraint and self.protocol != "authors"

    def check_comparison_options(self) -> None:
        if name := find_changed_field(self, SINGLE_MODEL_OPTIONS):
            raise InvalidArgumentError(f"`{name}` applies only to the evaluate command.")
