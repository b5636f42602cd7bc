"""The dataset report: one HTML file with embedded images."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from assets_manifest.schema import Panorama
from datagen.dataset.light_analysis import (
    center_dominant_light,
    compute_appearance_vector,
    compute_sky_color,
    find_sun,
    sort_into_grid,
)
from datagen.dataset.metadata import DatasetMetadata
from datagen.dataset.reader import Dataset, Sample, Tuples
from datagen.dataset.sampler import TupleSplit
from datagen.dataset.statistics import (
    LIGHTING_CLASS_TITLES,
    compute_statistics,
    open_nonempty_splits,
    select_renders,
)
from datagen.dataset.tuple_difference import (
    DifferenceSummary,
    TupleDifference,
    apply_color_oracle,
    measure_differences,
    summarize_differences,
)
from datagen.formats.data_card import format_redistribution, get_license_notes, get_public_settings
from shadeforge.reports.appearance_charts import compare_with_photos
from shadeforge.reports.light_charts import build_direction_chart, build_temperature_chart
from shadeforge.reports.templating import render_template
from shadeforge_core.imaging.color import LinearRGB, to_display
from shadeforge_core.imaging.image_io import encode_data_url
from shadeforge_core.imaging.transforms import get_bounding_box, resize_image

MAX_MAP_CELLS = 400
# With fewer cells than this, each is wider than the stored 128 px illumination map.
MIN_SMALL_CELL_COUNT = 100
LARGE_CELL_WIDTH_PX = 256
EXAMPLE_QUANTILES = {"Mostly color": 0.1, "Typical": 0.5, "Mostly shading": 0.9}
MAX_EXAMPLE_HEIGHT_PX = 400


class Example(NamedTuple):
    title: str
    shading_fraction: float
    image_urls: dict[str, str]
    """By caption."""


class PanoramaMap(NamedTuple):
    column_count: int
    cells: list[tuple[str, Panorama]]
    """Image URLs and their panoramas, in row-major order."""


def render_dataset_report(metadata: DatasetMetadata, measured_tuple_count: int) -> str:
    dataset = Dataset(metadata)
    splits = open_nonempty_splits(dataset, "off")
    selection = select_renders(splits)
    statistics = compute_statistics(metadata, selection)
    panorama_indices = np.unique(metadata.get_lightings(selection.used_rows)["panorama"]).tolist()
    names = {index: metadata.get_panorama(index).id for index in panorama_indices}
    suns, sky_colors = {}, {}
    for index in panorama_indices:
        sky = metadata.get_panorama_files(index).read_sky()
        sky_colors[index] = compute_sky_color(sky)
        if sun := find_sun(sky):
            suns[index] = sun
    target_lightings = metadata.get_lightings(np.concatenate([*selection.target_rows.values()]))
    differences = measure_differences(splits, measured_tuple_count)
    appearances = (difference.target_appearance for difference in differences)
    return render_template(
        "dataset.html",
        dataset_name=metadata.directory.resolve().name,
        statistics=statistics,
        class_titles=LIGHTING_CLASS_TITLES,
        rendered_count=metadata.count_renders(dataset.shards),
        planned_count=metadata.count_renders(metadata.active_shard_mask),
        direction_chart=build_direction_chart(suns, names, target_lightings),
        temperature_chart=build_temperature_chart(suns, sky_colors, names),
        summaries=_summarize_by_lighting(differences),
        appearance=compare_with_photos([row for row in appearances if row is not None]),
        examples=_select_examples(splits, differences),
        panorama_map=_build_panorama_map(metadata, panorama_indices),
        settings=get_public_settings(metadata),
        license_notes=list(get_license_notes(statistics)),
        format_redistribution=format_redistribution,
    )


def _summarize_by_lighting(differences: Sequence[TupleDifference]) -> dict[str, DifferenceSummary]:
    groups = {
        name: [difference for difference in differences if name in ("all", difference.lighting)]
        for name in LIGHTING_CLASS_TITLES
    }
    return {name: summarize_differences(group) for name, group in groups.items() if group}


def _select_examples(
    splits: Mapping[TupleSplit, Tuples], differences: Sequence[TupleDifference]
) -> list[Example]:
    """Near each quantile of the shading fraction, select the tuple with the largest error."""
    if len(differences) < len(EXAMPLE_QUANTILES):
        return []
    ranked = sorted(differences, key=lambda difference: difference.shading_fraction)
    examples = []
    for title, quantile in EXAMPLE_QUANTILES.items():
        center, radius = int(quantile * len(ranked)), len(ranked) // 20
        candidates = ranked[center - radius : center + radius + 1]
        selected = max(candidates, key=lambda difference: sum(difference.errors))
        sample = splits[selected.split][selected.tuple_index]
        examples.append(Example(title, selected.shading_fraction, _encode_example_images(sample)))
    return examples


def _encode_example_images(sample: Sample) -> dict[str, str]:
    """Return data URLs of a 3:5 crop around the figure, by caption."""
    rows, columns = get_bounding_box(sample.mask)
    frame_height, frame_width = sample.mask.shape
    height = min(frame_height, (rows.stop - rows.start) * 9 // 8 + 1)
    width = min(frame_width, max(height * 3 // 5, 1))
    top = int(np.clip((rows.start + rows.stop - height) // 2, 0, frame_height - height))
    left = int(np.clip((columns.start + columns.stop - width) // 2, 0, frame_width - width))
    scale = min(1, MAX_EXAMPLE_HEIGHT_PX / height)
    size = [max(1, round(scale * side)) for side in (width, height)]
    images = {
        "input": sample.composite,
        "best color": apply_color_oracle(sample.composite, sample.mask, sample.target),
        "target": sample.target,
    }
    return {
        caption: encode_data_url(
            resize_image(image[top : top + height, left : left + width], *size)
        )
        for caption, image in images.items()
    }


def _build_panorama_map(metadata: DatasetMetadata, panorama_indices: list[int]) -> PanoramaMap:
    shuffled_indices = np.random.default_rng(0).permutation(panorama_indices)
    indices = np.sort(shuffled_indices[:MAX_MAP_CELLS]).tolist()
    images = [metadata.get_panorama_files(index).read_illumination() for index in indices]
    column_count = max(4, round(np.sqrt(0.8 * len(indices))))
    order = sort_into_grid([compute_appearance_vector(image) for image in images], column_count)
    cells = []
    for position in order.tolist():
        index, image = indices[position], images[position]
        if len(indices) < MIN_SMALL_CELL_COUNT:
            radiance = metadata.get_panorama_files(index).read_light()
            image = LinearRGB(resize_image(radiance, LARGE_CELL_WIDTH_PX, LARGE_CELL_WIDTH_PX // 2))
        url = encode_data_url(to_display(center_dominant_light(image)))
        cells.append((url, metadata.get_panorama(index)))
    return PanoramaMap(column_count, cells)
