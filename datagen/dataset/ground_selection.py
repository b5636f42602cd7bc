"""Choosing which of a library's ground annotations a dataset uses, and reporting the others."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from assets_manifest.library import Library
from assets_manifest.schema import Ground
from datagen.dataset.config import DatasetSettings
from datagen.dataset.errors import NoGroundWarning
from datagen.dataset.manifest import GroundAnnotations
from datagen.dataset.metadata import DatasetMetadata
from datagen.dataset.sampler import find_ground_distance_bins
from datagen.geometry.ground import check_ground_complexity
from datagen.ingest.errors import prefix_errors
from shadeforge_core.text import format_names


@dataclass
class GroundSelection:
    """The ground of a dataset, and how it differs from the library's. All ids are of panoramas."""

    grounds: dict[str, Ground] = field(default_factory=dict)
    frozen_ids: list[str] = field(default_factory=list)
    """Their ground is that of the rendered test tuples."""
    outdated_ids: list[str] = field(default_factory=list)
    """Their ground is frozen, and differs from the library's."""
    omitted_ids: list[str] = field(default_factory=list)
    """Their proposal is omitted by `reviewed_only`."""

    @property
    def annotations(self) -> GroundAnnotations:
        return GroundAnnotations(panoramas=self.grounds)

    def get_warnings(self, metadata: DatasetMetadata) -> Iterator[str | Warning]:
        """Yield what the user should know about `metadata`, which has this ground."""
        is_active = np.array([not entry.retired for entry in metadata.panoramas])
        has_ground = find_ground_distance_bins(metadata, is_active).any(axis=1)

        def list_ids(mask: np.ndarray) -> list[str]:
            return [metadata.get_panorama(index).id for index in np.flatnonzero(mask).tolist()]

        if self.outdated_ids:
            yield (
                "The test tuples are frozen, so the changed ground of these test panoramas is not "
                f"used: {format_names(self.outdated_ids)}. `new_test_tuples` applies it."
            )
        if self.omitted_ids:
            yield f"`reviewed_only` omits the proposals of {format_names(self.omitted_ids)}."
        groundless_ids = [
            name for name in list_ids(is_active & ~has_ground) if name not in self.outdated_ids
        ]
        if groundless_ids:
            usage = "they light inputs only"
            if metadata.plan.is_framed and metadata.plan.shards["cut_fraction"].any():
                usage = "they are backdrops only of figures that the frame cuts"
            marked_count = sum(
                bool(_get_geometry(self.grounds.get(name))) for name in groundless_ids
            )
            cause = (
                f" The marked ground of {marked_count} of them is too near or too far for a figure."
            )
            yield NoGroundWarning(
                f"No usable ground in {len(groundless_ids)} of {is_active.sum()} panoramas "
                f"({format_names(groundless_ids)}): {usage}.{cause if marked_count else ''}"
            )
        proposed_ids = {
            name for name in list_ids(has_ground) if self.grounds[name].state == "proposed"
        }
        if count := len(proposed_ids.difference(self.frozen_ids)):
            yield f"Unreviewed ground proposals in use: {count}. `reviewed_only` omits them."
        if count := len(proposed_ids.intersection(self.frozen_ids)):
            yield (
                f"Unreviewed ground proposals in the frozen test tuples: {count}. "
                "`reviewed_only` omits them only together with `new_test_tuples`."
            )


def select_ground(
    library: Library, settings: DatasetSettings, frozen: GroundAnnotations | None
) -> GroundSelection:
    """Read the library's ground. Test panoramas take theirs from `frozen`, if it is given."""
    selection = GroundSelection()
    for panorama_id, panorama in library.panoramas.items():
        ground = library.load_ground(panorama_id)
        is_omitted = bool(ground and settings.reviewed_only and ground.state == "proposed")
        if frozen and panorama.split == "test":
            selection.frozen_ids.append(panorama_id)
            frozen_ground = frozen.panoramas.get(panorama_id)
            if _get_geometry(ground) != _get_geometry(frozen_ground):
                if frozen_ground or not is_omitted:
                    selection.outdated_ids.append(panorama_id)
                ground = frozen_ground
        elif is_omitted:
            selection.omitted_ids.append(panorama_id)
            continue
        if ground:
            with prefix_errors(library.get_ground_path(panorama_id)):
                check_ground_complexity(ground.polygons)
            selection.grounds[panorama_id] = ground
    return selection


def _get_geometry(ground: Ground | None) -> object:
    """Return what tuples depend on, which excludes the review state."""
    return (ground.polygons, ground.camera_height_m) if ground and ground.polygons else None
