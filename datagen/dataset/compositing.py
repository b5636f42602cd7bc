"""Resampling a tuple's stored layers straight into a requested pixel grid.

The code is batched, and runs on numpy arrays and on torch tensors on any device. Bilinear sampling
is the only operation that differs, and a `Backend` provides it. Images have the shape
(batch, channel, height, width), hold linear light, and have their pixel centers at +0.5.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any, Literal, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from datagen.dataset.sampler import TupleSpec
from datagen.dataset.shard import Passes, Surface
from shadeforge_core.imaging.color import FloatArray
from shadeforge_core.imaging.transforms import Matrix, apply_homography, get_image_corners

type Array = Any
"""A float32 numpy array or torch tensor. This package does not import torch."""
type Padding = Literal["zeros", "border"]
type Sampler = Callable[[Array], Array]
"""Samples a batch of images bilinearly, at fixed coordinates."""
type Prefilter = Callable[[FloatArray], FloatArray]
"""Reduces an image in render space to about the resolution of the output grid."""
type FigureLayers = dict[str, FloatArray]
"""The (height, width[, channel]) images of one figure, by name."""
type PixelBox = tuple[slice, slice]
"""Rows and columns of the frame."""

OUTSIDE_OFFSET_PX = 1e4  # moves a sample outside any layer
MIN_HOMOGENEOUS_WEIGHT = 1e-6
MIN_ALBEDO = 1e-20


class Backend(NamedTuple):
    """An array library."""

    namespace: ModuleType
    create_sampler: Callable[[Array, Array, tuple[int, int], Padding], Sampler]
    """Takes pixel coordinates x and y, which broadcast to (batch, height, width), and the size of
    the images to sample."""


class Layers(NamedTuple):
    """The stored images of a batch of tuples. A layer that is not sampled may be None.

    The figure's layers are in render space and premultiplied by `mask`. `backdrop` covers the
    frame. Either may have any resolution.
    """

    figure_sizes: NDArray[np.int64]
    """(batch, 2): the width and height of each figure's layers, without the zero padding."""
    mask: Array
    backdrop: Array
    albedo: Array = None
    target_diffuse: Array = None
    """Albedo x shading. Filtering this product preserves the radiance; the factors would not."""
    source_diffuse: Array = None
    target_gloss: Array = None
    """What kept materials add to the diffuse image. None in a matte dataset."""
    source_gloss: Array = None


@dataclass(frozen=True, eq=False)
class OutputGrid:
    """The pixels to compose: for each tuple, a rectangle of its frame divided into `size`."""

    boxes: Matrix
    """(batch, 4): left, top, right and bottom in frame pixels. Left > right mirrors the output."""
    size: tuple[int, int]
    offsets: Array = None
    """(batch, 2, height, width): an x and y displacement of each sample, in output pixels."""

    @classmethod
    def from_frame_box(cls, box: PixelBox) -> "OutputGrid":
        """Return the frame's own pixels within `box`, for one tuple."""
        rows, columns = box
        boxes = np.array([[columns.start, rows.start, columns.stop, rows.stop]], np.float64)
        return cls(boxes, (columns.stop - columns.start, rows.stop - rows.start))


class Lighting(NamedTuple):
    """The appearance of a figure under one lighting, separated from its albedo."""

    shading: Array
    gloss: Array

    def shade_albedo(self, albedo: Array) -> Array:
        """Return the premultiplied foreground for a premultiplied `albedo`."""
        diffuse = albedo * self.shading
        return diffuse if self.gloss is None else diffuse + self.gloss


class Composition:
    """A batch of tuples in an output grid. Each layer is sampled when it is first read."""

    def __init__(
        self, layers: Layers, specs: Sequence[TupleSpec], output_grid: OutputGrid, backend: Backend
    ) -> None:
        self._layers = layers
        self._specs = specs
        self._grid = output_grid
        self._backend = backend
        self._frame_size = specs[0].placement.camera.size_px

    @cached_property
    def mask(self) -> Array:
        return self._figure_sampler(self._layers.mask).clip(max=1)

    @cached_property
    def albedo(self) -> Array:
        """Premultiplied by `mask`."""
        return self._figure_sampler(self._layers.albedo)

    @cached_property
    def target(self) -> Lighting:
        return self._sample_lighting(self._layers.target_diffuse, self._layers.target_gloss)

    @cached_property
    def source(self) -> Lighting:
        return self._sample_lighting(self._layers.source_diffuse, self._layers.source_gloss)

    @cached_property
    def backdrop(self) -> Array:
        backdrop = self._layers.backdrop
        height, width = backdrop.shape[2:]
        x, y = self._frame_coordinates
        x, y = x * (width / self._frame_size[0]), y * (height / self._frame_size[1])
        return self._backend.create_sampler(x, y, (width, height), "border")(backdrop)

    @cached_property
    def _frame_coordinates(self) -> tuple[Array, Array]:
        """Without offsets, x has the shape (batch, 1, width) and y (batch, height, 1)."""
        boxes, (width, height) = self._grid.boxes, self._grid.size
        x_step, y_step = ((boxes[:, 2:] - boxes[:, :2]) / (width, height)).T[..., None, None]
        left, top = boxes[:, :2].T[..., None, None]
        x = self._to_backend(left + x_step * (np.arange(width) + 0.5))
        y = self._to_backend(top + y_step * (np.arange(height)[:, None] + 0.5))
        if (offsets := self._grid.offsets) is not None:
            x = x + offsets[:, 0] * self._to_backend(x_step)
            y = y + offsets[:, 1] * self._to_backend(y_step)
        return x, y

    @cached_property
    def _figure_sampler(self) -> Sampler:
        frame_to_layer = np.linalg.inv([spec.placement.homography for spec in self._specs])
        render_sizes = np.array([spec.render_camera.size_px for spec in self._specs])
        frame_to_layer[:, :2] *= (self._layers.figure_sizes / render_sizes)[..., None]
        coefficients = self._to_backend(frame_to_layer.transpose(1, 2, 0)[..., None, None])
        x, y = self._frame_coordinates
        u, v, weight = (a * x + (b * y + c) for a, b, c in coefficients)
        weight = weight.clip(min=MIN_HOMOGENEOUS_WEIGHT)
        # A grid may extend beyond the frame, where a figure is cut off.
        width, height = self._frame_size
        overflow = abs(x - x.clip(0, width)) + abs(y - y.clip(0, height))
        u, v = u / weight + OUTSIDE_OFFSET_PX * overflow, v / weight
        layer_height, layer_width = self._layers.mask.shape[2:]
        return self._backend.create_sampler(u, v, (layer_width, layer_height), "zeros")

    def _sample_lighting(self, diffuse: Array, gloss: Array) -> Lighting:
        shading = self._figure_sampler(diffuse) / self.albedo.clip(min=MIN_ALBEDO)
        return Lighting(shading, None if gloss is None else self._figure_sampler(gloss))

    def _to_backend(self, values: Matrix) -> Array:
        device = self._layers.mask.device
        return self._backend.namespace.asarray(values.astype(np.float32), device=device)


