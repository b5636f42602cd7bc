"""shadeforge export"""

from pathlib import Path
from time import monotonic
from typing import Literal

from shadeforge_core.config import WorkerCount
from shadeforge_core.text import format_count, format_duration


def run_export(
    dataset: Path,
    out: Path,
    /,
    format: Literal["illumharmony", "iharmony4", "webdataset"],
    shadow: bool = False,
    allow_restricted: bool = False,
    workers: WorkerCount | None = None,
) -> None:
    """Write a dataset's tuples in another format, with a data card.

    After an interruption, run it again to resume.

    Args:
        dataset: A dataset with at least one finished shard.
        out: A new directory, or an export to resume.
        format: iharmony4 suits most harmonization code, illumharmony the SIDNet authors' code,
            and webdataset streaming.
        shadow: Put the ground shadow into the targets. The dataset must store shadows.
        allow_restricted: Also export assets that are not redistributable. The card says so.
        workers: Worker processes. By default, one for each core.
    """
    from datagen.formats.data_card import CARD_FILE_NAME
    from datagen.formats.export import export_dataset

    start_time = monotonic()
    statistics, wrote_files = export_dataset(
        dataset, out, format, shadow=shadow, allow_restricted=allow_restricted, worker_count=workers
    )
    splits = ", ".join(
        f"{counts['all']:,} {split}" for split, counts in statistics.tuple_counts.items()
    )
    summary = f"{format_count(statistics.tuple_count, 'tuple')} ({splits})"
    if wrote_files:
        print(f"Exported {summary} in {format_duration(monotonic() - start_time)}.")
    else:
        print(f"{out} already has all {summary}.")
    print(f"The data card is {out / CARD_FILE_NAME}.")
