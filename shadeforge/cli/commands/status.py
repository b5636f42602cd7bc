"""shadeforge status"""

from pathlib import Path

from shadeforge.cli.output import print_json, print_table
from shadeforge_core.text import format_count, format_duration

MAX_LISTED_LOGS = 5
COLUMNS = ("rendered", "planned", "failed")


def run_status(dataset: Path, /, json: bool = False) -> None:
    """Show the counts of renders and of usable tuples, the rate, and the remaining time.

    Args:
        dataset: A directory created by `plan`.
        json: Print JSON.
    """
    from datagen.dataset.metadata import DatasetMetadata
    from datagen.rendering.status import compute_status

    status = compute_status(DatasetMetadata.load(dataset))
    if json:
        return print_json(status)
    subsets = {"all": status, **status["splits"], **status["classes"]}
    print_table(
        ["", *COLUMNS],
        [
            [name, *(f"{counts[column]:,}" for column in COLUMNS)]
            for name, counts in subsets.items()
        ],
    )
    rendered_counts, planned_counts = status["tuples"]["rendered"], status["tuples"]["planned"]
    splits = (
        f"{rendered_counts[split]:,} of {count:,} {split}"
        for split, count in planned_counts.items()
    )
    print(f"Usable tuples: {', '.join(splits)}.")
    if status["rendered"] == status["planned"]:
        print("The dataset is complete.")
    elif status["renders_per_s"]:
        rate = format_count(round(3600 * status["renders_per_s"]), "render")
        remaining = format_duration(status["time_left_s"])
        print(f"{rate} an hour, with about {remaining} left at that rate.")
    elif not status["rendered"]:
        print("No shard is finished yet. Run `shadeforge render` or `shadeforge submit`.")
    else:
        print("Too few shards were finished in the last hour to measure a rate.")
    if log_paths := status["failure_logs"]:
        print(f"{format_count(len(log_paths), 'shard')} failed; the next render retries. Logs:")
        print("\n".join(f"  {path}" for path in log_paths[:MAX_LISTED_LOGS]))