def _create_opencv_sampler(x: Array, y: Array, _size: tuple[int, int], padding: Padding) -> Sampler:
    border_mode = cv2.BORDER_CONSTANT if padding == "zeros" else cv2.BORDER_REPLICATE
    # OpenCV has pixel centers at integer coordinates.
    columns, rows = map(np.ascontiguousarray, np.broadcast_arrays(x - 0.5, y - 0.5))

    def sample_images(images: FloatArray) -> FloatArray:
        samples = [
            cv2.remap(image, columns[index], rows[index], cv2.INTER_LINEAR, borderMode=border_mode)
            for index, image in enumerate(images.transpose(0, 2, 3, 1))
        ]
        return stack_images(samples)

    return sample_images


NUMPY_BACKEND = Backend(np, _create_opencv_sampler)


def compose_layers(
    layers: Layers,
    specs: Sequence[TupleSpec],
    output_grid: OutputGrid,
    backend: Backend = NUMPY_BACKEND,
) -> Composition:
    """Place each tuple's `layers` as its spec says, and sample them in `output_grid`.

    Sampling is bilinear, so `layers` must be prefiltered to about the grid's resolution.
    """
    return Composition(layers, specs, output_grid, backend)


def prefilter_surface(surface: Surface, prefilter: Prefilter) -> FigureLayers:
    mask, albedo = surface
    return {"mask": prefilter(mask), "albedo": prefilter(albedo)}


def prefilter_lighting(passes: Passes, prefilter: Prefilter) -> FigureLayers:
    diffuse = prefilter(passes.albedo * passes.shading)
    if passes.glossy_image is None:
        return {"diffuse": diffuse}
    return {"diffuse": diffuse, "gloss": prefilter(passes.glossy_image) - diffuse}


def merge_figure_layers(
    surface: FigureLayers, target: FigureLayers, source: FigureLayers
) -> FigureLayers:
    """Combine a prefiltered surface and two lightings, under the field names of `Layers`."""
    return surface | {
        f"{role}_{name}": image
        for role, lighting in (("target", target), ("source", source))
        for name, image in lighting.items()
    }


def stack_layers(figures: Sequence[FigureLayers], backdrops: Sequence[FloatArray]) -> Layers:
    """Batch the results of `merge_figure_layers`. A layer that a figure lacks is zero."""
    layers = {
        name: stack_images(
            [
                figure[name] if name in figure else np.zeros_like(figure["albedo"])
                for figure in figures
            ]
        )
        for name in set().union(*figures)
    }
    figure_sizes = np.array([figure["mask"].shape[::-1] for figure in figures], np.int64)
    return Layers(figure_sizes, backdrop=stack_images(backdrops), **layers)


def stack_images(images: Sequence[NDArray[Any]]) -> FloatArray:
    """Batch (height, width[, channel]) images, padding the right and bottom with zeros.

    The result is a view of channels-last memory, which avoids transposing the pixels.
    """
    images = [np.atleast_3d(image) for image in images]
    if len(images) == 1:
        return images[0][None].transpose(0, 3, 1, 2)
    batch = np.zeros((len(images), *np.max([image.shape for image in images], axis=0)), np.float32)
    for padded, image in zip(batch, images, strict=True):
        padded[: image.shape[0], : image.shape[1]] = image
    return batch.transpose(0, 3, 1, 2)


def project_render_corners(spec: TupleSpec) -> Matrix:
    """Return the (x, y) of the render's four corners in the frame."""
    corners = get_image_corners(*spec.render_camera.size_px)
    return apply_homography(spec.placement.homography, corners)


def compute_frame_box(points: Matrix, frame_size: tuple[int, int]) -> PixelBox:
    """Return the bounding box of (x, y) `points`, clipped to the frame and never empty."""
    start = np.floor(points.min(axis=0)).clip(0, np.subtract(frame_size, 1))
    stop = np.ceil(points.max(axis=0)).clip(start + 1, frame_size)
    return slice(int(start[1]), int(stop[1])), slice(int(start[0]), int(stop[0]))
