"""The fraction of the frame that people and objects cover in each framing.

python -m benchmarks.framing ASSETS    # 1 CPU minute
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from assets_manifest.library import Library
from assets_manifest.schema import Ground, GroundPolygon
from datagen.dataset.config import FRAMINGS
from datagen.dataset.planner import plan_dataset
from datagen.ingest.add import add_assets
from datagen.rendering.renderer import render_dataset
from shadeforge import open_dataset

PEOPLE = (
    "valid_asian_m_1_casual_rigged.glb",
    "valid_white_f_3_casual_rigged.glb",
    "valid_mena_f_1_casual_onehip.glb",
)
OBJECTS = ("boot.obj", "watermelon.glb")
PANORAMA = "skidpan_1k.hdr"
LOWER_HEMISPHERE = GroundPolygon(outline=((-181, 0), (181, 0), (181, -90), (-181, -90)))
# Coverage depends on the frame's aspect ratio, but not on its resolution or on the sample count.
SETTINGS = {"engine": "cycles", "size": "128x96", "samples": 2, "poses": 4, "lightings": 2}


def create_library(directory: Path, assets_directory: Path) -> Library:
    library = Library(directory, create=True)
    paths = [assets_directory / "models" / name for name in (*PEOPLE, *OBJECTS)]
    add_assets(library, [*paths, assets_directory / "panoramas" / PANORAMA], split="train")
    for panorama_id in library.panoramas:
        ground = Ground(state="accepted", polygons=(LOWER_HEMISPHERE,))
        ground.save(library.get_ground_path(panorama_id))
    return library


def main(assets_directory: Path, directory: Path) -> None:
    library = create_library(directory / "library", assets_directory)
    for framing in (None, *FRAMINGS):
        dataset_directory = directory / str(framing)
        plan_dataset(library, dataset_directory, SETTINGS | {"framing": framing})
        render_dataset(dataset_directory, "cpu", worker_count=1)
        samples = list(open_dataset(dataset_directory).tuples("train"))
        for kind, names in (("people", PEOPLE), ("objects", OBJECTS)):
            coverages = [
                sample.mask.mean()
                for sample in samples
                if Path(library.models[sample.model].file).name in names
            ]
            print(
                f"{framing}, {kind}: mean {np.mean(coverages):.1%}, {min(coverages):.1%} to "
                f"{max(coverages):.1%}, in {len(coverages)} tuples"
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temp_directory:
        main(Path(sys.argv[1]), Path(temp_directory))
