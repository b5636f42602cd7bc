"""The training objective of each model family. Every loss term is a mean over the batch."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F

from harmonize.data.batch import (
    AdversarialBatch,
    Batch,
    MixedBatch,
    PairBatch,
    RenderedBatch,
    map_tensors,
)
from harmonize.metrics import compute_masked_mean, compute_ssim_map
from harmonize.models.base import HarmonizationModel, ModelInput, ModelOutput, composite_over_scene
from harmonize.models.discriminator import Discriminator
from harmonize.models.gated import GatedSIDNet, Surface
from harmonize.models.light_estimator import compute_ground_light
from harmonize.models.sidnet import RelightingModel, SIDNet
from harmonize.models.tone import ToneEstimate, decode_tone
from harmonize.training.config import Hyperparameters

Losses = dict[str, Tensor]
"""Scalar loss terms by their name in history.json. Their sum is minimized."""

EXTRA_VIEW_LOSS_WEIGHT = 2.0
EXTRA_VIEW_CROP_SHAPE = 32, 16
"""The resolution at which two illuminations are compared through the shading that they cause."""
NEGLIGIBLE_MSE = 2e-4
"""37 dB. Below it, the log error flattens."""
LOG_ERROR_WEIGHT = 0.1
CROSS_ENTROPY_WEIGHT = 0.03
RENDERED_TONE_LOSS_WEIGHT = 0.2
GROUND_LIGHT_LOSS_WEIGHT = 0.3
GATE_PHOTO_DIVISOR = 12
"""One photo in this many trains the gate. The relighting branch costs far more than the rest."""
SUBSAMPLING_GRID = (..., slice(1, None, 3), slice(1, None, 3))


class Objective(nn.Module):
    """The losses of both training stages. Its child modules are the networks that are trained."""

    uses_adversarial_batches: ClassVar[bool] = False

    def __init__(self, model: HarmonizationModel, hyperparameters: Hyperparameters) -> None:
        super().__init__()
        self.model = model
        self.discriminator: Discriminator | None = None
        self.hyperparameters = hyperparameters

    def forward(self, batch: Batch, stage: int) -> Losses:
        if not isinstance(batch, MixedBatch):
            return self.compute_losses(batch, stage)
        losses = self.compute_losses(batch.main, stage)
        return losses | self.compute_photo_losses(batch.photos, stage)

    def compute_losses(self, batch: Any, stage: int) -> Losses:
        """Return the losses on a batch of the main dataset."""
        raise NotImplementedError

    def compute_photo_losses(self, batch: PairBatch, stage: int) -> Losses:
        """Return the losses on pairs that were made from ordinary photos."""
        return {"photos": self.compute_output_loss(self.model(batch.model_input), batch)}

    def get_supervised_batch(self, batch: Batch) -> RenderedBatch | PairBatch:
        """Return the part of a training batch that has targets."""
        main = batch.main if isinstance(batch, MixedBatch) else batch
        return main.pair if isinstance(main, AdversarialBatch) else main

    def compute_output_loss(self, output: ModelOutput, batch: RenderedBatch | PairBatch) -> Tensor:
        if output.confidence is None:
            return self.compute_image_loss(output.image, batch)
        return compute_confidence_loss(output, batch.model_input, batch.target)

    def compute_reconstruction_loss(
        self, prediction: Tensor, target: Tensor, mask: Tensor, *, use_ssim: bool
    ) -> Tensor:
        """L1 error over `mask`, plus the weighted SSIM loss if `use_ssim` is set."""
        error = (prediction - target).abs()
        if use_ssim and (ssim_weight := self.hyperparameters.ssim_weight):
            error = error + ssim_weight * (1 - compute_ssim_map(prediction * mask, target * mask))
        return compute_masked_mean(error, mask).mean()

    def compute_image_loss(self, image: Tensor, batch: RenderedBatch | PairBatch) -> Tensor:
        image, mask = clip_like_target(image, batch.target), batch.model_input.mask
        return self.compute_reconstruction_loss(image, batch.target, mask, use_ssim=True)


class RelightingObjective(Objective):
    """What the objectives of all SIDNet designs share."""

    model: RelightingModel

    def _compute_extra_view_losses(self, batch: RenderedBatch, bases: Tensor) -> Losses:
        """Eq. 8 on panoramas without renders. The target is the model's own shading under them."""
        if batch.extra_views is None:
            return {}
        model, views = self.model, batch.extra_views
        view_count = views.hole.shape[1]
        mask, bases = (
            F.adaptive_avg_pool2d(layer.detach(), EXTRA_VIEW_CROP_SHAPE).repeat_interleave(
                view_count, 0
            )
            for layer in (batch.model_input.mask, bases)
        )
        # The background encoder ignores the foreground, so the mask substitutes for it.
        model_input = ModelInput(
            mask, mask, views.background.flatten(0, 1), views.hole.flatten(0, 1)
        )
        with torch.no_grad():
            descriptor = model.encode_panorama(views.panorama.flatten(0, 1))
        estimate = model.estimate_illumination(model_input)
        shading_loss = self.compute_reconstruction_loss(
            model.compute_shading(model_input, estimate, bases),
            model.compute_shading(model_input, descriptor, bases),
            mask,
            use_ssim=False,
        )
        descriptor_loss = model.compute_descriptor_loss(estimate, descriptor)
        return {"elsewhere": EXTRA_VIEW_LOSS_WEIGHT * (shading_loss + descriptor_loss)}


