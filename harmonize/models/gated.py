"""SIDNet for photos: a relighting branch, the tone model, and a gate that weights the two.

The relighting branch is SIDNet with one U-Net for its shading bases and its albedo. It learns from
renders, and the tone model also from photos. Module attribute names are keys in weights files.
"""

import itertools
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F

from harmonize.gain import BLACK_LIFT, apply_gain
from harmonize.models.base import (
    BasesBatch,
    Block,
    ImageBatch,
    ModelInput,
    ModelOutput,
    resize_like,
)
from harmonize.models.blocks import DescriptorBatch, create_conv3x3
from harmonize.models.config import GatedSIDNetConfig
from harmonize.models.features import (
    FOREGROUND_FEATURE_COUNT,
    compute_foreground_features,
    compute_log_color,
    compute_weighted_mean,
    create_coordinates,
)
from harmonize.models.light_estimator import COLOR_SCALE, PretrainedLightEncoder
from harmonize.models.parametric import (
    EMBEDDING_SIZE,
    DownBlock,
    OutputHead,
    UpBlock,
    apply_curves,
)
from harmonize.models.ratio import (
    MAX_LOG_GAIN,
    MAX_LOG_RADIANCE,
    MIN_RADIANCE,
    LobeEncoder,
    LobeRelighting,
    compute_lobe_axes,
)
from harmonize.models.sidnet import combine_bases
from harmonize.models.tone import CHROMA_SCALE, ToneEstimate, ToneModel, decode_tone
from shadeforge_core.imaging.color import DISPLAY_GAMMA

COSINE_SOFTNESS = 0.15
"""Smooths the clamped cosine of a lobe, which has a finite angular size."""
RENDERER_WIDTH = 16
GATE_WIDTH = 64


class Surface(NamedTuple):
    """What the U-Net infers from the foreground alone. Only `log_shading` has the crop's size."""

    bases: BasesBatch
    log_shading: ImageBatch
    """The foreground's present shading, in log display values."""
    features: Float[Tensor, "batch channel h w"]
    embedding: Float[Tensor, "batch channel"]


