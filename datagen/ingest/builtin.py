"""Assets that need no download: procedural figures, and the panoramas bundled with Blender."""

import importlib.util
from pathlib import Path
from typing import NamedTuple

from assets_manifest.groups import make_unique_id
from assets_manifest.hashing import HashCache
from assets_manifest.library import Library
from assets_manifest.schema import LightingClass, Model, Panorama, Split
from assets_manifest.splits import assign_splits
from datagen.ingest.config import FIGURE_SUFFIX
from datagen.ingest.grouping import assign_groups
from datagen.procedural.figure_spec import FigureSpec, sample_figure_spec
from shadeforge_core.atomic_io import write_bytes_atomic
from shadeforge_core.errors import BlenderUnavailableError


class BundledPanorama(NamedTuple):
    blender_name: str
    polyhaven_name: str
    lighting: LightingClass
    split: Split


# Each split has both diffuse light and direct sun.
BUNDLED_PANORAMAS = (
    BundledPanorama("city", "portland_landing_pad", "cloudy", "train"),
    BundledPanorama("courtyard", "courtyard", "cloudy", "train"),
    BundledPanorama("forest", "ninomaru_teien", "cloudy", "test"),
    BundledPanorama("interior", "hotel_room", "indoor", "train"),
    BundledPanorama("night", "moonless_golf", "night", "train"),
    BundledPanorama("studio", "studio_small_01", "indoor", "train"),
    BundledPanorama("sunrise", "spruit_sunrise", "sunrise_sunset", "test"),
    BundledPanorama("sunset", "venice_sunset", "sunrise_sunset", "train"),
)
BUNDLED_PANORAMA_WIDTH_PX = 1024
BUILTIN_LICENSE = "CC0-1.0"


def add_figures(
    library: Library, count: int, seed: int = 0, split: Split | None = None
) -> list[Model]:
    """Add the first `count` figures of `seed`. Figures already in `library` keep their split.

    Only the specs are written. Blender builds each mesh when it is first needed.
    """
    figure_ids = [f"figure_{seed}_{index:03d}" for index in range(count)]
    new_models = []
    with library.lock_for_adding(), HashCache(library) as hash_cache:
        directory = library.get_writable_directory("figures")
        splits = assign_splits(library.models.values(), dict.fromkeys(figure_ids, ""))
        for index, figure_id in enumerate(figure_ids):
            path = directory / f"{figure_id}{FIGURE_SUFFIX}"
            if not path.exists():
                sample_figure_spec(seed, index).save(path)
            if figure_id not in library.models:
                new_models.append(
                    Model(
                        id=figure_id,
                        file=library.to_manifest_path(path),
                        sha256=hash_cache.hash_file(path),
                        split=split or splits[figure_id],
                        group=figure_id,
                        licence=BUILTIN_LICENSE,
                        credit="shadeforge",
                        height_m=FigureSpec.load(path).height_m,
                        posable=True,
                    )
                )
        library.save_assets(new_models)
    return [library.models[figure_id] for figure_id in figure_ids]


def add_builtin_panoramas(library: Library) -> list[Panorama]:
    """Copy Blender's panoramas into `library`, so that it does not depend on the bpy package."""
    source_directory = _find_bundled_panorama_directory()
    panoramas = []
    with library.lock_for_adding(), HashCache(library) as hash_cache:
        output_directory = library.get_writable_directory("builtin")
        existing = list(library.panoramas.values())
        existing_by_hash = {panorama.sha256: panorama for panorama in existing}
        for blender_name, name, lighting, default_split in BUNDLED_PANORAMAS:
            source_path = source_directory / f"{blender_name}.exr"
            output_path = output_directory / f"{name}.exr"
            sha256 = hash_cache.hash_file(source_path)
            panorama = existing_by_hash.get(sha256) or Panorama(
                id=make_unique_id(name, sha256, {*library.panoramas, *library.models}),
                file=library.to_manifest_path(output_path),
                sha256=sha256,
                split=default_split,
                group=name,
                licence=BUILTIN_LICENSE,
                credit="Greg Zaal, Poly Haven",
                lighting=lighting,
                width_px=BUNDLED_PANORAMA_WIDTH_PX,
            )
            if library.get_source_path(panorama) == output_path and not output_path.exists():
                write_bytes_atomic(output_path, source_path.read_bytes())
            panoramas.append(panorama)
        new_panoramas = [item for item in panoramas if item.sha256 not in existing_by_hash]
        for panorama in new_panoramas:
            library.revoke_ground_review(panorama.id)  # a deleted record may have had the id
        split_by_group = {panorama.group_key: panorama.split for panorama in reversed(existing)}
        library.save_assets(
            panorama.replace(split=split_by_group.get(panorama.group_key, panorama.split))
            for panorama in assign_groups(existing, new_panoramas, ())
        )
    return [library.panoramas[panorama.id] for panorama in panoramas]


def _find_bundled_panorama_directory() -> Path:
    spec = importlib.util.find_spec("bpy")  # locates the package without importing it
    if spec and spec.origin:
        for directory in Path(spec.origin).parent.glob("*/datafiles/studiolights/world"):
            return directory
    raise BlenderUnavailableError(
        "Blender is not installed: its bpy package is built only for Python 3.13."
    )
