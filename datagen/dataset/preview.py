"""Contact sheets of a dataset's tuples and renders."""

from itertools import islice

import numpy as np

from datagen.dataset.errors import NoRendersError
from datagen.dataset.reader import Dataset, Sample, ShadowMode, Tuples
from datagen.dataset.shard import Passes
from shadeforge_core.imaging.color import DisplayRGB, FloatArray, LinearRGB, to_display
from shadeforge_core.imaging.contact_sheet import build_contact_sheet
from shadeforge_core.imaging.transforms import get_bounding_box, resize_image

type Cell = tuple[FloatArray, str]
"""A display image and its caption."""

CELL_SIZE_PX = 400
RENDER_COLUMN_COUNT = 8
SHADING_DISPLAY_GAIN = 0.5  # sunlit shading is well above 1


def visualize_shading(passes: Passes) -> DisplayRGB:
    return to_display(LinearRGB(passes.shading * passes.mask[..., None] * SHADING_DISPLAY_GAIN))


def visualize_passes(passes: Passes) -> list[Cell]:
    return [
        (to_display(passes.image), "image"),
        (visualize_shading(passes), "shading"),
        (to_display(passes.albedo), "albedo"),
        (np.dstack([passes.mask] * 3), "mask"),
    ]


def build_preview_sheet(dataset: Dataset, count: int, seed: int = 0) -> DisplayRGB:
    """Show `count` tuples, one per row, or `count` renders if the dataset has no tuples."""
    shadow: ShadowMode = "target" if dataset.settings.shadows else "off"
    splits = [dataset.tuples(split, seed, shadow=shadow) for split in ("train", "test")]
    if nonempty_splits := [tuples for tuples in splits if len(tuples)]:
        return _build_tuple_sheet(nonempty_splits, count)
    return _build_render_sheet(dataset, count, seed)


def _build_tuple_sheet(splits: list[Tuples], count: int) -> DisplayRGB:
    rows = [
        _visualize_sample(splits[index % len(splits)].draw(index // len(splits)))
        for index in range(min(count, sum(map(len, splits))))
    ]
    return build_contact_sheet([cell for row in rows for cell in row], len(rows[0]))


def _build_render_sheet(dataset: Dataset, count: int, seed: int) -> DisplayRGB:
    shards = np.random.default_rng(seed).permutation(dataset.shards).tolist()
    renders = (
        render for shard in shards for render in islice(dataset.read_shard_renders(shard), 1)
    )
    cells = [
        (_resize_to_fit(image), caption)
        for render in islice(renders, count)
        for image, caption in visualize_passes(render)
    ]
    if not cells:
        raise NoRendersError(f"{dataset.metadata.directory} has no renders yet.")
    return build_contact_sheet(cells, RENDER_COLUMN_COUNT)


def _visualize_sample(sample: Sample) -> list[Cell]:
    composite = _resize_to_fit(sample.composite)
    box = get_bounding_box(sample.mask, margin_px=1)
    passes = Passes(sample.mask[box], LinearRGB(sample.albedo[box]), LinearRGB(sample.shading[box]))
    layers = np.hstack([image for image, _ in visualize_passes(passes)[1:]])
    cells = [
        (composite, f"input: {sample.model}"),
        (_resize_to_fit(sample.target), f"target: {sample.panorama} ({sample.lighting})"),
        (_resize_to_fit(layers, composite.shape[1], composite.shape[0]), "shading, albedo, mask"),
    ]
    if sample.shadow.size:
        cells.append((to_display(LinearRGB(_resize_to_fit(1 - sample.shadow))), "ground shadow"))
    illumination = to_display(LinearRGB(_resize_to_fit(sample.illumination)))
    return [*cells, (illumination, "light; the figure stands in the middle")]


def _resize_to_fit(
    image: FloatArray, max_width: int = CELL_SIZE_PX, max_height: int = CELL_SIZE_PX
) -> FloatArray:
    height, width = image.shape[:2]
    scale = min(max_width / width, max_height / height)
    return resize_image(image, max(1, round(scale * width)), max(1, round(scale * height)))
