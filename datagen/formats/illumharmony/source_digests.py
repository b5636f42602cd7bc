"""Detecting source images whose content changed between two imports, though their sizes did not.

The catalog names a shard after the paths and sizes of its images, and stored datasets keep those
names. plan/sources.json records the content from which each shard of such a name was converted.
If the content differs now, the shard gets a name that includes the content's digest.
"""

from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial

from pydantic import Field

from datagen.dataset.digests import compute_digest
from datagen.dataset.metadata import DatasetMetadata
from datagen.dataset.plan import Plan
from datagen.formats.illumharmony.import_jobs import ShardImportJob, matches_stored_shard
from datagen.formats.illumharmony.layout import get_highlights_path
from shadeforge_core.config import FrozenModel
from shadeforge_core.hashing import compute_file_sha256
from shadeforge_core.progress import track_progress
from shadeforge_core.workers.pool import map_processes

SOURCE_DIGESTS_PATH = "plan/sources.json"


class SourceDigests(FrozenModel):
    format: int = 1
    shards: dict[str, str] = Field(default_factory=dict)
    """The digest of the source images, by the shard name that the catalog gives."""


def rename_changed_shards(
    metadata: DatasetMetadata, jobs: Sequence[ShardImportJob], worker_count: int | None
) -> tuple[Plan, SourceDigests]:
    """Return the plan of `metadata` with new names for outdated shards, and the record to store."""
    path = metadata.directory / SOURCE_DIGESTS_PATH
    digests = dict(SourceDigests.load(path).shards) if path.exists() else {}
    shards = metadata.plan.shards.copy()
    inspect_source = partial(_inspect_source, metadata, dict(digests))
    with (
        track_progress("Hashing images", sum(len(job.renders) for job in jobs)) as advance,
        closing(map_processes(inspect_source, jobs, worker_count)) as results,
    ):
        for job, (digest, is_outdated) in results:
            name = metadata.get_shard_name(job.shard_index)
            if is_outdated:
                shards["digest"][job.shard_index] = compute_digest(name, digest)
            else:
                digests[name] = digest
            advance(len(job.renders))
    return Plan(shards, metadata.plan.lightings), SourceDigests(
        shards=dict(sorted(digests.items()))
    )


def _inspect_source(
    metadata: DatasetMetadata, stored_digests: dict[str, str], job: ShardImportJob
) -> tuple[str, bool]:
    """Return the digest of the job's images, and whether its stored shard has other content."""
    digest = _hash_source_images(job)
    if not metadata.get_shard_path(job.shard_index).exists():
        return digest, False
    if stored_digest := stored_digests.get(metadata.get_shard_name(job.shard_index)):
        return digest, digest != stored_digest
    return digest, not matches_stored_shard(metadata, job)  # imported without a record


def _hash_source_images(job: ShardImportJob) -> str:
    layer_paths = [job.albedo_path]
    layer_paths += [path for key in job.renders for path in (key.image_path, key.shading_path)]
    paths = [job.split_directory / path for path in (job.renders[0].pose.mask_path, *layer_paths)]
    paths += [get_highlights_path(job.split_directory, path) for path in layer_paths]
    file_digests: list[str | None] = []
    for path in paths:
        file_digests.append(None)
        # Highlights are optional, and conversion reports any other unreadable file.
        if path.is_file():
            with suppress(OSError):
                file_digests[-1] = compute_file_sha256(path)
    return compute_digest(file_digests)
