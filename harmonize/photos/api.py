"""`shadeforge.harmonize`: the photo pipeline for arrays and Pillow images."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from harmonize.config import Device
from harmonize.inference import Harmonizer
from harmonize.photos.config import HarmonizeOptions, Placement
from harmonize.photos.cutouts import paste_cutout
from harmonize.photos.files import convert_pillow_image
from harmonize.photos.illumination import prepare_illumination, read_illumination
from harmonize.photos.masks import decode_mask
from harmonize.photos.matting import extract_cutout
from harmonize.photos.photo import Composite, Photo
from harmonize.photos.shadowing import create_pipeline
from harmonize.weights import WEIGHTS_FILE_NAME, load_selected_model
from shadeforge_core.errors import InvalidArgumentError, InvalidImageError
from shadeforge_core.imaging.color import LinearRGB

ImageLike = ArrayLike | Image.Image

FLOAT_RANGE_TOLERANCE = 0.01
"""Resizing and blending leave floats slightly outside 0..1."""


def harmonize(
    composite: ImageLike,
    mask: ImageLike | None = None,
    *,
    background: ImageLike | None = None,
    position: tuple[float, float] = (0, 0),
    scale: float = 1.0,
    strength: float = 1.0,
    panorama: str | Path | ArrayLike | None = None,
    turn_deg: float = 0.0,
    restraint: bool = True,
    shadow: bool = False,
    shadow_weights: str | Path | None = None,
    model: str | None = None,
    weights: str | Path | None = None,
    device: Device = "auto",
) -> Any:
    """Relight the figure in a composite to match its background.

    Without `shadow`, pixels outside the mask are unchanged.

    Args:
        composite: An array of shape (h, w) or (h, w, 1 to 4), or a Pillow image. Arrays hold
            uint8, uint16, other integers in 0..255, or floats in 0..1.
        mask: White, 1 or True on the figure.
        background: If given, `composite` is a cut-out that is first pasted onto this image. Its
            coverage is `mask`, or else its alpha channel.
        position: x and y of the cut-out's top left corner on `background`, in pixels.
        scale: The cut-out's scale factor.
        strength: Scales the predicted change, from 0 to 2.
        panorama: The light, as an .hdr or .exr file or a linear (h, 2h, 3) array, with its center
            behind the figure. By default the light is estimated from the background.
        turn_deg: Rotates the light. At 90, light from behind the camera comes from the right.
        restraint: Scales the change by the model's confidence, which spares a figure that fits.
        shadow: Also draw the figure's shadow on the ground, unless its feet are out of the frame.
        shadow_weights: A shadow network's run directory or weights file, instead of the shipped.
        model: The shipped model to use, by default "sidnet-photo". "parametric" accepts neither
            `panorama` nor `turn_deg`.
        weights: A weights file or a run directory, instead of a shipped model. For the run of your
            own network, `model` is its "package.module:factory".
        device: The device that runs the model.

    Returns:
        A new image with the type, shape and dtype of `background` if given, else of `composite`.
    """
    options = HarmonizeOptions.parse(
        {"strength": strength, "turn_deg": turn_deg, "restraint": restraint}, "harmonize"
    )
    placement = Placement.parse({"position": tuple(position), "scale": scale}, "harmonize")
    if background is None and (mask is None or placement != Placement()):
        raise InvalidArgumentError(
            "Give a composite and its mask, or a cut-out and a `background`."
        )
    if shadow_weights is not None and not shadow:
        raise InvalidArgumentError("`shadow_weights` applies only with `shadow`.")

    photo = _convert_to_photo(composite, "`composite`")
    coverage = None if mask is None else decode_mask(photo, _convert_to_photo(mask, "`mask`"))
    if background is None:
        assert coverage is not None
        frame, frame_photo = composite, photo
        pipeline_input = Composite(photo, coverage)
    else:
        frame, frame_photo = background, _convert_to_photo(background, "`background`")
        cutout = photo if coverage is None else extract_cutout(photo, coverage)
        pipeline_input = paste_cutout(cutout, frame_photo, placement)

    illumination = _load_panorama(panorama)
    weights_path = None if weights is None else Path(weights).resolve()
    harmonizer = _load_harmonizer(weights_path, _get_mtime_ns(weights_path), device, model)
    shadow_path = None if shadow_weights is None else Path(shadow_weights)
    pipeline = create_pipeline(
        harmonizer, options, illumination, shadow=shadow, shadow_weights=shadow_path
    )
    result = pipeline.harmonize(pipeline_input)
    return _convert_to_input_type(result.photo, frame, frame_photo)


@lru_cache(maxsize=2)
def _load_harmonizer(
    weights: Path | None, mtime_ns: int, device: Device, model: str | None
) -> Harmonizer:
    """`mtime_ns` is part of the cache key, so that rewritten weights are loaded again."""
    return Harmonizer(load_selected_model(weights, model), device)


def _get_mtime_ns(weights: Path | None) -> int:
    paths = [weights, weights / WEIGHTS_FILE_NAME] if weights else []
    return max((path.stat().st_mtime_ns for path in paths if path.exists()), default=0)


def _load_panorama(panorama: str | Path | ArrayLike | None) -> LinearRGB | None:
    if isinstance(panorama, str | Path):
        return read_illumination(Path(panorama))
    return None if panorama is None else prepare_illumination(np.asarray(panorama), "`panorama`")


def _convert_to_photo(image: ImageLike, name: str) -> Photo:
    if isinstance(image, Image.Image):
        return convert_pillow_image(image, name)
    array = np.asarray(image)
    if array.dtype.kind not in "buif":
        raise InvalidImageError(f"{name} is not numeric. Give an array, or PIL.Image.open(path).")
    if array.ndim not in (2, 3) or not array.size or np.atleast_3d(array).shape[2] > 4:
        raise InvalidImageError(
            f"{name} has shape {array.shape}, expected (h, w) or (h, w, 1 to 4 channels)."
        )
    if array.dtype.kind == "u" and array.itemsize <= 2:
        return Photo.from_channels(name, array.astype(f"u{array.itemsize}", copy=False))
    min_value, max_value, is_integer = array.min(), array.max(), array.dtype.kind in "ui"
    upper_bound = 255 if is_integer else 1 + FLOAT_RANGE_TOLERANCE
    if not (min_value >= -FLOAT_RANGE_TOLERANCE and max_value <= upper_bound):
        raise InvalidImageError(
            f"{name} holds {array.dtype} from {min_value} to {max_value}, expected floats in 0..1, "
            "integers in 0..255, or uint16."
        )
    array = array.astype(np.uint8 if is_integer else np.float32, copy=False)
    if not is_integer and (min_value < 0 or max_value > 1):
        array = array.clip(0, 1)
    return Photo.from_channels(name, array)


def _convert_to_input_type(result: Photo, frame: ImageLike, frame_photo: Photo) -> Any:
    """Return `result` with the type, shape and dtype of `frame`, which became `frame_photo`."""
    channels = result.to_channels()
    if isinstance(frame, Image.Image):
        image = Image.fromarray(channels)
        if result.profile:
            image.info["icc_profile"] = result.profile
        if result.dpi:
            image.info["dpi"] = result.dpi
        return image
    original = np.asarray(frame)
    array = channels.reshape(original.shape).astype(original.dtype, copy=False)
    if original.dtype.kind == "f":  # undo the clipping and float32 rounding of unchanged pixels
        is_unchanged = channels == frame_photo.to_channels()
        np.copyto(array, original, where=is_unchanged.reshape(original.shape))
    return array
