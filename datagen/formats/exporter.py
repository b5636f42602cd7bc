"""The interface that `export_dataset` needs from a format, and helpers for implementing it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import ClassVar, NamedTuple

from datagen.dataset.metadata import DatasetMetadata, ViewConfig
from datagen.dataset.reader import ShadowMode, Tuples
from datagen.dataset.sampler import TupleSpec, TupleSplit
from datagen.dataset.statistics import select_renders


class Exporter[Job](ABC):
    """Writes tuples in one format. It is pickled for the workers, which call `write_job`."""

    description: ClassVar[str]
    """The data card's description of the files, in Markdown."""
    shadow_modes: ClassVar[tuple[ShadowMode, ...]] = ("off",)
    """The supported modes. The first is the default."""

    def __init__(self, output_directory: Path, splits: Mapping[TupleSplit, Tuples]) -> None:
        self.output_directory = output_directory
        self.splits = splits
        first_split = next(iter(splits.values()))
        self.metadata = first_split.metadata
        self.view_config = first_split.view_config
        self.selection = select_renders(splits)

    @classmethod
    def get_view_config(cls, metadata: DatasetMetadata) -> ViewConfig:
        """Return the view settings to compose tuples with. A format may prescribe its own."""
        return metadata.view_config

    def get_notes(self) -> list[str]:
        """Return caveats for the log and the data card."""
        return []

    @abstractmethod
    def create_jobs(self) -> dict[Job, int]:
        """Return each job with its number of items, for progress reporting."""

    @abstractmethod
    def write_job(self, job: Job) -> bool:
        """Write the job's missing files, and return whether there were any."""

    @abstractmethod
    def write_lists(self) -> None:
        """Write the file lists. They come last, so that no loader accepts a partial export."""


class TupleBatch(NamedTuple):
    """A job of consecutive tuples, large enough to amortize the message to a worker."""

    split: TupleSplit
    indices: range


def create_tuple_batches(tuples: Tuples, batch_size: int) -> Iterator[TupleBatch]:
    for start in range(0, len(tuples), batch_size):
        yield TupleBatch(tuples.split, range(start, min(start + batch_size, len(tuples))))


def encode_lines(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def describe_tuple(tuples: Tuples, spec: TupleSpec) -> dict[str, str | int]:
    """Return a tuple's JSON record."""
    target = tuples.metadata.get_render_info(spec.target)
    source = tuples.metadata.get_render_info(spec.source)
    return {
        "name": spec.name,
        "split": tuples.split,
        "model": target.model.id,
        "panorama": target.panorama.id,
        "lighting": target.panorama.lighting,
        "light_yaw_deg": target.light_yaw_deg,
        "source_panorama": source.panorama.id,
        "source_light_yaw_deg": source.light_yaw_deg,
    }