class SIDNetObjective(RelightingObjective):
    """Stage 1 trains the renderer on the true panorama (Eq. 7). Stage 2 trains the background
    encoder (Eq. 8), and with `joint` all other modules too."""

    model: SIDNet

    def compute_losses(self, batch: RenderedBatch, stage: int) -> Losses:
        if stage == 1:
            output = self.model(batch.model_input, batch.panorama)
            losses = self._compute_rendering_losses(batch, output, output.shading)
            return losses | self._compute_extra_view_losses(batch, output.bases)
        return self._compute_second_stage_losses(batch)

    def _compute_second_stage_losses(self, batch: RenderedBatch) -> Losses:
        model, model_input = self.model, batch.model_input
        with torch.set_grad_enabled(self.hyperparameters.joint):
            bases = model.compute_bases(model_input)
            descriptor = model.encode_panorama(batch.panorama)
        estimate = model.estimate_illumination(model_input)
        estimated_shading = model.compute_shading(model_input, estimate, bases.detach())
        losses = {
            "descriptor": model.compute_descriptor_loss(estimate, descriptor.detach()),
            "estimated_shading": self.compute_reconstruction_loss(
                estimated_shading, batch.shading, model_input.mask, use_ssim=False
            ),
        } | self._compute_extra_view_losses(batch, bases)
        if not self.hyperparameters.joint:
            return losses
        shading = model.compute_shading(model_input, descriptor, bases)
        use_true_light = batch.use_true_light[:, None, None, None] > 0
        renderer_shading = torch.where(use_true_light, shading, estimated_shading)
        output = model.render(model_input, renderer_shading, batch.use_true_light)
        return losses | self._compute_rendering_losses(batch, output, shading)

    def _compute_rendering_losses(
        self, batch: RenderedBatch, output: ModelOutput, shading: Tensor
    ) -> Losses:
        """Eq. 7. `shading` is the prediction under the true panorama."""
        assert output.albedo is not None
        mask, use_ssim = batch.model_input.mask, self.hyperparameters.ssim_on_layers
        return {
            "shading": self.compute_reconstruction_loss(
                shading, batch.shading, mask, use_ssim=use_ssim
            ),
            "albedo": self.compute_reconstruction_loss(
                output.albedo, batch.albedo, mask, use_ssim=use_ssim
            ),
            "image": self.compute_image_loss(output.image, batch),
        }


