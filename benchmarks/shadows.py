"""Projected ground shadows: their error against Cycles' shadow catcher, and their cost.

python -m benchmarks.shadows error ASSETS [IMAGE.jpg]    # 9 CPU minutes
python -m benchmarks.shadows speed ASSETS
"""

import sys
import tempfile
from pathlib import Path

from assets_manifest.library import Library
from assets_manifest.schema import Ground
from benchmarks.ground_labels import read_labels
from benchmarks.harness import measure_command
from benchmarks.scaling import create_library, measure_pose
from benchmarks.shadow_reference import compute_shadow_psnr_db, render_reference_shadow
from datagen.geometry.shadow_map import ShadowMap
from shadeforge import open_dataset
from shadeforge_core.imaging.color import to_display
from shadeforge_core.imaging.contact_sheet import build_contact_sheet
from shadeforge_core.imaging.image_io import write_image
from shadeforge_core.workers.config import WorkerConfig
from shadeforge_core.workers.worker import Worker

MODEL_FILE_NAME = "valid_mena_f_1_casual_onehip.glb"
PANORAMA_FILE_NAMES = ("wide_street_01_1k.exr", "quarry_01_1k.hdr", "skidpan_1k.hdr")
REFERENCE_SAMPLE_COUNT = 256
SPEED_LIGHTING_COUNT = 190


def create_annotated_library(directory: Path, assets_directory: Path) -> Library:
    """Add the model and the panoramas, with the ground polygons of ground_labels.json."""
    paths = [assets_directory / "models" / MODEL_FILE_NAME]
    paths += [assets_directory / "panoramas" / name for name in PANORAMA_FILE_NAMES]
    measure_command("assets", "add", directory, *paths, "--split", "train")
    library = Library(directory)
    labels = read_labels(held_out=True) | read_labels(held_out=False)
    for panorama in library.panoramas.values():
        ground = Ground(state="accepted", polygons=labels[Path(panorama.file).name])
        ground.save(library.get_ground_path(panorama.id))
    return library


def measure_error(
    work_directory: Path, assets_directory: Path, image_path: Path | None = None
) -> None:
    library = create_annotated_library(work_directory / "library", assets_directory)
    for engine in ("cycles", "transport"):
        args = len(PANORAMA_FILE_NAMES), "--shadows", "--engine", engine
        measure_pose(library.directory, work_directory / engine, *args)
    cycles_renders = {
        render.panorama: render for render in open_dataset(work_directory / "cycles").renders()
    }
    tuples = open_dataset(work_directory / "transport").tuples("train", shadow="target")
    frame_px = tuples.metadata.settings.frame_px
    prepared_path = library.get_prepared_path(*library.models.values())
    cells = []
    print("| Panorama | Cycles engine: frame | in the shadow | Transport: frame | in the shadow |")
    with Worker(WorkerConfig(environment={"PYTHONPATH": str(Path(__file__).parents[1])})) as worker:
        for index, sample in enumerate(tuples):
            reference = render_reference_shadow(
                worker, tuples, index, prepared_path, REFERENCE_SAMPLE_COUNT
            )
            render = cycles_renders[sample.panorama]
            cycles_shadow = ShadowMap.from_camera(render.framing, frame_px).project_to_view(
                render.shadow, tuples.get_spec(index).placement.ground_homography, frame_px
            )
            scores_db = (
                *compute_shadow_psnr_db(sample._replace(shadow=cycles_shadow), reference),
                *compute_shadow_psnr_db(sample, reference),
            )
            columns = [sample.panorama, *(f"{score_db:.1f}" for score_db in scores_db)]
            print(f"| {' | '.join(columns)} |", flush=True)
            cells += [
                (sample.target, "target"),
                (to_display(1 - sample.shadow), "transport"),
                (to_display(1 - reference), "shadow catcher"),
            ]
    if image_path:
        write_image(image_path, build_contact_sheet(cells, 3))


def measure_speed(work_directory: Path, assets_directory: Path) -> None:
    library_directory = create_library(work_directory, assets_directory)
    warmup_args = "--size", "32x32", "--engine", "transport", "--shadows"
    measure_pose(library_directory, work_directory / "shadow-warmup", 2, *warmup_args)
    cpu_times_s = []
    for name, args in (("without", ()), ("with", ("--shadows",))):
        directory = work_directory / name
        cpu_s = measure_pose(library_directory, directory, SPEED_LIGHTING_COUNT, *args).cpu_s
        size_kb = sum(path.stat().st_size for path in directory.rglob("*.zip")) / 1e3
        print(
            f"{name} shadows: {cpu_s:.1f} s, {size_kb / SPEED_LIGHTING_COUNT:.0f} KB per lighting"
        )
        cpu_times_s.append(cpu_s)
    print(f"relative speed with shadows: {cpu_times_s[0] / cpu_times_s[1]:.0%}")


if __name__ == "__main__":
    benchmark = {"error": measure_error, "speed": measure_speed}[sys.argv[1]]
    with tempfile.TemporaryDirectory() as temp_directory:
        benchmark(Path(temp_directory), *map(Path, sys.argv[2:]))
