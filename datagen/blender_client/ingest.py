"""Worker calls that import and preview models."""

from dataclasses import dataclass, field
from pathlib import Path

from assets_manifest.schema import Model
from datagen.blender_client import call_blender
from shadeforge_core.imaging.color import FloatArray, LinearRGB
from shadeforge_core.workers.worker import Worker


@dataclass
class PreparedModel:
    """The result of importing a model file."""

    blend_path: Path
    """A temporary file, which the worker's next job overwrites."""
    height_m: float
    posable: bool
    sidecars: tuple[str, ...] = ()
    license: str = "unknown"
    credit: str = ""
    warnings: list[str] = field(default_factory=list)
    """Heuristic corrections that the user should review."""
    height_warning: str | None = None
    """Set if `height_m` is uncertain. It does not apply if the user specifies the height."""
    palette: FloatArray | None = None
    """The color signature for duplicate detection."""
    rotation_deg: tuple[float, float, float] = (0, 0, 0)
    """For a new record, of an object that lies on its side. `height_m` is measured after it."""


def prepare_model(worker: Worker, source_path: Path) -> PreparedModel:
    """Convert a model file to a self-contained .blend file. Errors do not name `source_path`."""
    prepared: PreparedModel = call_blender(
        worker, "importing.prepare:prepare_model", source_path.absolute()
    )
    return prepared


def render_model_preview(
    worker: Worker,
    prepared_path: Path,
    model: Model,
    size_px: tuple[int, int],
    pose_seed: int | None = 0,
    color_seed: int | None = None,
) -> LinearRGB:
    """Render a front view of `size_px` (width, height). A seed of None keeps the original."""
    return LinearRGB(
        call_blender(
            worker,
            "preview:render_model_preview",
            prepared_path,
            model,
            size_px,
            pose_seed,
            color_seed,
        )
    )
