"""The objective of each model family, and that of the image-to-image models."""

from typing import Any

import torch
from torch.func import functional_call
from torch.nn import functional as F

from harmonize.data.batch import AdversarialBatch
from harmonize.models.base import HarmonizationModel, composite_over_scene
from harmonize.models.baselines import DomainDiscriminator
from harmonize.training.config import Hyperparameters
from harmonize.training.losses import (
    AdversarialObjective,
    GatedObjective,
    Losses,
    Objective,
    SIDNetObjective,
)


class ImageObjective(Objective):
    """The image loss, and with `adversarial_weight` DoveNet's two hinge losses."""

    uses_adversarial_batches = True  # they need no shading or albedo, so image files serve too
    discriminator: Any

    def __init__(self, model: HarmonizationModel, hyperparameters: Hyperparameters) -> None:
        super().__init__(model, hyperparameters)
        if hyperparameters.adversarial_weight:
            self.discriminator = DomainDiscriminator()

    def compute_losses(self, batch: AdversarialBatch, stage: int) -> Losses:
        model_input, target = batch.pair
        output = self.model(model_input)
        losses = {"image": self.compute_output_loss(output, batch.pair)}
        if self.discriminator is None:
            return losses
        mask = model_input.mask
        fake = composite_over_scene(output.image.clamp(0, 1), model_input)
        images = torch.cat([fake.detach(), composite_over_scene(target, model_input)])
        hinge_losses = [
            F.relu(1 + fake_scores).mean() + F.relu(1 - real_scores).mean()
            for scores in self.discriminator(images, torch.cat([mask, mask]))
            for fake_scores, real_scores in [scores.chunk(2)]
        ]
        frozen = {name: value.detach() for name, value in self.discriminator.named_parameters()}
        realism, verification = functional_call(self.discriminator, frozen, (fake, mask))
        generator_loss = -realism.mean() - verification.mean()
        return losses | {
            "adversarial": self.hyperparameters.adversarial_weight * generator_loss,
            "discriminator": torch.stack(hinge_losses).sum(),
        }


OBJECTIVES: dict[str, type[Objective]] = {
    "sidnet": SIDNetObjective,
    "gated": GatedObjective,
    "parametric": AdversarialObjective,
    "image": ImageObjective,
}
"""By model family."""
