"""Composition and augmentation of rendered tuples, directly in the model's crop, on any device."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from datagen.dataset.compositing import (
    Backend,
    Composition,
    Layers,
    OutputGrid,
    Padding,
    Sampler,
    compose_layers,
)
from datagen.dataset.image_formation import apply_tone_curve
from datagen.dataset.sampler import TupleSpec
from datagen.dataset.sensor import SensorSpec
from harmonize.data.augment import (
    AugmentSpec,
    BackgroundSpec,
    Parameters,
    compute_warp_offsets,
    harden_shading,
    randomize_albedo,
    scale_channels,
    tint_background,
    transfer_clothing_albedo,
)
from harmonize.data.batch import ExtraViews, RenderedBatch, to_device, to_float_tensor
from harmonize.data.camera_artifacts import add_camera_artifacts
from harmonize.data.skin import darken_skin
from harmonize.models.config import PreprocessingConfig
from harmonize.preprocessing import (
    build_model_input,
    encode_display,
    encode_foreground,
    unpremultiply_alpha,
)
from shadeforge_core.imaging.color import DISPLAY_GAMMA, EPSILON, SHADING_GRAY
from shadeforge_core.imaging.transforms import Matrix

BACKGROUND_SUPERSAMPLING = 2
TARGET, SOURCE = range(2)  # indices of `CaptureSpec.sensors`


def _create_torch_sampler(x: Tensor, y: Tensor, size: tuple[int, int], padding: Padding) -> Sampler:
    width, height = size
    grid = torch.stack(torch.broadcast_tensors(x * (2 / width) - 1, y * (2 / height) - 1), 1)
    return functools.partial(
        F.grid_sample, grid=grid.permute(0, 2, 3, 1), padding_mode=padding, align_corners=False
    )


TORCH_BACKEND = Backend(torch, _create_torch_sampler)


class RawExtraViews(NamedTuple):
    """Views of additional panoramas, flattened to (batch * view, ...)."""

    backdrops: Tensor
    illuminations: Tensor
    background_specs: list[BackgroundSpec]
    light_gains: list[Parameters]


class RawRenderedBatch(NamedTuple):
    """The specs of a batch of examples, and their prefiltered layers."""

    tuple_specs: list[TupleSpec]
    augment_specs: list[AugmentSpec]
    crop_boxes: Matrix
    """(batch, 4): the rectangle of the frame that each crop covers."""
    layers: Layers
    illuminations: Tensor
    metered_gains: Matrix
    """(batch, 2, 3): the camera model's RGB gains of the target and of the input."""
    noise: Tensor | None
    """Standard normal, in the crop. None without a camera model."""
    donor_surfaces: Tensor | None
    """Premultiplied albedo and mask in the crop, for each spec that transfers clothing."""
    extra_views: RawExtraViews | None
    preprocessing: PreprocessingConfig
    is_background_clean: bool

    def compose(self, device: torch.device) -> RenderedBatch:
        return to_device(self, device)._compose_batch(device)

    def _compose_batch(self, device: torch.device) -> RenderedBatch:
        specs = self.augment_specs
        target_gains = (
            np.array([spec.target_gain for spec in specs]) * self.metered_gains[:, TARGET]
        )
        input_gains = np.array([spec.input_gain for spec in specs]) * self.metered_gains[:, SOURCE]
        is_mirrored = np.array([spec.is_mirrored for spec in specs])

        crop_size = self.preprocessing.crop_width_px, self.preprocessing.crop_height_px
        offsets = compute_warp_offsets([spec.warp_knots for spec in specs], crop_size, device)
        grid = OutputGrid(_mirror_boxes(self.crop_boxes, is_mirrored), crop_size, offsets)
        crop = compose_layers(self.layers, self.tuple_specs, grid, TORCH_BACKEND)
        albedo = self._augment_albedo(crop)
        albedo = darken_skin(albedo, crop.mask, [spec.skin_darkening for spec in specs])
        premultiplied_albedo = albedo * crop.mask
        foreground = scale_channels(crop.source.shade_albedo(premultiplied_albedo), input_gains)
        exponents = [spec.shading_exponent for spec in specs]
        foreground = harden_shading(foreground, crop.source.shading, crop.mask, exponents)
        target = scale_channels(crop.target.shade_albedo(premultiplied_albedo), target_gains)
        gray_shading = scale_channels(crop.target.shading, SHADING_GRAY * target_gains)

        background, background_alpha = _compose_background(
            self.layers,
            self.tuple_specs,
            [spec.background for spec in specs],
            target_gains,
            is_mirrored,
            self.preprocessing.background_px,
        )
        model_input = build_model_input(
            self._compress_tones(foreground, crop.mask, SOURCE),
            crop.mask,
            background,
            background_alpha,
            self.preprocessing,
            is_background_clean=self.is_background_clean,
        )
        foreground = self._add_artifacts(model_input.foreground, crop.mask, SOURCE)
        target = encode_foreground(self._compress_tones(target, crop.mask, TARGET), crop.mask)
        return RenderedBatch(
            model_input=model_input._replace(foreground=foreground),
            target=self._add_artifacts(target, crop.mask, TARGET),
            albedo=encode_display(albedo),
            # Unlike an image, shading is not clipped at white.
            shading=gray_shading.clamp_(min=EPSILON).log_().div_(DISPLAY_GAMMA).exp_(),
            panorama=scale_channels(self.illuminations, target_gains),
            use_true_light=to_float_tensor([spec.use_true_light for spec in specs], device),
            extra_views=self.extra_views and self._compose_extra_views(self.extra_views),
        )

    def _compress_tones(self, premultiplied: Tensor, mask: Tensor, role: int) -> Tensor:
        """Apply the tone curves, if there is a camera model, to an exposed foreground."""
        if not (sensors := _list_sensors(self.tuple_specs, role)):
            return premultiplied
        colors = unpremultiply_alpha(premultiplied, mask)
        return apply_tone_curve(colors, sensors, TORCH_BACKEND).mul_(mask)

    def _add_artifacts(self, display: Tensor, mask: Tensor, role: int) -> Tensor:
        if self.noise is None:
            return display
        crop_areas = np.prod(self.crop_boxes[:, 2:] - self.crop_boxes[:, :2], axis=1)
        scales = np.sqrt(np.prod(display.shape[2:]) / crop_areas)
        sensors = _list_sensors(self.tuple_specs, role)
        return add_camera_artifacts(display, mask, self.noise, sensors, scales)

    def _augment_albedo(self, crop: Composition) -> Tensor:
        """Return the augmented albedo, not premultiplied."""
        albedo = unpremultiply_alpha(crop.albedo, crop.mask)
        if self.donor_surfaces is not None:
            indices = [i for i, spec in enumerate(self.augment_specs) if spec.transfers_clothing]
            donor_albedo, donor_mask = self.donor_surfaces.split(3, dim=1)
            albedo[indices] = transfer_clothing_albedo(
                albedo[indices],
                unpremultiply_alpha(donor_albedo, donor_mask),
                donor_mask * crop.mask[indices].sign(),
            )
        specs = {i: spec.albedo for i, spec in enumerate(self.augment_specs) if spec.albedo}
        if len(specs) == len(albedo):
            return randomize_albedo(albedo, list(specs.values()))
        if specs:
            albedo[list(specs)] = randomize_albedo(albedo[list(specs)], list(specs.values()))
        return albedo

    def _compose_extra_views(self, views: RawExtraViews) -> ExtraViews:
        view_count = len(views.backdrops) // len(self.tuple_specs)
        layers = Layers(
            self.layers.figure_sizes.repeat(view_count, 0),
            self.layers.mask.repeat_interleave(view_count, 0),
            views.backdrops,
        )
        light_gains = np.array(views.light_gains)
        background, alpha = _compose_background(
            layers,
            [spec for spec in self.tuple_specs for _ in range(view_count)],
            views.background_specs,
            light_gains,
            np.zeros(len(light_gains), bool),
            self.preprocessing.background_px,
        )
        _, _, background, hole = build_model_input(
            background[..., :0],  # the light estimator needs no foreground
            alpha[..., :0],
            background,
            alpha,
            self.preprocessing,
            is_background_clean=self.is_background_clean,
        )
        panorama = scale_channels(views.illuminations, light_gains)
        return ExtraViews(
            *(images.unflatten(0, (-1, view_count)) for images in (background, hole, panorama))
        )


