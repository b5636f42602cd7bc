"""Train the shipped weights from public sources: `python -m recipes.reproduce_weights DIRECTORY`.

It downloads the files of sources.tsv, renders a dataset, and trains as shipped.toml says.
Every step resumes, so after an interruption the same command continues.
"""

import csv
import logging
import tomllib
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import numpy as np
import requests
import tyro
from requests.adapters import HTTPAdapter, Retry

from annotate.proposals import propose_missing_ground
from assets_manifest.library import Library
from datagen.dataset.planner import plan_dataset
from datagen.geometry.equirect import angles_to_direction, compute_pixel_angles
from datagen.ingest.add import add_assets
from datagen.rendering.renderer import render_dataset
from harmonize.models.gated import GatedSIDNet
from harmonize.training.config import TrainConfig
from harmonize.training.trainer import train_model
from harmonize.weights import LATEST_FILE_NAME, load_model, save_weights
from shadeforge_core.atomic_io import write_bytes_atomic
from shadeforge_core.imaging.exr_io import encode_exr
from shadeforge_core.workers.threads import map_threads

RECIPE_DIRECTORY = Path(__file__).parent
GITHUB_URL = "https://github.com"
TIMEOUT_S = 60
RETRY = Retry(total=8, backoff_factor=2, status_forcelist=(429, 500, 502, 503, 504))
SCAN_MATERIAL = b"newmtl material_0\nKd 1 1 1\nmap_Kd texture.png\n"
"""The repository of the scanned objects omits the .mtl file that each model.obj names."""
ASSET_TERMS = {
    "panoramas": ("CC0-1.0", "Poly Haven, ambientCG"),
    "people": ("MIT", "Microsoft Rocketbox, VALID avatars"),
    "objects": (
        "CC-BY-4.0",
        "Poly Haven, Google Scanned Objects, and others in docs/model-card.md",
    ),
}
"""The license and credit of each subdirectory of assets."""
OBJECT_HEIGHT_M = 1.2
"""At their real sizes, most objects would cover a few pixels."""
LAMP_PANORAMA_COUNT = 60
LAMP_PANORAMA_WIDTH_PX = 512


class Source(NamedTuple):
    """A row of sources.tsv."""

    destination: str
    repository: str
    path: str


def read_sources() -> list[Source]:
    with (RECIPE_DIRECTORY / "sources.tsv").open(encoding="utf-8", newline="") as stream:
        return [Source(**row) for row in csv.DictReader(stream, delimiter="\t")]


def download_sources(directory: Path) -> None:
    """Download each file of sources.tsv that `directory` lacks."""
    session = requests.Session()
    session.mount("https://", HTTPAdapter(max_retries=RETRY))

    def download_source(source: Source) -> None:
        if (path := directory / source.destination).exists():
            return
        url = f"{GITHUB_URL}/{source.repository}/raw/HEAD/{quote(source.path)}"
        response = session.get(url, timeout=TIMEOUT_S)
        response.raise_for_status()
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".obj":
            write_bytes_atomic(path.with_name("material_0.mtl"), SCAN_MATERIAL)
        write_bytes_atomic(path, response.content)

    list(map_threads(download_source, read_sources()))


def write_lamp_panoramas(directory: Path) -> None:
    """Write dark studios with two opposite lamps, so that one is in front at every yaw.

    Captured panoramas rarely light a subject from one side only. These have no ground, so they
    light only inputs.
    """
    directory.mkdir(parents=True, exist_ok=True)
    directions = angles_to_direction(*compute_pixel_angles(LAMP_PANORAMA_WIDTH_PX))
    for index, rng in enumerate(np.random.default_rng(0).spawn(LAMP_PANORAMA_COUNT)):
        radiance = np.full(directions.shape[:2], rng.uniform(0.02, 0.12))
        for azimuth_deg in (0, 180):
            sharpness = np.exp(rng.uniform(np.log(10), np.log(200)))
            cosines = directions @ angles_to_direction(azimuth_deg, rng.uniform(5, 35))
            radiance += sharpness / 2 * np.exp(sharpness * (cosines - 1))  # unit shading
        color = np.exp(rng.normal(0, 0.1) * np.array([1, 0, -1]))
        panorama = (radiance[..., None] * color).astype(np.float32)
        write_bytes_atomic(directory / f"lamps{index:02}.exr", encode_exr(panorama))


def add_lamp_panoramas(library: Library, directory: Path) -> None:
    write_lamp_panoramas(directory)
    add_assets(library, [directory], split="train", licence="CC0-1.0", group="lamps")


def build_dataset(sources: Path, directory: Path, settings: dict[str, object]) -> Path:
    library = Library(directory / "library", create=True)
    for name, (license_name, credit) in ASSET_TERMS.items():
        height_m = OBJECT_HEIGHT_M if name == "objects" else None
        add_assets(
            library,
            [sources / name],
            split="train",
            licence=license_name,
            credit=credit,
            height_m=height_m,
        )
    propose_missing_ground(library, method="colour")
    add_lamp_panoramas(library, directory / "lamps")
    plan_dataset(library, directory / "dataset", settings)
    render_dataset(directory / "dataset")
    return directory / "dataset"


def export_weights(weights_path: Path, output_directory: Path) -> None:
    """Write both shipped files. The parametric one is the default model's tone branch."""
    model = load_model(weights_path)
    assert isinstance(model, GatedSIDNet)
    for name, network in (("sidnet-photo", model), ("parametric", model.tone_model)):
        path = output_directory / f"{name}.safetensors"
        save_weights(path, network.config, network.state_dict(), model.training_assets)


def main(directory: Path, /, config: Path = RECIPE_DIRECTORY / "shipped.toml") -> None:
    """Write sidnet-photo.safetensors and parametric.safetensors to DIRECTORY."""
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    recipe, sources = tomllib.loads(config.read_text()), directory / "sources"
    download_sources(sources)
    dataset = build_dataset(sources, directory, recipe["dataset"])
    training = TrainConfig.parse(recipe["training"], config).replace(photos=sources / "photos")
    if train_model(dataset, directory / "run", training).stop_signal:
        raise KeyboardInterrupt
    export_weights(directory / "run" / LATEST_FILE_NAME, directory)


if __name__ == "__main__":
    tyro.cli(main)
