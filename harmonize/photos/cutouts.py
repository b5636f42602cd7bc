"""Compositing a cut-out onto a background, in linear light and the background's color space."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray

from harmonize.photos.config import Placement
from harmonize.photos.photo import Composite, Mask, Photo, convert_bit_depth, convert_to_gray
from harmonize.photos.strips import find_edge_pixels, iterate_strips
from shadeforge_core.errors import InvalidArgumentError, InvalidImageError
from shadeforge_core.imaging.color import (
    FloatArray,
    LinearRGB,
    PixelArray,
    dequantize,
    quantize,
    to_display,
    to_linear,
)
from shadeforge_core.imaging.icc import ColorSpace, convert_profile, get_color_space
from shadeforge_core.imaging.transforms import (
    MIN_BILINEAR_SCALE,
    composite_over,
    resize_image,
    safe_divide,
)


def trim_cutout(cutout: Photo) -> tuple[Photo, tuple[int, int]]:
    """Return `cutout` without transparent margins, and the x and y offset of what remains."""
    if cutout.alpha is None:
        raise InvalidImageError(
            f"{cutout.name} has no transparency. Give a cut-out with an alpha channel."
        )
    left, top, width, height = cv2.boundingRect(convert_bit_depth(cutout.alpha, np.uint8))
    if not width:
        raise InvalidImageError(
            f"{cutout.name} is fully transparent. Give a cut-out that contains a figure."
        )
    box = np.s_[top : top + height, left : left + width]
    return replace(cutout, pixels=cutout.pixels[box], alpha=cutout.alpha[box]), (left, top)


def paste_cutout(cutout: Photo, background: Photo, placement: Placement) -> Composite:
    """Return the composite, with its mask and with `background` as its clean background."""
    foreground, foreground_alpha, box = _place_cutout(cutout, background, placement)
    mask = np.zeros(background.pixels.shape[:2], np.uint8)
    mask[box] = foreground_alpha
    pixels, alpha = background.pixels.copy(), background.alpha
    if alpha is not None and background.has_transparency:
        coverage = dequantize(foreground_alpha)
        total_coverage = coverage + (1 - coverage) * dequantize(alpha[box])
        alpha = alpha.copy()
        alpha[box] = quantize(total_coverage, alpha.dtype)
        mask[box] = quantize(safe_divide(coverage, total_coverage))
    color_space = get_color_space(background.profile)
    for strip in iterate_strips(mask[box]):
        _blend_strip(foreground[strip], mask[box][strip], pixels[box][strip], color_space)
    return Composite(replace(background, pixels=pixels, alpha=alpha), mask, background.pixels)


def _blend_strip(
    source: PixelArray, mask: Mask, destination: PixelArray, color_space: ColorSpace
) -> None:
    """Composite `source` over `destination` in place. Only edge pixels are decoded."""
    edge = find_edge_pixels(mask)
    alpha = dequantize(mask[edge])
    foreground, background = (
        to_linear(color_space.decode(pixels[edge])) for pixels in (source, destination)
    )
    cv2.copyTo(source, mask, destination)
    blended = composite_over(foreground * alpha[:, None], alpha, background)
    destination[edge] = color_space.encode(to_display(blended), destination.dtype)


def _place_cutout(
    cutout: Photo, background: Photo, placement: Placement
) -> tuple[PixelArray, Mask, tuple[slice, slice]]:
    """Return the pixels and alpha of the cut-out's part inside the frame, and its box there."""
    cutout, offset = trim_cutout(cutout)
    assert cutout.alpha is not None
    start = np.rint(placement.position) + placement.scale * np.array(offset)
    end = start + placement.scale * np.array(cutout.size)
    if (end <= 0).any() or (start >= background.size).any():
        raise _create_outside_error(cutout, background)
    box_start = np.floor(start).clip(min=0).astype(int)
    box_end = np.minimum(np.ceil(end), background.size).astype(int)

    pixels, alpha = _match_encoding(cutout, background), convert_bit_depth(cutout.alpha, np.uint8)
    if placement.scale == 1:
        visible = _create_box(box_start - start.astype(int), box_end - start.astype(int))
        pixels, alpha = pixels[visible], alpha[visible]
    else:
        color_space = get_color_space(background.profile)
        pixels, alpha = _resample_cutout(
            pixels, alpha, color_space, placement.scale, start - box_start, box_end - box_start
        )
    if not alpha.any():
        raise _create_outside_error(cutout, background)
    return pixels, alpha, _create_box(box_start, box_end)


def _resample_cutout(
    pixels: PixelArray,
    mask: Mask,
    color_space: ColorSpace,
    scale: float,
    offset: NDArray[np.floating],
    output_size: NDArray[np.integer],
) -> tuple[PixelArray, Mask]:
    """Scale, then translate by `offset`. Premultiplying keeps hidden colors out of the edge."""
    source_size = np.array(mask.shape[::-1])
    reduced_size = np.ceil(source_size * min(1.0, scale / MIN_BILINEAR_SCALE)).astype(int)
    axis_scales = scale * source_size / reduced_size
    # OpenCV puts pixel centers at integer coordinates.
    matrix = np.column_stack([np.diag(axis_scales), offset + (axis_scales - 1) / 2])

    def warp_image(image: FloatArray) -> FloatArray:
        reduced = resize_image(image, *reduced_size)
        return np.asarray(cv2.warpAffine(reduced, matrix, tuple(output_size)))

    premultiplied, alpha = np.zeros(pixels.shape, np.float32), dequantize(mask)
    for strip in iterate_strips(mask):
        linear = to_linear(color_space.decode(pixels[strip]))
        premultiplied[strip] = linear * alpha[strip][..., None]
    premultiplied, alpha = warp_image(premultiplied), warp_image(alpha)
    pixels, mask = np.zeros(premultiplied.shape, pixels.dtype), quantize(alpha)
    for strip in iterate_strips(mask):
        linear = LinearRGB(safe_divide(premultiplied[strip], alpha[strip][..., None]))
        pixels[strip] = color_space.encode(to_display(linear), pixels.dtype)
    return pixels, mask


def _match_encoding(cutout: Photo, background: Photo) -> PixelArray:
    """Return the cut-out's pixels in the profile, color model and bit depth of `background`."""
    source, target = (None if photo.is_gray else photo.profile for photo in (cutout, background))
    pixels = convert_profile(np.ascontiguousarray(cutout.pixels), source, target)
    if background.is_gray:
        pixels = convert_to_gray(pixels)
    return convert_bit_depth(pixels, background.pixels.dtype)


def _create_box(start_xy: NDArray[np.integer], end_xy: NDArray[np.integer]) -> tuple[slice, slice]:
    return slice(start_xy[1], end_xy[1]), slice(start_xy[0], end_xy[0])


def _create_outside_error(cutout: Photo, background: Photo) -> InvalidArgumentError:
    width, height = background.size
    return InvalidArgumentError(
        f"{cutout.name} lies outside {background.name}, which is {width}x{height}. "
        "Change `position` or `scale`."
    )
