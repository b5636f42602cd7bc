"""The engines' error against Cycles. Only the first model of CASES was tuned on.

    python -m benchmarks.engine_error ASSETS WORK [IMAGE.jpg]

The Cycles renders take 15 CPU minutes and are kept in WORK. The transport engine always runs.
"""

import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks.harness import measure_command
from datagen.dataset.reader import Render
from datagen.dataset.render_error import measure_render_error
from shadeforge import open_dataset
from shadeforge_core.imaging.color import to_display
from shadeforge_core.imaging.contact_sheet import build_contact_sheet
from shadeforge_core.imaging.image_io import write_image

CASES = {
    "valid_aian_m_2_util_hips.glb": ("quarry_02", "adams_place_bridge"),
    "valid_black_m_2_busi_walk.glb": ("wide_street_01", "st_peters_square_night"),
    "valid_mena_f_1_casual_onehip.glb": ("pink_sunrise", "empty_warehouse_01"),
}
RUNS = {
    "matte-1024": ("--engine", "cycles", "--samples", 1024),
    "matte-256": ("--engine", "cycles", "--samples", 256),
    "matte-transport": ("--engine", "transport"),
    "keep-512": ("--engine", "cycles", "--samples", 512, "--materials", "keep"),
    "keep-transport": ("--engine", "transport", "--materials", "keep"),
}
ILLUSTRATED_PANORAMAS = ("quarry_02", "adams_place_bridge", "st_peters_square_night")


def render_case(
    assets_directory: Path, directory: Path, model_name: str
) -> Iterator[tuple[Render, ...]]:
    """Return, for each lighting, the render of each of RUNS."""
    library = directory / "library"
    paths = [assets_directory / "models" / model_name]
    paths += [next(assets_directory.glob(f"panoramas/{name}_1k.*")) for name in CASES[model_name]]
    if not library.exists():
        measure_command("assets", "add", library, *paths, "--split", "train")
    for name, options in RUNS.items():
        if name.endswith("transport"):
            shutil.rmtree(directory / name, ignore_errors=True)
        if not (directory / name).exists():
            measure_command(
                "plan", library, directory / name, "--poses", 1, "--lightings", 2, *options
            )
        measure_command("render", directory / name)
    return zip(*(open_dataset(directory / name).renders() for name in RUNS), strict=True)


def print_row(name: str, row: Sequence[float]) -> None:
    cells = [f"{value:.1f}" for value in row[:-2]] + [f"{value:+.2f}%" for value in row[-2:]]
    print("|", " | ".join([name, *cells]), "|", flush=True)


def main(assets_directory: Path, work_directory: Path, image_path: Path | None = None) -> None:
    print(
        "| Panorama | Image: Cycles 256 | transport | Shading: Cycles 256 | transport "
        "| Glossy image | Brightness: matte | glossy |"
    )
    rows, cells = [], []
    for model_name in CASES:
        renders = render_case(assets_directory, work_directory / Path(model_name).stem, model_name)
        for reference, cycles, matte, glossy_reference, glossy in renders:
            errors = [measure_render_error(render, reference) for render in (cycles, matte)]
            glossy_error = measure_render_error(glossy, glossy_reference)
            row = [error.image_db for error in errors] + [error.shading_db for error in errors]
            row += [glossy_error.image_db]
            rows.append(row + [100 * x.image_brightness for x in (errors[1], glossy_error)])
            name = reference.panorama.removesuffix("_1k")
            print_row(name, rows[-1])
            if name in ILLUSTRATED_PANORAMAS:
                for render, title in ((glossy_reference, "Cycles"), (glossy, "transport")):
                    image = render.image + 0.2 * (1 - render.mask[..., None])
                    cells.append((to_display(image), title))
    print_row("mean", np.mean(rows, axis=0).tolist())
    print_row("worst", [*np.min(rows, axis=0)[:-2], *np.abs(rows).max(axis=0)[-2:]])
    if image_path:
        write_image(image_path, build_contact_sheet(cells, len(cells)))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