class SurfaceEstimator(Block):
    """A U-Net at half the crop size. A basis is a lobe's cosine at a predicted normal, times a
    predicted visibility, so the few parameters of a normal map explain all lights at once."""

    lobe_axes: Tensor

    def __init__(self, width: int, basis_count: int) -> None:
        super().__init__()
        widths = [width * factor for factor in (1, 2, 4, 5)]
        self.entry = create_conv3x3(FOREGROUND_FEATURE_COUNT, width)
        self.down = nn.ModuleList(itertools.starmap(DownBlock, itertools.pairwise(widths)))
        self.gather = nn.Linear(3 * sum(widths[2:]), EMBEDDING_SIZE)
        self.hidden = nn.Linear(EMBEDDING_SIZE, EMBEDDING_SIZE)
        self.up = nn.ModuleList(itertools.starmap(UpBlock, itertools.pairwise(widths[::-1])))
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, nonlinearity="linear")
        self.light_head = OutputHead(nn.Linear(EMBEDDING_SIZE, basis_count + 4))
        self.geometry_head = OutputHead(nn.Conv2d(width, 3, 1))
        self.visibility_head = OutputHead(nn.Conv2d(width, basis_count, 1))
        self.shading_head = OutputHead(nn.Conv2d(width, 5, 1))
        axes = torch.tensor(compute_lobe_axes(basis_count), dtype=torch.float32)
        self.register_buffer("lobe_axes", axes[..., None, None], persistent=False)

    def get_input_layers(self) -> list[nn.Module]:
        return [self.entry]

    def forward(self, model_input: ModelInput) -> Surface:
        foreground, mask = model_input.foreground, model_input.mask
        log_color, others = F.avg_pool2d(compute_foreground_features(model_input), 2).split(3, 1)
        log_color = torch.lerp(log_color.mean(1, keepdim=True), log_color, CHROMA_SCALE)
        x = F.silu(self.entry(torch.cat([log_color, others], 1)))
        feature_maps = [x]
        for block in self.down:
            feature_maps.append(x := block(x))
        moments = [_compute_moments(features, mask) for features in feature_maps[2:]]
        embedding = F.silu(self.gather(torch.cat(moments, 1)))
        embedding = embedding + F.silu(self.hidden(embedding))
        for block, skip in zip(self.up, feature_maps[-2::-1], strict=True):
            x = block(x, skip, embedding)

        bases = self._compute_bases(self.geometry_head(x), self.visibility_head(x))
        light = self.light_head(embedding)
        gray_shading = combine_bases(light[:, None, 4:].clamp(max=MAX_LOG_RADIANCE).exp(), bases)
        log_gray = (gray_shading + MIN_RADIANCE).log() / DISPLAY_GAMMA + light[
            :, :1, None, None
        ] / 4
        detail_weight, brightness, color = (self.shading_head(x) / 4).split([1, 1, 3], 1)
        smooth = log_gray + brightness + COLOR_SCALE * (color + light[:, 1:4, None, None] / 4)
        # Following the input's brightness restores shadow edges that half the crop size blurs.
        log_brightness = compute_log_color(foreground).mean(1, keepdim=True)
        detail = log_brightness - compute_weighted_mean(log_brightness, mask)
        log_shading = resize_like(smooth, mask) + resize_like(detail_weight, mask) * detail
        return Surface(bases, log_shading, x, embedding)

    def _compute_bases(self, geometry: Tensor, visibility_logits: Tensor) -> BasesBatch:
        """At zero inputs the surface faces the camera, along -Y, and has about unit shading."""
        x, y, z = geometry.split(1, 1)
        normals = torch.cat([x, y - 1, z], 1)
        normals = normals * (normals.square().sum(1, keepdim=True) + 1e-2).rsqrt()
        with torch.autocast(normals.device.type, enabled=False):
            cosines = F.conv2d(normals, self.lobe_axes)
        irradiance = F.softplus(cosines, beta=1 / COSINE_SOFTNESS)
        return irradiance * visibility_logits.sigmoid() * (8 / len(self.lobe_axes))


