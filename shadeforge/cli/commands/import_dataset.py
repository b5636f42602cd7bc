"""shadeforge import"""

from pathlib import Path
from typing import Literal

from shadeforge.cli.output import exit_on_errors
from shadeforge_core.config import WorkerCount
from shadeforge_core.errors import InvalidImageError
from shadeforge_core.text import format_count


def run_import(
    source: Path,
    out: Path,
    /,
    format: Literal["illumharmony"] = "illumharmony",
    licence: str | None = None,
    credit: str | None = None,
    workers: WorkerCount | None = None,
) -> None:
    """Convert the IllumHarmony dataset, with its test list and foot points, to a dataset.

    After an interruption, run it again to resume.

    Args:
        source: The unpacked directory that holds train, test or both.
        out: A new directory, or an import to resume.
        format: The format of the source.
        licence: The source's license, for the data cards of later exports. By default that of the
            previous import, or else unknown.
        credit: The attribution that the license requires. By default that of the previous import.
        workers: Worker processes. By default, one for each core.
    """
    from datagen.dataset.reader import open_dataset
    from datagen.dataset.statistics import SPLITS
    from datagen.formats.illumharmony.importer import import_illumharmony

    errors = import_illumharmony(source, out, licence=licence, credit=credit, worker_count=workers)
    dataset = open_dataset(out)
    counts = {split: len(dataset.tuples(split)) for split in SPLITS}
    splits = ", ".join(
        f"{count:,} {split}" for split, count in counts.items() if count or split != "val"
    )
    renders = format_count(dataset.metadata.count_renders(dataset.shards), "render")
    tuples = format_count(sum(counts.values()), "tuple")
    print(f"{out} has {renders}, which make {tuples} ({splits}).")
    if errors:
        summary = InvalidImageError(
            f"{format_count(len(errors), 'image')} could not be used, and the renders that share a "
            "shard with one are omitted. Repair the files, then import again."
        )
        exit_on_errors([*errors, summary])