class GatedObjective(RelightingObjective):
    """Stage 1 trains the tone model, and the relighting branch on the true panorama. Stage 2 adds
    the background encoder and the gate. The gate's loss reaches neither of the two branches."""

    model: GatedSIDNet

    def compute_losses(self, batch: RenderedBatch, stage: int) -> Losses:
        model, model_input, mask = self.model, batch.model_input, batch.model_input.mask
        surface = model.surface_estimator(model_input)
        descriptor = model.encode_panorama(batch.panorama)
        output = model.render(model_input, surface, descriptor, is_light_known=True)
        tone = model.tone_model.estimate_tone(model_input)
        assert output.shading is not None
        assert output.albedo is not None
        losses = {
            "shading": _compute_layer_loss(output.shading, batch.shading, mask),
            "albedo": _compute_layer_loss(output.albedo, batch.albedo, mask),
            "image": compute_log_error(output.image, batch.target, mask).mean(),
            "tone": RENDERED_TONE_LOSS_WEIGHT * _compute_tone_loss(tone, batch),
        }
        if stage == 1:
            return losses
        light = model.background_encoder(model_input)
        estimate = model.apply_prior(model_input, light.log_radiances)
        ground_light_loss = F.cross_entropy(
            light.ground_light_logits.flatten(1), compute_ground_light(batch.panorama).flatten(1)
        )
        relit = model.render(model_input, surface, estimate, is_light_known=False)
        shading = model.compute_shading(model_input, estimate, surface.bases.detach())
        return losses | {
            "descriptor": model.compute_descriptor_loss(estimate, descriptor.detach()),
            "ground_light": GROUND_LIGHT_LOSS_WEIGHT * ground_light_loss,
            "estimated_shading": _compute_layer_loss(shading, batch.shading, mask),
            "estimated_image": compute_log_error(relit.image, batch.target, mask).mean(),
            "gate": self._compute_gate_loss(batch, relit, tone, surface),
            **self._compute_extra_view_losses(batch, surface.bases),
        }

    def compute_photo_losses(self, batch: PairBatch, stage: int) -> Losses:
        model = self.model
        tone = model.tone_model.estimate_tone(batch.model_input)
        losses = {"photos": _compute_tone_loss(tone, batch)}
        if stage == 1:
            return losses
        count = max(len(batch.target) // GATE_PHOTO_DIVISOR, 1)
        batch = map_tensors(lambda tensor: tensor[:count], batch)
        tone = map_tensors(lambda tensor: tensor[:count], tone)
        with torch.no_grad():
            surface = model.surface_estimator(batch.model_input)
            estimate = model.estimate_illumination(batch.model_input)
            relit = model.render(batch.model_input, surface, estimate, is_light_known=False)
        return losses | {"photo_gate": self._compute_gate_loss(batch, relit, tone, surface)}

    def _compute_gate_loss(
        self,
        batch: RenderedBatch | PairBatch,
        relit: ModelOutput,
        tone: ToneEstimate,
        surface: Surface,
    ) -> Tensor:
        model_input, target = _subsample_pair(batch)
        relit = relit._replace(log_gain=relit.log_gain[SUBSAMPLING_GRID].detach())
        output = self.model.mix_branches(
            model_input, relit, map_tensors(Tensor.detach, tone), surface.embedding.detach()
        )
        image = output.apply_confidence(model_input)
        return compute_log_error(image, target, model_input.mask).mean()


def clip_like_target(image: Tensor, target: Tensor) -> Tensor:
    """Remove the error of values above 1 where `target` is clipped."""
    return torch.where(target < 1, image, image.clamp(max=1))


def compute_log_error(image: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """Return each example's log MSE, shifted to be 0 at no error. It optimizes the mean PSNR."""
    mse = compute_masked_mean((clip_like_target(image, target) - target) ** 2, mask)
    return LOG_ERROR_WEIGHT * (mse / NEGLIGIBLE_MSE).log1p()


def compute_confidence_loss(output: ModelOutput, model_input: ModelInput, target: Tensor) -> Tensor:
    """Score the result with its confidence, and also without it where the input is mismatched.

    The second term keeps the prediction calibrated, and keeps training it at low confidence.
    """
    mask = model_input.mask
    is_mismatched = (model_input.foreground != target).flatten(1).any(1)
    restrained_error = compute_log_error(output.apply_confidence(model_input), target, mask)
    unrestrained_error = compute_log_error(output.image, target, mask) * is_mismatched
    assert output.confidence is not None
    probability = torch.where(is_mismatched, output.confidence, 1 - output.confidence)
    cross_entropy = -(probability + 1e-4).log()
    return (restrained_error + unrestrained_error + CROSS_ENTROPY_WEIGHT * cross_entropy).mean()


def _compute_tone_loss(tone: ToneEstimate, batch: RenderedBatch | PairBatch) -> Tensor:
    model_input, target = _subsample_pair(batch)
    return compute_confidence_loss(decode_tone(tone, model_input), model_input, target)


def _compute_layer_loss(layer: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """The L1 error of shading or albedo, on a subset of the pixels."""
    error = (layer[SUBSAMPLING_GRID] - target[SUBSAMPLING_GRID]).abs()
    return compute_masked_mean(error, mask[SUBSAMPLING_GRID]).mean()


def _subsample_pair(batch: RenderedBatch | PairBatch) -> PairBatch:
    """Keep every third row and column of the crop, which suffices to score a smooth change."""
    foreground, mask, target = (
        image[SUBSAMPLING_GRID].contiguous() for image in (*batch.model_input[:2], batch.target)
    )
    return PairBatch(batch.model_input._replace(foreground=foreground, mask=mask), target)


class AdversarialObjective(Objective):
    """Stage 1 is supervised. Stage 2 adds a discriminator on unpaired composites.

    Each loss term reaches only one of the two networks, so one backward pass trains both.
    """

    uses_adversarial_batches = True

    def __init__(self, model: HarmonizationModel, hyperparameters: Hyperparameters) -> None:
        super().__init__(model, hyperparameters)
        if hyperparameters.adversarial_weight:
            self.discriminator = Discriminator()

    def compute_losses(self, batch: AdversarialBatch, stage: int) -> Losses:
        losses = {"image": self.compute_output_loss(self.model(batch.pair.model_input), batch.pair)}
        if stage == 1 or self.discriminator is None:
            return losses
        unpaired_input, photo = batch.unpaired_input, batch.photo
        fake = composite_over_scene(self.model(unpaired_input).image.clamp(0, 1), unpaired_input)
        real = composite_over_scene(photo.target, photo.model_input)

        logits = self.discriminator(torch.cat([fake.detach(), real]))
        is_real = torch.cat([1 - unpaired_input.mask, torch.ones_like(photo.model_input.mask)])

        frozen = {name: value.detach() for name, value in self.discriminator.named_parameters()}
        generator_error = F.softplus(-functional_call(self.discriminator, frozen, fake))
        generator_loss = compute_masked_mean(generator_error, unpaired_input.mask).mean()
        return losses | {
            "adversarial": self.hyperparameters.adversarial_weight * generator_loss,
            "discriminator": F.binary_cross_entropy_with_logits(logits, is_real),
        }
