"""Contact sheets that show a library's models as they render, and its panoramas."""

import itertools
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import partial

import numpy as np

from assets_manifest.library import Library
from assets_manifest.schema import AnyAsset, Model, Panorama
from datagen.blender_client.ingest import render_model_preview
from datagen.ingest.model_import import prepare_missing_models
from datagen.ingest.panorama_analysis import THUMBNAIL_WIDTH_PX, load_thumbnail
from shadeforge_core.errors import InvalidFileError, UserError
from shadeforge_core.imaging.color import DisplayRGB, LinearRGB, to_display
from shadeforge_core.imaging.contact_sheet import build_contact_sheet
from shadeforge_core.progress import track_progress
from shadeforge_core.workers.pool import map_workers
from shadeforge_core.workers.worker import Worker, WorkerError

MODEL_PREVIEW_SIZE_PX = (THUMBNAIL_WIDTH_PX, 240)
COLUMN_COUNT = 10
ASSETS_PER_SHEET = 200


def render_contact_sheets(library: Library, assets: Sequence[AnyAsset]) -> Iterator[DisplayRGB]:
    """Yield one image for every ASSETS_PER_SHEET of `assets`, with the models first."""
    prepare_missing_models(library, [asset for asset in assets if isinstance(asset, Model)])
    with closing(_render_cells(library, assets)) as cells:
        yield from map(_build_sheet, itertools.batched(cells, ASSETS_PER_SHEET))


def _render_cells(
    library: Library, assets: Sequence[AnyAsset]
) -> Generator[tuple[AnyAsset, DisplayRGB]]:
    """Each asset type has its own progress, because a model takes 100 times as long."""
    for asset_type, label in ((Model, "Drawing models"), (Panorama, "Drawing panoramas")):
        if not (group := [asset for asset in assets if isinstance(asset, asset_type)]):
            continue
        with (
            track_progress(label, len(group)) as advance,
            closing(map_workers(partial(_render_cell, library), group)) as results,
        ):
            for asset, result in results:
                if isinstance(result, UserError):
                    raise result
                advance(1)
                yield asset, to_display(result)


def _build_sheet(cells: Sequence[tuple[AnyAsset, DisplayRGB]]) -> DisplayRGB:
    """Stack one grid for each asset type, since their cells differ in size."""
    cells_by_type = defaultdict(list)
    for asset, image in cells:
        cells_by_type[type(asset)].append((image, _format_caption(asset)))
    grids = [build_contact_sheet(group, COLUMN_COUNT) for group in cells_by_type.values()]
    width = max(grid.shape[1] for grid in grids)
    padded = [np.pad(grid, ((0, 0), (0, width - grid.shape[1]), (0, 0)), "edge") for grid in grids]
    return DisplayRGB(np.vstack(padded))


def _render_cell(library: Library, worker: Worker, asset: AnyAsset) -> LinearRGB:
    if isinstance(asset, Panorama):
        return LinearRGB(load_thumbnail(library, asset) * np.float32(2**asset.exposure_ev))
    pose_seed = int(asset.sha256[:8], 16)
    try:
        return render_model_preview(
            worker, library.get_prepared_path(asset), asset, MODEL_PREVIEW_SIZE_PX, pose_seed
        )
    except WorkerError as error:
        raise InvalidFileError(f"{asset.id} cannot be rendered ({error}). Remove it.") from None


def _format_caption(asset: AnyAsset) -> str:
    split_label = "test " if asset.split == "test" else ""
    detail = f"{asset.height_m:.2f} m" if isinstance(asset, Model) else asset.lighting.split("_")[0]
    return f"{split_label}{detail}\n{asset.id}"
