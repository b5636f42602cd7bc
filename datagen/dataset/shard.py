"""Shard files: one pose and a batch of its lightings, as an uncompressed ZIP of EXR images."""

import itertools
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from datagen.dataset.config import Engine
from datagen.dataset.errors import CorruptShardError
from datagen.dataset.stored_zip import StoredZipReader
from datagen.geometry.camera import RenderCamera
from shadeforge_core.archives import READ_ERRORS
from shadeforge_core.atomic_io import open_atomic
from shadeforge_core.config import FrozenModel
from shadeforge_core.imaging.color import FloatArray, LinearRGB
from shadeforge_core.imaging.exr_io import decode_exr, encode_exr

INFO_MEMBER = "shard.json"
SURFACE_MEMBER = "surface.exr"
GEOMETRY_MEMBER = "geometry.exr"
SHADING_MEMBER = "shading/{}.exr"
IMAGE_MEMBER = "image/{}.exr"
SHADOW_MEMBER = "shadow/{}.exr"

# Finer quantization would be invisible, and would store the sampling noise of the distant ground.
SHADOW_QUANTIZATION_STEP = 1 / 512
PLAN_MISMATCH_REASON = "its renders do not match the plan"

type Surface = tuple[FloatArray, LinearRGB]
"""A pose's mask and premultiplied albedo."""


class ShardInfo(FrozenModel):
    """The schema of shard.json."""

    format: int = 2
    """A shard whose `framing` has no `view` is written as format 1."""
    model: str
    model_yaw_deg: float
    lightings: tuple[tuple[str, int], ...]
    """The panorama id and the yaw in degrees of each lighting."""
    framing: RenderCamera
    engine: Engine
    device: str
    versions: dict[str, str]


@dataclass(frozen=True)
class Passes:
    """The render passes of one lighting of a pose, cropped to the figure."""

    mask: FloatArray
    albedo: LinearRGB
    """Premultiplied by the mask."""
    shading: LinearRGB
    glossy_image: LinearRGB | None = None
    """The image, if it is not albedo x shading, as with non-diffuse materials."""
    shadow: FloatArray | None = None
    """The fraction of the ground's irradiance that the figure blocks, on a `ShadowMap` grid."""

    @property
    def image(self) -> LinearRGB:
        """Premultiplied by the mask."""
        if self.glossy_image is not None:
            return self.glossy_image
        return LinearRGB(self.albedo * self.shading)


def find_passes_error(passes: Passes) -> str | None:
    """Return the reason why `passes` cannot be a correct render, or None."""
    layers = (passes.mask, passes.shading, passes.image, passes.shadow)
    if not all(layer is None or np.isfinite(layer).all() for layer in layers):
        return "a pass has values that are not finite"
    if not passes.mask.any():
        return "the mask is empty"
    if not passes.image.any():
        return "the image is all black"
    return None


def write_shard(
    path: Path, info: ShardInfo, lightings: Iterator[Passes], geometry: FloatArray | None = None
) -> None:
    """Stream `lightings` into a shard, atomically. Equal pixels give identical bytes."""
    with open_atomic(path) as stream, zipfile.ZipFile(stream, "w") as archive:

        def write_member(name: str, payload: bytes) -> None:
            archive.writestr(zipfile.ZipInfo(name), payload)  # a ZipInfo has a fixed timestamp

        write_member(INFO_MEMBER, info.model_dump_json().encode())
        first_passes = next(lightings)
        surface = np.dstack([first_passes.albedo, first_passes.mask])
        write_member(SURFACE_MEMBER, encode_exr(surface))
        if geometry is not None:
            write_member(GEOMETRY_MEMBER, encode_exr(geometry, half=False))
        for index, passes in enumerate(itertools.chain([first_passes], lightings)):
            if reason := find_passes_error(passes):
                raise ValueError(f"with panorama {info.lightings[index][0]}, {reason}")
            write_member(SHADING_MEMBER.format(index), encode_exr(passes.shading))
            if passes.glossy_image is not None:
                write_member(IMAGE_MEMBER.format(index), encode_exr(passes.glossy_image))
            if passes.shadow is not None:
                shadow = _quantize_shadow(passes.shadow)
                write_member(SHADOW_MEMBER.format(index), encode_exr(shadow))


def _quantize_shadow(shadow: FloatArray) -> FloatArray:
    levels = np.rint(shadow.clip(max=1) / SHADOW_QUANTIZATION_STEP) + 0  # turns -0.0 into 0.0
    return levels * np.float32(SHADOW_QUANTIZATION_STEP)


class ShardReader:
    """An open shard. Every read checks the member's CRC, and may raise CorruptShardError.

    Pass the result of an earlier `read_surface` as `surface` to avoid decoding it again.
    """

    def __init__(self, path: Path, surface: Surface | None = None) -> None:
        self.path = path
        self._surface = surface
        with self._translate_errors():
            self._archive = StoredZipReader(path)
        if surface is not None:  # the header is not needed, and lists hundreds of lightings
            self._shape = surface[0].shape
            return
        try:
            self._shape = self.info.framing.size_px[::-1]
        except BaseException:
            self._archive.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._archive.close()

    @cached_property
    def info(self) -> ShardInfo:
        with self._translate_errors():
            return ShardInfo.parse(json.loads(self._archive.read_member(INFO_MEMBER)), self.path)

    def read_surface(self) -> Surface:
        """Return the mask and the albedo, which all lightings share. They are decoded once."""
        if self._surface is None:
            surface = self._read_image(SURFACE_MEMBER, *self._shape, 4)
            albedo = np.asarray(cv2.cvtColor(surface, cv2.COLOR_RGBA2RGB), np.float32)
            self._surface = surface[..., 3].copy(), LinearRGB(albedo)
        return self._surface

    def read_passes(self, lighting_index: int, *, shadow: bool = True) -> Passes:
        mask, albedo = self.read_surface()
        shading = self._read_image(SHADING_MEMBER.format(lighting_index), *self._shape, 3)
        image = self._read_optional_image(IMAGE_MEMBER.format(lighting_index), *self._shape, 3)
        shadow_member = SHADOW_MEMBER.format(lighting_index)
        return Passes(
            mask=mask,
            albedo=albedo,
            shading=LinearRGB(shading),
            glossy_image=None if image is None else LinearRGB(image),
            shadow=self._read_optional_image(shadow_member, 3) if shadow else None,
        )

    def read_geometry(self) -> tuple[FloatArray, FloatArray] | tuple[None, None]:
        """Return the pose's normals and depth, if they are stored."""
        geometry = self._read_optional_image(GEOMETRY_MEMBER, *self._shape, 4)
        return (None, None) if geometry is None else (geometry[..., :3], geometry[..., 3])

    def _read_optional_image(self, name: str, *trailing_shape: int) -> FloatArray | None:
        return self._read_image(name, *trailing_shape) if name in self._archive else None

    def _read_image(self, name: str, *trailing_shape: int) -> FloatArray:
        with self._translate_errors():
            pixels = decode_exr(self._archive.read_member(name))
        if pixels.shape[-len(trailing_shape) :] != trailing_shape:
            raise CorruptShardError(
                self.path, f"{name} has shape {pixels.shape}, expected {trailing_shape}"
            )
        return pixels

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except READ_ERRORS as error:
            raise CorruptShardError(self.path, str(error) or "it is truncated") from None


def read_shard_info(path: Path) -> ShardInfo:
    """Read a shard's header without decoding pixels."""
    with ShardReader(path) as reader:
        return reader.info