def _compose_background(
    layers: Layers,
    tuple_specs: Sequence[TupleSpec],
    background_specs: Sequence[BackgroundSpec],
    light_gains: Parameters,
    is_mirrored: NDArray[np.bool_],
    side_px: int,
) -> tuple[Tensor, Tensor]:
    """Return the `background` and `background_alpha` arguments of `build_model_input`."""
    frame_size = tuple_specs[0].placement.camera.size_px
    boxes = np.array([spec.box for spec in background_specs]) * np.tile(frame_size, 2)
    needs_supersampling = min(layers.backdrop.shape[2:]) > side_px
    factor = BACKGROUND_SUPERSAMPLING if needs_supersampling else 1
    grid = OutputGrid(_mirror_boxes(boxes, is_mirrored), (factor * side_px,) * 2)
    view = compose_layers(layers, tuple_specs, grid, TORCH_BACKEND)
    background = tint_background(view.backdrop, background_specs, light_gains)
    if sensors := _list_sensors(tuple_specs, TARGET):
        background = apply_tone_curve(background, sensors, TORCH_BACKEND)
    background.clamp_(max=1)
    return _average_blocks(background, factor), _average_blocks(view.mask, factor)


def _list_sensors(specs: Sequence[TupleSpec], role: int) -> list[SensorSpec]:
    """Return a sensor for each spec, or none if the dataset has no camera model."""
    return [spec.capture.sensors[role] for spec in specs if spec.capture]


def _average_blocks(images: Tensor, factor: int) -> Tensor:
    """Equivalent to `avg_pool2d`, which is several times slower on a CPU."""
    rows = functools.reduce(torch.add, images.unflatten(2, (-1, factor)).unbind(3))
    return functools.reduce(torch.add, rows.unflatten(3, (-1, factor)).unbind(4)) / factor**2


def _mirror_boxes(boxes: Matrix, is_mirrored: NDArray[np.bool_]) -> Matrix:
    return np.where(is_mirrored[:, None], boxes[:, [2, 1, 0, 3]], boxes)
