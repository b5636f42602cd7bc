"""Building the record of one source file, independently of the library's other assets."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from assets_manifest.groups import get_source_name, infer_asset_name
from assets_manifest.hashing import HashCache
from assets_manifest.library import Library
from assets_manifest.schema import AnyAsset, Model, Panorama
from datagen.ingest.model_import import import_model, is_prepared, save_prepared_model
from shadeforge_core.errors import InvalidImageError
from shadeforge_core.workers.worker import Worker


@dataclass
class AssetInspection:
    asset: AnyAsset
    """Its id may collide with another asset's, and its group and split are placeholders."""
    warnings: list[str] = field(default_factory=list)
    height_warning: str | None = None


def inspect_model(
    library: Library, hash_cache: HashCache, worker: Worker, path: Path
) -> AssetInspection:
    """Import the model, and store its prepared file in the library."""
    prepared = import_model(worker, path)
    sha256 = hash_cache.hash_source(path, prepared.sidecars)
    fields = _infer_common_fields(library, path, sha256) | {
        "height_m": prepared.height_m,
        "rotation_deg": prepared.rotation_deg,
        "posable": prepared.posable,
        "sidecars": prepared.sidecars,
        "licence": prepared.license,
        "credit": prepared.credit,
    }
    model = Model.parse(fields, path)
    if not is_prepared(library, model):
        save_prepared_model(library, model, prepared)
    return AssetInspection(model, prepared.warnings, prepared.height_warning)


def inspect_panorama(library: Library, hash_cache: HashCache, path: Path) -> AssetInspection:
    """Analyze the panorama, and store its thumbnail in the library."""
    # Adding unchanged files does not need OpenImageIO or OpenCV, which are slow to import.
    from datagen.ingest import panorama_analysis as analysis
    from datagen.ingest.lighting_classifier import ANALYSIS_WIDTH_PX, classify_lighting
    from shadeforge_core.imaging.hdr_io import read_panorama, read_panorama_width

    pixels = read_panorama(path, ANALYSIS_WIDTH_PX)
    if analysis.has_black_sky(pixels):
        raise InvalidImageError(
            f"{path} is black above the horizon, so it emits no light. Export it again."
        )
    fields = _infer_common_fields(library, path, hash_cache.hash_file(path))
    panorama = Panorama(
        **fields,
        lighting=classify_lighting(pixels, get_source_name(path.absolute())),
        width_px=read_panorama_width(path),
        exposure_ev=analysis.estimate_exposure_ev(pixels),
    )
    analysis.cache_thumbnail(library, panorama.sha256, pixels)
    warnings = []
    if panorama.exposure_ev:
        warnings.append(
            "the mean luminance is outside the display range, so exposure_ev is set to "
            f"{panorama.exposure_ev:g}."
        )
    elif analysis.is_clipped(pixels):
        warnings.append("values are clipped at 1, which removes the sun. Use a true HDR version.")
    if black_row_count := int((~pixels.any(axis=(1, 2))).sum()):
        warnings.append(f"{black_row_count / len(pixels):.0%} of the rows are black or not stored.")
    return AssetInspection(panorama, warnings)


def _infer_common_fields(library: Library, path: Path, sha256: str) -> dict[str, Any]:
    name = infer_asset_name(path)
    return {
        "id": name,
        "file": library.to_manifest_path(path),
        "sha256": sha256,
        "split": "train",
        "group": name,
    }
