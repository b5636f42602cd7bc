"""The tuples of an imported dataset, whose backdrops and test list come from its source.

Its renders are ordinary shards. A backdrop is a stored image rather than a view of the panorama,
and a figure is placed in it by the rule of the IllumHarmony loaders.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, override

import numpy as np
from numpy.typing import NDArray

from datagen.dataset.errors import CorruptImportError
from datagen.dataset.metadata import DatasetMetadata, DatasetPaths, ViewConfig
from datagen.dataset.plan import LIGHTING_DTYPE
from datagen.dataset.sampler import RenderRef, TupleIndex, TupleSampler, TupleSplit
from datagen.geometry.camera import CAMERA_HEIGHT_M, MARGIN_PX, RenderCamera, compute_camera_axes
from datagen.geometry.equirect import direction_to_angles
from datagen.geometry.placement import Placement
from shadeforge_core.archives import (
    check_invariants,
    load_arrays,
    save_arrays,
    translate_read_errors,
)
from shadeforge_core.imaging.color import FloatArray
from shadeforge_core.imaging.exr_io import decode_exr
from shadeforge_core.imaging.transforms import Matrix

FIGURE_HEIGHT_M = 1.8
SCALE_ABOVE_HORIZON = 0.5
# Fractions of the frame's height. The IllumHarmony loaders keep training figures below the first;
# above the second, a figure would be a few pixels tall.
NEAR_ROW_FRACTION, MIN_ROW_FRACTION = 400 / 480, 0.55
TEST_TUPLE_DTYPE = np.dtype(
    [
        ("target", "<i8"),  # rows of the plan's lighting table
        ("source", "<i8"),
        ("foot_px", "<i4", (2,)),  # x and y
        ("exact", "<f8", (5,)),  # scale, left, top and the foot's x and y; or NaN
    ]
)


@dataclass(frozen=True, eq=False)
class ImportedLists:
    """The tables in plan/imported.npz."""

    tests: NDArray[np.void]
    views: NDArray[np.void]
    """The lightings whose view has ground."""

    @classmethod
    def load(cls, metadata: DatasetMetadata) -> Self:
        path = metadata.paths.imported_lists_path
        with translate_read_errors(path, CorruptImportError):
            tests, views = load_arrays(path, "tests", "views")
            check_invariants(tests.dtype == TEST_TUPLE_DTYPE, views.dtype == LIGHTING_DTYPE)
            check_invariants(tests.ndim == views.ndim == 1)
            rows = np.stack([tests["target"], tests["source"]])
            check_invariants(rows >= 0, rows < metadata.render_count, ~(tests["exact"][:, 0] <= 0))
            check_invariants(views["panorama"] < len(metadata.panoramas), views["yaw_deg"] < 360)
        return cls(tests, views)

    def save(self, dataset_directory: Path) -> None:
        path = DatasetPaths(dataset_directory).imported_lists_path
        save_arrays(path, tests=self.tests, views=self.views)


def get_view_path(metadata: DatasetMetadata, panorama: int, yaw_deg: int) -> Path:
    """Return the path of a backdrop: an EXR whose alpha channel is the ground mask."""
    return metadata.get_panorama_files(panorama).directory / "views" / f"{yaw_deg}.exr"


def read_view(metadata: DatasetMetadata, panorama: int, yaw_deg: int) -> FloatArray:
    path = get_view_path(metadata, panorama, yaw_deg)
    with translate_read_errors(path, CorruptImportError):
        view = decode_exr(path.read_bytes())
        check_invariants(view.shape == (*metadata.settings.frame_px[::-1], 4))
    return view


def find_foot_positions(ground_mask: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Return the (x, y) of the ground pixels on which a training figure may stand."""
    top = int(MIN_ROW_FRACTION * len(ground_mask))
    rows, columns = np.nonzero(ground_mask[top:])
    if len(rows):  # without near ground, fall back to the nearest 10% of the pixels
        near_row = min(NEAR_ROW_FRACTION * len(ground_mask) - top, int(rows[len(rows) * 9 // 10]))
        is_near = rows >= near_row
        rows, columns = rows[is_near], columns[is_near]
    return np.stack([columns, rows + top], axis=1)


def compute_box_placement(
    render_camera: RenderCamera, foot_px: NDArray[np.integer], frame_px: tuple[int, int]
) -> Matrix:
    """Return (scale, left, top) of a render standing on `foot_px`, shifted into the frame."""
    box_size = np.maximum(np.array(render_camera.size_px) - 2 * MARGIN_PX, 1)
    height_px = (foot_px[1] - frame_px[1] / 2) * FIGURE_HEIGHT_M / CAMERA_HEIGHT_M
    scale = height_px / box_size[1] if height_px > 0 else SCALE_ABOVE_HORIZON
    max_corner = frame_px - scale * box_size
    corner = np.clip(
        foot_px - scale * box_size * (0.5, 1), np.minimum(max_corner, 0), np.maximum(max_corner, 0)
    )
    return np.array([scale, *(corner - scale * MARGIN_PX)])


class ImportedTupleIndex(TupleIndex):
    """The test tuples are the lines of the test list, in its order."""

    line_indices: NDArray[np.intp] | None = None
    """For each test tuple, its index in `lists.tests`. None in the other splits."""

    def __init__(
        self,
        metadata: DatasetMetadata,
        split: TupleSplit,
        shards: NDArray[np.integer],
        view_config: ViewConfig | None = None,
    ) -> None:
        self.lists = ImportedLists.load(metadata)
        super().__init__(metadata, split, shards, view_config)
        if split == "test":
            positions = np.full(metadata.render_count, -1)
            positions[self.rows] = np.arange(len(self.rows))
            pairs = positions[np.stack([self.lists.tests["target"], self.lists.tests["source"]])]
            self.line_indices = np.flatnonzero((pairs >= 0).all(axis=0))
            self.target_positions, self._source_positions = pairs[:, self.line_indices]

    @override
    def sample_source(self, index: int, rng: np.random.Generator) -> RenderRef:
        if self.line_indices is None:
            return super().sample_source(index, rng)
        return self._get_render(self._source_positions[index])

    @override
    def _test_ground(
        self,
        panorama_mask: NDArray[np.bool_],
        lightings: NDArray[np.void],
        allowed_bins: NDArray[np.uint64],
    ) -> NDArray[np.bool_]:
        views = self.lists.views
        has_ground = np.zeros((len(panorama_mask), 360), bool)
        has_ground[views["panorama"], views["yaw_deg"]] = panorama_mask[views["panorama"]]
        return has_ground[lightings["panorama"], lightings["yaw_deg"]]


class ImportedTupleSampler(TupleSampler):
    """Places figures as the test list says or, in training, on a view's ground mask."""

    tuple_index: ImportedTupleIndex
    _cached_view: tuple[tuple[int, int], FloatArray] | None = None

    def get_view(self, panorama: int, yaw_deg: int) -> FloatArray:
        """Return `read_view`'s result. The last is cached: placement and backdrop both need it."""
        key, cached = (panorama, yaw_deg), self._cached_view
        if cached is None or cached[0] != key:
            cached = self._cached_view = key, read_view(self.metadata, panorama, yaw_deg)
        return cached[1]

    @override
    def _format_name(self, index: int, target: RenderRef) -> str:
        name, line_indices = super()._format_name(index, target), self.tuple_index.line_indices
        # One render may be the target of several lines.
        return name if line_indices is None else f"{name}-{line_indices[index] + 1}"

    @override
    def _sample_placement(
        self,
        index: int,
        panorama: int,
        yaw_deg: int,
        render_camera: RenderCamera,
        rng: np.random.Generator,
    ) -> Placement:
        camera = replace(self.tuple_index.view_config.camera, yaw_deg=yaw_deg)
        if (line_indices := self.tuple_index.line_indices) is None:
            foot_px, exact_placement = self._sample_foot_position(panorama, yaw_deg, rng), None
        else:
            line = self.tuple_index.lists.tests[line_indices[index]]
            foot_px, exact_placement = line["foot_px"], line["exact"]
        if exact_placement is not None and np.isfinite(exact_placement).all():
            scale, left, top, foot_x, foot_y = exact_placement
        else:
            scale, left, top = compute_box_placement(render_camera, foot_px, camera.size_px)
            foot_x, foot_y = foot_px + 0.5

        foot_ray = np.linalg.solve(camera.projection, [foot_x, foot_y, 1.0])
        forward_m = render_camera.distance_m * camera.focal_px / (scale * render_camera.focal_px)
        ground_plane = np.column_stack([*compute_camera_axes(yaw_deg)[:2], forward_m * foot_ray])
        azimuth_deg, elevation_deg = direction_to_angles(foot_ray)
        return Placement(
            camera=camera,
            homography=np.array([[scale, 0, left], [0, scale, top], [0, 0, 1]]),
            foot_azimuth_deg=float(azimuth_deg),
            foot_elevation_deg=float(elevation_deg),
            ground_homography=camera.projection @ ground_plane,
        )

    def _sample_foot_position(
        self, panorama: int, yaw_deg: int, rng: np.random.Generator
    ) -> NDArray[np.intp]:
        positions = find_foot_positions(self.get_view(panorama, yaw_deg)[..., 3] > 0.5)
        if not len(positions):
            path = get_view_path(self.metadata, panorama, yaw_deg)
            raise CorruptImportError(f"{path} is corrupt: its ground mask is empty.")
        return positions[rng.integers(len(positions))]