class GatedSIDNet(LobeRelighting):
    has_gate = True
    config: GatedSIDNetConfig
    background_encoder: PretrainedLightEncoder

    def __init__(self, config: GatedSIDNetConfig) -> None:
        super().__init__()
        self.config = config
        self.tone_model = ToneModel(config.tone)
        self.surface_estimator = SurfaceEstimator(config.width, config.bases)
        self.panorama_encoder = LobeEncoder(config.bases)
        self.background_encoder = PretrainedLightEncoder(config.bases)
        self.renderer = nn.Sequential(
            nn.Conv2d(config.width + 5, RENDERER_WIDTH, 1),
            nn.SiLU(),
            OutputHead(nn.Conv2d(RENDERER_WIDTH, 2, 1)),
        )
        self.gate = nn.Sequential(
            nn.Linear(EMBEDDING_SIZE + config.tone.embedding_size + 2, GATE_WIDTH),
            nn.SiLU(),
            OutputHead(nn.Linear(GATE_WIDTH, 1)),
        )

    def get_input_layers(self) -> list[nn.Module]:
        return [self.panorama_encoder]

    def get_second_stage_parameters(self) -> list[nn.Parameter]:
        # At the decayed rate that follows a long stage 1, it would underfit.
        return self.get_light_estimator_parameters()

    def load_pretrained_weights(self) -> None:
        self.background_encoder.backbone.download_weights()

    def forward(self, model_input: ModelInput, panorama: ImageBatch | None = None) -> ModelOutput:
        """With `panorama`, return the relighting branch's output, which has no confidence."""
        surface = self.surface_estimator(model_input)
        if panorama is not None:
            descriptor = self.encode_panorama(panorama)
            return self.render(model_input, surface, descriptor, is_light_known=True)
        light = self.background_encoder(model_input)
        descriptor = self.apply_prior(model_input, light.log_radiances)
        relit = self.render(model_input, surface, descriptor, is_light_known=False)
        tone = self.tone_model.estimate_tone(model_input)
        output = self.mix_branches(model_input, relit, tone, surface.embedding)
        return output._replace(ground_light_logits=light.ground_light_logits)

    def encode_background(self, model_input: ModelInput) -> DescriptorBatch:
        return self.background_encoder(model_input).log_radiances

    def render(
        self,
        model_input: ModelInput,
        surface: Surface,
        descriptor: DescriptorBatch,
        *,
        is_light_known: bool,
    ) -> ModelOutput:
        """Scale the foreground by a weighted ratio of new to present shading (Eq. 4 and 5)."""
        foreground = model_input.foreground
        shading = self.compute_shading(model_input, descriptor, surface.bases)
        log_target = self.convert_to_log_shading(shading)
        log_ratio = log_target - surface.log_shading
        cues = F.avg_pool2d(torch.cat([2 * log_ratio, log_target.mean(1, keepdim=True)], 1), 2)
        inputs = [surface.features, cues, torch.full_like(cues[:, :1], is_light_known)]
        rendered = self.renderer(torch.cat([x.to(surface.features.dtype) for x in inputs], 1))
        ratio_weight, residual = resize_like(rendered / 4, foreground).split(1, 1)
        log_gain = ((1 + ratio_weight) * log_ratio + residual).clamp(-MAX_LOG_GAIN, MAX_LOG_GAIN)
        albedo_gain = (-surface.log_shading).clamp(-MAX_LOG_GAIN, MAX_LOG_GAIN).exp()
        return ModelOutput(
            image=apply_gain(foreground, log_gain.exp()),
            log_gain=log_gain,
            shading=shading,
            albedo=apply_gain(foreground, albedo_gain),
            bases=surface.bases,
        )

    def mix_branches(
        self,
        model_input: ModelInput,
        relit: ModelOutput,
        tone: ToneEstimate,
        surface_embedding: Tensor,
    ) -> ModelOutput:
        """Interpolate the log gains of the relighting branch and of the tone model.

        The gate weights the former. The tone model's confidence scales what remains.
        """
        foreground, mask = model_input.foreground, model_input.mask
        toned = decode_tone(tone, model_input)
        assert toned.curves is not None
        assert toned.confidence is not None
        change = compute_weighted_mean(relit.log_gain.abs().mean(1, keepdim=True), mask).flatten(1)
        cues = [surface_embedding, tone.embedding, 4 * change, toned.confidence[:, None]]
        relit_weight = self.gate(torch.cat(cues, 1))[:, 0].sigmoid()
        confidence = torch.lerp(toned.confidence, torch.ones_like(relit_weight), relit_weight)
        relit_fraction = (relit_weight / confidence.clamp(min=1e-6))[:, None, None]

        levels = torch.linspace(0, 1, toned.curves.shape[2], device=mask.device)
        tone_gains = (toned.curves + BLACK_LIFT) / (levels + BLACK_LIFT)
        curves = apply_gain(levels, tone_gains ** (1 - relit_fraction))
        log_gain = torch.lerp(toned.log_gain, relit.log_gain, relit_fraction[..., None])
        image = apply_gain(apply_curves(foreground, curves), log_gain.exp())
        return relit._replace(
            image=image,
            log_gain=log_gain,
            curves=curves,
            confidence=confidence,
            relighting_weight=relit_weight,
        )


def _compute_moments(features: Tensor, mask: Tensor) -> Float[Tensor, "batch moment"]:
    """Return the mean of each channel over `mask`, and its first moments along x and y."""
    weight = F.avg_pool2d(mask, mask.shape[2] // features.shape[2])
    x, y = create_coordinates(weight)
    weights = torch.cat([weight, 2 * x * weight, 2 * y * weight], 1).flatten(2)
    weights = weights / weight.sum((2, 3))[..., None].clamp(min=1e-3)
    return (features.flatten(2) @ weights.mT.to(features.dtype)).flatten(1)
